// Within 4e-7 of erf, in a third of the instructions: a fit of log2(erfc) from 0 to 4, where erf is 1.
INLINE float{{ n }} quick_erf{{ n }}(const float{{ n }} x) {
  const float{{ n }} a = fabs(x) > 4.0f ? (float{{ n }})(4.0f) : fabs(x);
  float{{ n }} fit = 0.00014226622f;
  {% for term in (-0.0036653854, 0.030898125, -0.14970089, -0.91816502, -1.6279251) %}
  fit = fma(fit, a, (float{{ n }})({{ term }}f));
  {% endfor %}
  return copysign(1.0f - native_exp2(fit * a), x);
}
