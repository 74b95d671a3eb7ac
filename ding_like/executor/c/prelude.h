/* Types and maths for generated code, in C99 with no headers.
 *
 * A loop that calls libm is not vectorised, so the common float32 functions are written here without branches. They
 * are within a few units in the last place over the whole range, and treat NaN, infinities and -0 as libm does.
 */

#if defined(_WIN32)
#define EXPORT __declspec(dllexport)
#elif defined(__GNUC__) && (defined(__linux__) || defined(__APPLE__))
#define EXPORT __attribute__((visibility("default")))
#else
#define EXPORT
#endif

#if defined(__GNUC__)
#define INLINE static inline __attribute__((always_inline, unused))
#define BUILTIN(name) __builtin_##name
#define INF __builtin_inff()
#define NOT_A_NUMBER __builtin_nanf("")
#else
#define INLINE static inline
#define BUILTIN(name) (name)
#define INF ((float)(1e300 * 1e300))
#define NOT_A_NUMBER (INF * 0.0f)
#endif

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
#if defined(__SIZEOF_INT__) && __SIZEOF_INT__ < 4
typedef long i32;
typedef unsigned long u32;
#else
typedef int i32;
typedef unsigned u32;
#endif
typedef long long i64;
typedef float f32;
typedef double f64;

/* What is left to libm. The brackets keep these declarations valid after <math.h>, which may define macros. */

#define LIBM_1(type, name, libm) \
  type(libm)(type);              \
  INLINE type name(type x) { return BUILTIN(libm)(x); }
#define LIBM_2(type, name, libm) \
  type(libm)(type, type);        \
  INLINE type name(type x, type y) { return BUILTIN(libm)(x, y); }
#define LIBM_DOUBLE(name) LIBM_1(f64, name##_f64, name)
#define LIBM_BOTH(arity, name) arity(f64, name##_f64, name) arity(f32, name##_f32, name##f)

LIBM_DOUBLE(exp) LIBM_DOUBLE(expm1) LIBM_DOUBLE(log) LIBM_DOUBLE(log1p) LIBM_DOUBLE(tanh)
LIBM_DOUBLE(sin) LIBM_DOUBLE(cos) LIBM_DOUBLE(tan) LIBM_DOUBLE(erf)
LIBM_BOTH(LIBM_1, sqrt) LIBM_BOTH(LIBM_1, fabs) LIBM_BOTH(LIBM_1, floor) LIBM_BOTH(LIBM_1, ceil)
LIBM_BOTH(LIBM_1, trunc) LIBM_BOTH(LIBM_1, rint) LIBM_BOTH(LIBM_1, atan) LIBM_BOTH(LIBM_1, asin) LIBM_BOTH(LIBM_1, acos)
LIBM_BOTH(LIBM_2, atan2) LIBM_BOTH(LIBM_2, pow) LIBM_BOTH(LIBM_2, fmod)

/* x * y + z, rounded once where the processor has an instruction for it. */
#if defined(__GNUC__) && (defined(__FMA__) || defined(__aarch64__))
INLINE f32 mad_f32(f32 x, f32 y, f32 z) { return __builtin_fmaf(x, y, z); }
INLINE f64 mad_f64(f64 x, f64 y, f64 z) { return __builtin_fma(x, y, z); }
#else
INLINE f32 mad_f32(f32 x, f32 y, f32 z) { return x * y + z; }
INLINE f64 mad_f64(f64 x, f64 y, f64 z) { return x * y + z; }
#endif

INLINE u32 bits_of(f32 x) {
  union { f32 number; u32 bits; } both;
  both.number = x;
  return both.bits;
}

INLINE f32 from_bits(u32 bits) {
  union { f32 number; u32 bits; } both;
  both.bits = bits;
  return both.number;
}

INLINE f32 with_sign_of(f32 size, f32 x) { return from_bits(bits_of(size) | (bits_of(x) & 0x80000000u)); }

