{# The epilogue of the CPU schedules, where one item has the whole tile. #}
{% import "tiles.cl" as tiles with context %}

{# Runs the epilogue over `rows` x `columns` of `sums`. For a `line`, the caller declares its `row`
   of the result and its `start` in `sums`, or skips it. #}
{% macro finish() %}
{% if product.columns % epilogue.width %}
{% set staged = "*(const any_%s *)(sums + start + min(position * %d, columns - %d))" % (epilogue.c_type, epilogue.width, epilogue.width) %}
{% else %}
{% set staged = "((const %s *)(sums + start))[position]" % epilogue.c_type %}
{% endif %}
{% set each_column = "for (int position = 0; position < (columns + %d) / %d; position++)" % (epilogue.width - 1, epilogue.width) %}
{% set locate_column = "const int column = first_column / %d + position;" % epilogue.width %}
{% set kept = epilogue.sums + epilogue.shifts %}
{% macro recall() %}
{% for name in kept %}
{{ epilogue.c_type }} {{ name }} = column_{{ name }}[position];
{% endfor %}
{% endmacro %}
{% macro keep(names) %}
{% for name in names %}
column_{{ name }}[position] = {{ name }};
{% endfor %}
{% endmacro %}
{% if kept %}
{% for name in kept %}
{{ epilogue.c_type }} column_{{ name }}[{{ tile.columns // epilogue.width }}];
{% endfor %}
{{ each_column }} {
  {{ locate_column }}
  {{ tiles.declare_sums() }}
  const int line = 0;
  {{ caller() }}
  const int first_row = row;
  {{ tiles.epilogue_start(staged) }}
  {{ keep(kept) }}
}
{% endif %}
// Row by row, since the processor prefetches best along memory.
int tile_rows = 0;
for (int line = 0; line < rows; line++) {
  {{ caller() }}
  tile_rows++;
  {{ each_column }} {
    {{ locate_column }}
    {{ recall() }}
    {{ tiles.epilogue_step(staged, ragged=false) }}
    {{ keep(epilogue.sums) }}
  }
}
{% if kept %}
{{ each_column }} {
  {{ locate_column }}
  {{ recall() }}
  const int tile_number = batch * {{ row_tiles }} + row_tile;
  {{ epilogue.finish }}
}
{% endif %}
{% endmacro %}
