{% set builtin = target.matrix_unit.builtin %}
{% set names = builtin.names(dtype) %}
{{ builtin.preamble.format(**names) }}
// {{ target.matrix_unit.name }}. All lanes of a sub-group call it together.
#define MULTIPLY_{{ dtype }}(a, b, sums) sums = {{ names.name }}(as_{{ names.a }}(a), as_{{ names.b }}(b), sums)
