{% set units, block = scan.units, tile.panel // register %}
{% set vector = "float%s" % (register if register > 1 else "") %}
// The multiplied states come first in a row, so they are the left operand as they lie.
float states[{{ tile.rows }}][{{ scan.states * units }}] ALIGNED, products[{{ tile.rows }}][{{ columns }}] ALIGNED;
for (int row = 0; row < {{ tile.rows }}; row++) for (int i = 0; i < {{ scan.states * units }}; i++) states[row][i] = 0.0f;
const int rows = min({{ tile.rows }}, {{ batch }} - group * {{ tile.rows }});
for (int step = 0; step < {{ steps }}; step++) {
  const int time = {{ "%d - step" % (steps - 1) if scan.reverse else "step" }};
  for (int turn = 0; turn < {{ columns // tile.panel }}; turn++) {
    // To and fro, so that the panels that were read last are still in the cache.
    const int first = (step & 1 ? {{ columns // tile.panel - 1 }} - turn : turn) * {{ tile.panel }};
    global const {{ vector }} *panel = (global const {{ vector }} *)({{ weights }} + first * {{ depth }});
    {% for row in range(tile.rows) %}
    {{ vector }} {% for j in range(block) %}sum{{ row }}_{{ j }} = 0.0f{{ ";" if loop.last else ", " }}{% endfor %}

    {% endfor %}
    for (int k = 0; k < {{ depth }}; k++) {
      {% for j in range(block) %}
      const {{ vector }} right{{ j }} = panel[k * {{ block }} + {{ j }}];
      {% endfor %}
      {% for row in range(tile.rows) %}
      {% for j in range(block) %}
      sum{{ row }}_{{ j }} = fma(({{ vector }})(states[{{ row }}][k]), right{{ j }}, sum{{ row }}_{{ j }});
      {% endfor %}
      {% endfor %}
    }
    {% for row in range(tile.rows) %}
    {% for j in range(block) %}
    *({{ vector }} *)(products[{{ row }}] + first + {{ j * register }}) = sum{{ row }}_{{ j }};
    {% endfor %}
    {% endfor %}
  }
  for (int row = 0; row < rows; row++) {
    const int sample = group * {{ tile.rows }} + row;
    float{{ n }} *product = (float{{ n }} *)products[row], *state = (float{{ n }} *)states[row];
    for (int unit = 0; unit < {{ units // width }}; unit++) {
      {% for name, count in (("product", scan.products), ("state", scan.states)) %}
      {% for part in range(count) %}
      const float{{ n }} {{ name }}{{ part }} = {{ name }}[{{ part * units // width }} + unit];
      {% endfor %}
      {% endfor %}
      {{ loads }}
      {{ cell }}
      {% for value in after %}
      state[{{ loop.index0 * units // width }} + unit] = {{ value }};
      {% endfor %}
    }
  }
}