/* Brings x within +-limit, and keeps NaN. */
INLINE f32 within(f32 x, f32 limit) {
  const f32 size = fabs_f32(x);
  return with_sign_of(limit < size ? limit : size, x);
}

INLINE f32 two_to_the(i32 n) { return from_bits((u32)(n + 127) << 23); }

/* log(2) in two parts. The first has few bits, so its multiples are exact. */
#define LOG_2_HIGH 0.693359375f
#define LOG_2_LOW -2.12194440e-4f

/* The whole number nearest to x / log(2). Adding 1.5 * 2^23 leaves it in the last bits. */
INLINE i32 doublings(f32 x) { return (i32)(bits_of(mad_f32(x, 1.44269504f, 12582912.0f)) & 0x7fffffu) - 0x400000; }

/* exp(x) / 2^n - 1, by Taylor's series in x - n log(2). */
INLINE f32 reduced_expm1(f32 x, i32 n) {
  const f32 r = mad_f32((f32)n, -LOG_2_LOW, mad_f32((f32)n, -LOG_2_HIGH, x));
  f32 sum = mad_f32(r, 1.0f / 5040, 1.0f / 720);
  sum = mad_f32(r, sum, 1.0f / 120);
  sum = mad_f32(r, sum, 1.0f / 24);
  sum = mad_f32(r, sum, 1.0f / 6);
  sum = mad_f32(r, sum, 0.5f);
  return mad_f32(r * r, sum, r);
}

INLINE f32 exp_f32(f32 x) {
  const f32 y = within(x, 128.0f);
  const i32 n = doublings(y), half = n >> 1; /* Scaling in two steps reaches both denormals and infinity. */
  return (1.0f + reduced_expm1(y, n)) * two_to_the(half) * two_to_the(n - half);
}

INLINE f32 expm1_f32(f32 x) {
  const f32 y = within(x, 128.0f);
  const i32 n = doublings(y), half = n >> 1;
  const f32 scale = two_to_the(half);
  const f32 result = mad_f32(reduced_expm1(y, n), scale, scale - two_to_the(half - n)) * two_to_the(n - half);
  return from_bits((bits_of(result) & 0x7fffffffu) | (bits_of(x) & 0x80000000u));
}

INLINE f32 log_f32(f32 x) {
  /* x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Denormals are scaled up first. */
  const int tiny = x < 1.17549435e-38f;
  const u32 shifted = bits_of(x * (tiny ? 8388608.0f : 1.0f)) + (0x3f800000u - 0x3f3504f3u);
  const f32 n = (f32)(i32)(shifted >> 23) - (tiny ? 150.0f : 127.0f);
  const f32 f = from_bits((shifted & 0x7fffffu) + 0x3f3504f3u) - 1.0f;
  /* log(1 + f) = 2 atanh(s), whose first term 2 s equals f - s f. */
  const f32 s = f / (2.0f + f), z = s * s;
  const f32 series = mad_f32(z, mad_f32(z, mad_f32(z, 2.0f / 9, 2.0f / 7), 2.0f / 5), 2.0f / 3);
  const f32 result = mad_f32(n, LOG_2_HIGH, f + mad_f32(s, mad_f32(z, series, -f), n * LOG_2_LOW));
  const f32 special = x == 0 ? -INF : x < 0 ? NOT_A_NUMBER : x;
  return bits_of(x) - 1u < 0x7f7fffffu ? result : special;
}

INLINE f32 log1p_f32(f32 x) {
  const f32 sum = 1.0f + x, plain = log_f32(sum);
  const f32 lost = x - (sum - 1.0f), result = plain + lost / sum;
  return from_bits((bits_of(fabs_f32(plain) < INF ? result : plain) & 0x7fffffffu) | (bits_of(x) & 0x80000000u));
}

