{# 16-bit floats are only stored; arithmetic is float32, so no extension is needed. #}
// {{ width }} {{ dtype }} as in memory. Packing rounds to nearest, ties to even.
{% if ptx and width > 1 %}
{% set pairs = width // 2 %}
{% set words = "uint" ~ (pairs if pairs > 1 else "") %}
typedef {{ words }} {{ name }};
#define as_{{ name }} as_{{ words }}
INLINE {{ name }} pack_{{ name }}(float{{ n }} x) {
  uint pairs[{{ pairs }}];
  {% for i in range(pairs) %}
  asm("cvt.rn.{{ 'bf16x2' if dtype == 'bfloat16' else 'f16x2' }}.f32 %0, %1, %2;" : "=r"(pairs[{{ i }}]) : "f"(x.s{{ 2 * i + 1 }}), "f"(x.s{{ 2 * i }}));
  {% endfor %}
  return ({{ words }})({% for i in range(pairs) %}pairs[{{ i }}]{{ ", " if not loop.last }}{% endfor %});
}
INLINE float{{ n }} unpack_{{ name }}({{ name }} pairs) {
  float x[{{ width }}];
  {% for i in range(pairs) %}
  {% set pair = "pairs.s" ~ i if pairs > 1 else "pairs" %}
  {% if dtype == "bfloat16" %}
  x[{{ 2 * i }}] = as_float({{ pair }} << 16);
  x[{{ 2 * i + 1 }}] = as_float({{ pair }} & 0xffff0000u);
  {% else %}
  asm("{.reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}" : "=f"(x[{{ 2 * i }}]), "=f"(x[{{ 2 * i + 1 }}]) : "r"({{ pair }}));
  {% endif %}
  {% endfor %}
  return (float{{ n }})({% for i in range(width) %}x[{{ i }}]{{ ", " if not loop.last }}{% endfor %});
}
{% else %}
typedef ushort{{ n }} {{ name }};
#define as_{{ name }} as_ushort{{ n }}
{% if dtype == "bfloat16" %}
INLINE {{ name }} pack_{{ name }}(float{{ n }} x) {
  const uint{{ n }} bits = as_uint{{ n }}(x), nearest = bits + 0x7fffu + ((bits >> 16) & 1u);
  // The carry could turn a NaN into a number.
  return convert_ushort{{ n }}((isnan(x) ? (uint{{ n }})(0x7fc00000u) : nearest) >> 16);
}
INLINE float{{ n }} unpack_{{ name }}({{ name }} bits) {
  return as_float{{ n }}(convert_uint{{ n }}(bits) << 16);
}
{% else %}
INLINE {{ name }} pack_{{ name }}(float{{ n }} x) {
  {{ name }} bits;
  vstore_half{{ n }}_rte(x, 0, (private half *)&bits);
  return bits;
}
INLINE float{{ n }} unpack_{{ name }}({{ name }} bits) {
  return vload_half{{ n }}(0, (private const half *)&bits);
}
{% endif %}
{% endif %}
