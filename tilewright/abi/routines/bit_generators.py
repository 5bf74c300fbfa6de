"""NumPy's bit generators in C, on the state words of `tilewright.abi.random_states`.

A state is an ordinary array, so trials can replay it and the C compiler can inline each step.
Every array of words is a safe state.
"""

from collections.abc import Mapping

_COMMON = """\
typedef unsigned __int128 tw_uint128;
/* NumPy's `bitgen_t`. */
typedef struct { void *state, *next_uint64, *next_uint32, *next_double, *next_raw; } tw_bitgen;
static inline unsigned long tw_rotate_right(unsigned long x, unsigned n) {
  return x >> n | x << (-n & 63);
}
static inline tw_uint128 tw_join_words(const unsigned long *words) {
  return (tw_uint128)words[1] << 64 | words[0];
}
static inline void tw_step_pcg(unsigned long *s, tw_uint128 multiplier) {
  tw_uint128 next = tw_join_words(s + 2) * multiplier + (tw_join_words(s + 4) | 1);
  s[2] = next, s[3] = next >> 64;
}
#define TW_PCG_MULTIPLIER ((tw_uint128)2549297995355413924UL << 64 | 4865540595714422341UL)"""

# A 32-bit draw takes the low half of a word, and keeps the high half for the next one.
_FROM_64_BITS = """
static inline unsigned tw_NAME_uint32(unsigned long *s) {
  if (s[0]) return s[0] = 0, s[1];
  unsigned long word = tw_NAME_uint64(s);
  return s[0] = 1, s[1] = word >> 32, word;
}
static inline double tw_NAME_double(unsigned long *s) {
  return (long)(tw_NAME_uint64(s) >> 11) * 0x1p-53;
}"""

_GENERATORS = {
    "PCG64": """\
static inline unsigned long tw_NAME_uint64(unsigned long *s) {
  tw_step_pcg(s, TW_PCG_MULTIPLIER);
  return tw_rotate_right(s[3] ^ s[2], s[3] >> 58);
}"""
    + _FROM_64_BITS,
    "PCG64DXSM": """\
static inline unsigned long tw_NAME_uint64(unsigned long *s) {
  unsigned long multiplier = 0xda942042e4dd58b5UL, word = (s[3] ^ s[3] >> 32) * multiplier;
  word = (word ^ word >> 48) * (s[2] | 1);
  tw_step_pcg(s, multiplier);
  return word;
}"""
    + _FROM_64_BITS,
    "SFC64": """\
static inline unsigned long tw_NAME_uint64(unsigned long *s) {
  unsigned long word = s[2] + s[3] + s[5]++;
  s[2] = s[3] ^ s[3] >> 11, s[3] = s[4] * 9, s[4] = tw_rotate_right(s[4], 40) + word;
  return word;
}"""
    + _FROM_64_BITS,
    "Philox": """\
static void tw_NAME_refill(unsigned long *s) {
  for (int n = 7; n < 11 && !++s[n]; n++) {}
  unsigned long a = s[7], b = s[8], c = s[9], d = s[10], low_key = s[11], high_key = s[12];
  for (int round = 0; round < 10; round++) {
    tw_uint128 first = (tw_uint128)0xD2E7470EE14C6C93UL * a;
    tw_uint128 second = (tw_uint128)0xCA5A826395121157UL * c;
    a = second >> 64 ^ b ^ low_key, b = second, c = first >> 64 ^ d ^ high_key, d = first;
    low_key += 0x9E3779B97F4A7C15UL, high_key += 0xBB67AE8584CAA73BUL;
  }
  s[2] = 0, s[3] = a, s[4] = b, s[5] = c, s[6] = d;
}
static inline unsigned long tw_NAME_uint64(unsigned long *s) {
  if (s[2] >= 4) tw_NAME_refill(s);
  return s[3 + s[2]++];
}"""
    + _FROM_64_BITS,
    "MT19937": """\
static inline unsigned tw_NAME_twist(unsigned high, unsigned low, unsigned distant) {
  return distant ^ (high & 0x80000000 | low & 0x7fffffff) >> 1 ^ -(low & 1) & 0x9908b0df;
}
static void tw_NAME_refill(unsigned long *s) {
  unsigned long *key = s + 1;
  for (int n = 0; n < 227; n++) key[n] = tw_NAME_twist(key[n], key[n + 1], key[n + 397]);
  for (int n = 227; n < 623; n++) key[n] = tw_NAME_twist(key[n], key[n + 1], key[n - 227]);
  key[623] = tw_NAME_twist(key[623], key[0], key[396]), s[0] = 0;
}
static inline unsigned tw_NAME_uint32(unsigned long *s) {
  if (s[0] >= 624) tw_NAME_refill(s);
  unsigned word = s[++s[0]];
  word ^= word >> 11, word ^= word << 7 & 0x9d2c5680, word ^= word << 15 & 0xefc60000;
  return word ^ word >> 18;
}
static inline unsigned long tw_NAME_uint64(unsigned long *s) {
  unsigned long high = tw_NAME_uint32(s);
  return high << 32 | tw_NAME_uint32(s);
}
static inline double tw_NAME_double(unsigned long *s) {
  long high = tw_NAME_uint32(s) >> 5;
  return (high << 26 | tw_NAME_uint32(s) >> 6) * 0x1p-53;
}""",
}
_BITGEN = """
#define TW_NAME_BITGEN(s) \\
  (&(tw_bitgen){s, tw_NAME_uint64, tw_NAME_uint32, tw_NAME_double, tw_NAME_uint64})"""

