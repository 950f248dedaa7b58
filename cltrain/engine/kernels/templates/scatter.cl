const int column = (group * {{ group_size }} + item) % {{ across }}, owner = (group * {{ group_size }} + item) / {{ across }};
if (owner < {{ owners }}) {
  global {{ c_type }} *totals = (global {{ c_type }} *){{ out }} + column;
  for (int row = owner; row < {{ rows }}; row += {{ owners }}) totals[row * {{ across }}] = 0;
  // A run of one row, such as padding, is added up in registers.
  int open_row = owner;
  {{ c_type }} run = 0;
  _Pragma("unroll 4") for (int source = 0; source < {{ sources }}; source++) {
    {{ index }}
    const int row = min(max({{ row }}, 0), {{ rows - 1 }});
    if (row % {{ owners }} == owner) {
      {{ value }}
      if (row != open_row) {
        totals[open_row * {{ across }}] += run;
        run = 0;
        open_row = row;
      }
      run += {{ term }};
    }
  }
  totals[open_row * {{ across }}] += run;
}