/* A minimax fit of tanh(x) / x by a ratio of polynomials in x * x. In small networks tanh can outweigh the products. */
INLINE f32 tanh_f32(f32 x) {
  const f32 z = x * x;
  f32 above = mad_f32(z, 1.529364944e-08f, 2.193990255e-05f), below = mad_f32(z, 8.548155254e-07f, 3.415793533e-04f);
  above = mad_f32(z, mad_f32(z, mad_f32(z, above, 3.574358189e-03f), 0.1344683248f), 1.0f);
  below = mad_f32(z, mad_f32(z, mad_f32(z, below, 2.617497253e-02f), 0.467801618f), 1.0f);
  const f32 ratio = x * above / below; /* It first passes 1 where z is 63.6. */
  return z > 62.0f ? with_sign_of(1.0f, x) : ratio;
}

/* Minimax fits: of erf(x) / x - 1 in x * x below 1, and of log(1 - erf(x)) in x - 1 from there to 4. */
INLINE f32 erf_f32(f32 x) {
  const f32 size = fabs_f32(within(x, 4.0f)), z = size * size, t = size - 1.0f;
  f32 inner = mad_f32(z, mad_f32(z, mad_f32(z, 7.88911953e-05f, -8.02084128e-04f), 5.18953534e-03f), -0.0268544446f);
  f32 outer = mad_f32(t, mad_f32(t, mad_f32(t, 1.33162131e-04f, -1.60284626e-03f), 9.56705444e-03f), -0.0413041217f);
  inner = mad_f32(size, mad_f32(z, mad_f32(z, mad_f32(z, inner, 0.112836002f), -0.376126271f), 0.128379166f), size);
  outer = 1.0f - exp_f32(mad_f32(t, mad_f32(t, mad_f32(t, outer, -0.843167139f), -2.63896284f), -1.84960556f));
  return with_sign_of(size < 1.0f ? inner : outer, x);
}

INLINE f64 off_whole(f64 x) { return x - rint_f64(x); }

/* The angle |x| in turns, between -1/2 and 1/2. 1 / (2 pi) comes in parts of 29 bits, whose products with a float32
 * are exact, so whole turns drop out even for the largest x. */
INLINE f64 turns_of(f32 x) {
  const f64 size = fabs_f32(x);
  f64 turns = off_whole(size * 0x1.45f306dp-3) + off_whole(size * 0x1.9391054p-32);
  turns += off_whole(size * 0x1.4fe13abp-61) + off_whole(size * 0x1.d1f534dp-90);
  return off_whole(turns + off_whole(size * 0x1.b81b6c5p-119) + size * 0x1.5993c439041fep-150);
}

/* Taylor's series, for at most a quarter turn. */
INLINE f64 sine_series(f64 turns) {
  const f64 angle = turns * 6.283185307179586, z = angle * angle;
  f64 sum = mad_f64(z, mad_f64(z, 1.0 / 6227020800.0, -1.0 / 39916800.0), 1.0 / 362880.0);
  sum = mad_f64(z, mad_f64(z, mad_f64(z, sum, -1.0 / 5040), 1.0 / 120), -1.0 / 6);
  return angle * mad_f64(z, sum, 1.0);
}

INLINE f64 cosine_of(f64 turns) { return sine_series(0.25 - fabs_f64(turns)); }

INLINE f64 sine_of(f64 turns) {
  const f64 halves = rint_f64(2 * turns);
  return sine_series(turns - 0.5 * halves) * (1 - 2 * fabs_f64(halves));
}

INLINE f32 odd_in(f32 result, f32 x) { return from_bits(bits_of(result) ^ (bits_of(x) & 0x80000000u)); }
INLINE f32 sin_f32(f32 x) { return odd_in((f32)sine_of(turns_of(x)), x); }
INLINE f32 cos_f32(f32 x) { return (f32)cosine_of(turns_of(x)); }
INLINE f32 tan_f32(f32 x) { return odd_in((f32)(sine_of(turns_of(x)) / cosine_of(turns_of(x))), x); }
