{{ "UNROLL " if unroll }}for (int step = 0; step < {{ per_item }}; step++) {
  {% if end %}
  if ({{ position }} >= {{ end }}) break;
  {% endif %}
  {{ block }}
}
