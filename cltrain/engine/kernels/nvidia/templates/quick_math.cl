{# For 16-bit programs on NVIDIA's tensor cores, whose epilogues would otherwise outlast their products. #}
#ifndef QUICK_MATH
#define QUICK_MATH
INLINE float quick_exp2(const float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

INLINE float quick_exp(const float x) {
  return quick_exp2(x * M_LOG2E_F);
}

INLINE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

{% for name in ("maximum", "minimum") %}
INLINE float quick_{{ name }}(float x, const float y) {
  asm("{{ name[:3] }}.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

{% endfor %}
// Within 4e-7 of erf, in a quarter of the instructions: a fit of log2(erfc) from 0 to 4, where erf is 1.
INLINE float quick_erf(const float x) {
  const float a = quick_minimum(fabs(x), 4.0f);
  float fit = 0.00014226622f;
  {% for term in (-0.0036653854, 0.030898125, -0.14970089, -0.91816502, -1.6279251) %}
  fit = fma(fit, a, {{ term }}f);
  {% endfor %}
  return copysign(1.0f - quick_exp2(fit * a), x);
}
#endif
