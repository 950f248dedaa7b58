{# For CPUs with AVX-512 BF16. It differs only in what a word holds. #}
{% include "register_tiles.cl" %}
