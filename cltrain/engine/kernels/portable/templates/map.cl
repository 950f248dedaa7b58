{{ "UNROLL " if unroll }}for (int step = 0; step < {{ per_item }}; step++) {
  {% if end %}
  if ({{ counter }} >= {{ end }}) break;
  {% endif %}
  {{ block }}
}
