{# Stages of warpgroup_tiles: all of a's tile and then b's, for each step. #}
{% import "staging.cl" as staging with context %}
{% set a_bytes, bytes_beside, pitch = 128 * tile.pass_rows, 0, 8 %}

{% macro row_of(line) %}first_row + {{ line }}{% endmacro %}

{% macro start_of_block(stage, beside) %}{{ stage }} + block * 8192{% endmacro %}

{% macro copy_a(stage, beside) %}
{{ staging.copy_tile(a, "step", stage, 128, "loader", full_panels=true) }}
{% endmacro %}

{% macro copy_b(start) %}
{{ staging.copy_tile(b, "step", start, 128, "loader", full_panels=true) }}
{% endmacro %}
