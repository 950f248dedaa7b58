// 2^x for x below 128, to a float's precision; 0 for -127 and below. A driver's exp2 is slow for what is masked.
INLINE float{{ width }} small_exp2(float{{ width }} x) {
  #pragma OPENCL FP_CONTRACT ON
  x = select(x, (float{{ width }})(-127.0f), x < -127.0f);
  const float{{ width }} shifted = x + 0x1.8p23f; // Its low bits are the nearest integer.
  const float{{ width }} rest = x - (shifted - 0x1.8p23f);
  float{{ width }} series = {{ terms[-1] }}f;
  {% for term in terms[-2::-1] %}
  series = series * rest + {{ term }}f;
  {% endfor %}
  return series * as_float{{ width }}((as_uint{{ width }}(shifted) + 127u) << 23);
}
