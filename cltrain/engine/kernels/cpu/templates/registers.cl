{# The parts that the CPU's contraction schedules share. They pack operands as words of 32 bits, which
   hold a float or two consecutive bfloat16 of the sum. #}
{% import "register_blocks.cl" as blocks with context %}
{% set width, vector, terms = blocks.width, blocks.vector, tile.word_terms %}
{% set block_columns = tile.block_vectors * width %}

{% macro round_up(n, unit) %}{{ "(%s + %d) / %d * %d" % (n, unit - 1, unit, unit) if unit > 1 else n }}{% endmacro %}

{% macro each_piece(operand, to, first, wanted, start, count, unroll) %}
{{ "UNROLL" if unroll else '_Pragma("unroll 1")' }} for (int nth = {{ start }}; nth < {{ start }} + {{ count }}; nth++) {
  const int piece = (uint)({{ first }}) / {{ operand.piece }} + nth;
  {{ operand.c_type }} *part = {{ to }} + nth * {{ operand.piece }};
  {{ operand.address() }}
  if (inside & {{ wanted }}{{ " & (piece != %d)" % operand.short_piece if operand.short }}) {
    {{ operand.copy("part", operand.piece) }}
  } else {
    {{ operand.zero("part", operand.piece) }}
    {% if operand.short %}
    if (inside & {{ wanted }}) {
      {{ operand.copy("part", operand.short) }}
    }
    {% endif %}
  }
}
{% endmacro %}

{# Copies the operand's `line` from element `first` on, or zeros unless it is `wanted`, and pads it with zeros.
   More zeros may follow, up to `room` elements in all. #}
{% macro copy_line(operand, to, first, padded, wanted="true", room=0) %}
{% set pieces = operand.length // operand.piece %}
{% if padded > operand.length %}
{{ operand.zero("%s + %d" % (to, operand.length), padded - operand.length) }}
{% endif %}
{% if operand.joined == 1 %}
{{ each_piece(operand, to, first, wanted, 0, pieces, pieces <= 32) }}
{% else %}
UNROLL for (int start = 0; start < {{ pieces }}; start += {{ operand.joined }}) {
  const int row = (uint)({{ first }}) / {{ operand.joined * operand.piece }} + start / {{ operand.joined }};
  {{ operand.copy_joined("%s + start * %d" % (to, operand.piece), wanted, [padded, room] | max - operand.length) }} else {
    {{ each_piece(operand, to, first, wanted, "start", operand.joined, false) }}
  }
}
{% endif %}
{% endmacro %}

{# Packs the operand's first `lines` lines as vectors of words, which lie along the sum or else across it.
   The caller gets C for a vector's side and its word of the sum, and gives its address. #}
{% macro pack(operand, first_side, first_k, lines, along_depth) %}
{% set paired = 1 if operand.along_depth else terms %}
{% set square = width if along_depth != operand.along_depth else 1 %}
{% set at_once, per_vector = paired * square, width * terms // paired %}
{% set vectors = (operand.length + per_vector - 1) // per_vector %}
{% set first_line, first = (first_side, first_k) if operand.along_depth else (first_k, first_side) %}
for (int done = 0; done < {{ lines }}; done += {{ at_once }}) {
  {{ operand.c_type }} staged[{{ at_once }}][{{ vectors * per_vector }}] ALIGNED;
  {{ "UNROLL" if square == 1 else '_Pragma("unroll 1")' }} for (int i = 0; i < {{ at_once }}; i++) {
    const int line = {{ first_line }} + done + i;
    {{ copy_line(operand, "staged[i]", first, vectors * per_vector, "(done + i < %d)" % operand.count) }}
  }
  {{ "UNROLL " if square == 1 }}for (int position = 0; position < {{ vectors }}; position++) {
    {{ vector }} square[{{ square }}];
    UNROLL for (int i = 0; i < {{ square }}; i++) {
      {% if paired == 2 %}
      const ushort{{ width }} low = ((ushort{{ width }} *)staged[2 * i])[position], high = ((ushort{{ width }} *)staged[2 * i + 1])[position];
      square[i] = as_{{ vector }}(convert_uint{{ width }}(low) | convert_uint{{ width }}(high) << 16);
      {% else %}
      square[i] = (({{ vector }} *)staged[i])[position];
      {% endif %}
    }
    {{ blocks.transpose_square(square) }}
    {% set line, along = "(uint)done / %d" % paired, "(uint)(position * %d + i)" % width %}
    UNROLL for (int i = 0; i < {{ square }}; i++) *({{ vector }} *)({{ caller(*((line, along) if operand.along_depth else (along, line))) }}) = square[i];
  }
}
{% endmacro %}

{# Copies `count` terms of b, from `first_k` on, into `to`: [block of columns][`words`][column]. #}
{% macro pack_b(to, first_k, count, words) %}
{% call(side, word) pack(b, "first_column", first_k, "columns" if b.along_depth else count, false) -%}
{{ to }} + {{ side }} / {{ block_columns }} * {{ words * block_columns }} + {{ word }} * {{ block_columns }} + {{ side }} % {{ block_columns }}
{%- endcall %}
{% endmacro %}

{# The caller gets the vectors of the block at `row` and `column`. The product's last may be a narrow one. #}
{% macro each_block(rows) %}
{% set rest = (product.columns + width - 1) // width % tile.block_vectors %}
for (int column = 0; column < columns; column += {{ block_columns }}) {
  {% for vectors in (rest, tile.block_vectors) if vectors and vectors * width < product.columns + width %}
  {{ "else " if not loop.first }}{{ "if (columns - column <= %d) " % (rest * width) if not loop.last }}{
    for (int row = 0; row < {{ rows }}; row += {{ tile.block_rows }}) {
      {{ caller(vectors) }}
    }
  }
  {% endfor %}
}
{% endmacro %}

{# to[row][column] (+)= sum over `count` words k of left[row, k] * right[k, column], a block of registers at a
   time. `right` is laid out as by pack_b, for `words`. With `adding`, later steps add to `to`. #}
{% macro multiply(to, left, row_stride, k_stride, right, rows, words, count, adding=true) %}
{% call(vectors) each_block(rows) %}
{% call blocks.product(left, row_stride, k_stride, "%s + column * %d" % (right, words), tile.block_vectors, count, tile.block_rows, vectors, terms == 2) %}
{{ vector }} *line = ({{ vector }} *)({{ to }} + (row + i) * {{ tile.columns }} + column);
line[j] = {{ "step != first_step ? line[j] + block[i][j] : " if adding }}block[i][j];
{% endcall %}
{% endcall %}
{% endmacro %}