_SEEDING = """\
static inline unsigned tw_hash_seed(unsigned value, unsigned *constant, unsigned multiplier) {
  value ^= *constant, value *= *constant *= multiplier;
  return value ^ value >> 16;
}
static inline void tw_mix_seed(unsigned *target, unsigned value, unsigned *constant) {
  unsigned mixed = 0xca01f9dd * *target - 0x4973f715 * tw_hash_seed(value, constant, 0x931e8875);
  *target = mixed ^ mixed >> 16;
}
/* `SeedSequence(seeds)`, and the state that it gives a PCG generator. */
static void tw_seed_pcg(const unsigned long *seeds, long seed_count, unsigned long *s) {
  unsigned entropy[2 * seed_count + 4], pool[4], constant = 0x43b0d7e5;
  long count = 0;
  for (long n = 0; n < seed_count; n++) {
    entropy[count++] = seeds[n];
    if (seeds[n] >> 32) entropy[count++] = seeds[n] >> 32;
  }
  for (int n = 0; n < 4; n++)
    pool[n] = tw_hash_seed(n < count ? entropy[n] : 0, &constant, 0x931e8875);
  for (long from = 0; from < 4 || from < count; from++)
    for (int to = 0; to < 4; to++)
      if (to != from) tw_mix_seed(pool + to, from < 4 ? pool[from] : entropy[from], &constant);
  unsigned long words[4] = {0};
  constant = 0x8b51f9dd;
  for (int n = 0; n < 8; n++)
    words[n / 2] |= (unsigned long)tw_hash_seed(pool[n % 4], &constant, 0x58f38ded) << n % 2 * 32;
  tw_uint128 increment = ((tw_uint128)words[2] << 64 | words[3]) << 1 | 1;
  tw_uint128 start = increment + ((tw_uint128)words[0] << 64 | words[1]);
  s[0] = s[1] = 0, s[2] = start, s[3] = start >> 64, s[4] = increment, s[5] = increment >> 64;
  tw_step_pcg(s, TW_PCG_MULTIPLIER);
}"""

BIT_GENERATOR_NAMES = tuple(_GENERATORS)
SEEDING_DEFINITIONS = {"tw_bitgen": _COMMON, "tw_seed_pcg": _SEEDING}


def format_bit_generator(name: str) -> Mapping[str, str]:
    """Return the definitions of `tw_NAME_uint64`, `_uint32`, `_double` and `TW_NAME_BITGEN`."""
    return {"tw_bitgen": _COMMON, name: (_GENERATORS[name] + _BITGEN).replace("NAME", name)}
