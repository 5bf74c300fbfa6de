"""Inlines the common case of NumPy's normal and exponential draws, which are ziggurats.

About 98% of draws multiply some bits of one word by the width of a layer that other bits select.
`tw_prepare` measures the layers on NumPy's function, and each other word is passed to it.
"""

DEFINITIONS = """\
typedef struct { unsigned long limit; double width; } tw_layer;
/* A generator that yields `word`, and then the output of `source`. */
typedef struct { tw_bitgen *source; unsigned long word; int draw_count; } tw_replay;
static unsigned long tw_replay_uint64(tw_replay *replay) {
  if (!replay->draw_count++) return replay->word;
  return ((unsigned long (*)(void *))replay->source->next_uint64)(replay->source->state);
}
static double tw_replay_double(tw_replay *replay) {
  replay->draw_count++;
  return ((double (*)(void *))replay->source->next_double)(replay->source->state);
}
static double tw_draw_replayed(void *function, tw_replay *replay) {
  tw_bitgen bitgen = {replay, tw_replay_uint64, 0, tw_replay_double};
  return ((double (*)(void *))function)(&bitgen);
}
static unsigned long tw_get_zero(void *state) { return 0; }
static double tw_get_half(void *state) { return 0.5; }
/* A word has the layer's index at `index_shift`, and `bits` bits of magnitude at `shift`. */
static void tw_measure_layers(void *function, tw_layer *layers, int index_shift, int shift,
                              int bits) {
  tw_bitgen constant = {0, tw_get_zero, 0, tw_get_half};
  for (unsigned long n = 0; n < 256; n++)
    layers[n].width =
        tw_draw_replayed(function, &(tw_replay){&constant, n << index_shift | 1UL << shift});
  for (unsigned long n = 0; n < 256; n++) {
    double ratio = 0.999999 * layers[(n - 1) % 256].width / layers[n].width;
    unsigned long limit = 0 < ratio && ratio < 1 ? ratio * (1UL << bits) : 0;
    tw_replay probe = {&constant, n << index_shift | limit << shift};
    if (tw_draw_replayed(function, &probe) == limit * layers[n].width && probe.draw_count == 1)
      layers[n].limit = limit;
  }
}
/* `signs` is 1 if bit 8 of a word is the sign. `name` is that of the bit generator's functions. */
#define TW_DRAW_ZIGGURAT(function, layers, index_shift, shift, bits, signs, name, s) ({ \\
  unsigned long word = name##_uint64(s), magnitude = word >> shift & (1UL << bits) - 1; \\
  tw_layer layer = layers[word >> index_shift & 255]; \\
  long sign = -(word >> 8 & signs); \\
  __builtin_expect(magnitude - 1 < layer.limit, 1) \\
      ? (long)((magnitude ^ sign) - sign) * layer.width : name##_finish(function, s, word); })"""

_FINISH_IN_PLACE = """\
static double tw_NAME_finish(void *function, unsigned long *s, unsigned long word) {
  return tw_draw_replayed(function, &(tw_replay){TW_NAME_BITGEN(s), word});
}"""
# This call touches no memory of its caller, so a loop keeps the state and its sums in registers.
_FINISH_PCG = """\
typedef struct { double value; unsigned long low, high; } tw_NAME_draw;
static __attribute__((const, noinline)) tw_NAME_draw
tw_NAME_replay(void *function, tw_uint128 state, tw_uint128 increment, unsigned long word) {
  unsigned long s[] = {0, 0, state, state >> 64, increment, increment >> 64};
  double value = tw_draw_replayed(function, &(tw_replay){TW_NAME_BITGEN(s), word});
  return (tw_NAME_draw){value, s[2], s[3]};
}
static inline double tw_NAME_finish(void *function, unsigned long *s, unsigned long word) {
  tw_NAME_draw draw = tw_NAME_replay(function, tw_join_words(s + 2), tw_join_words(s + 4), word);
  return s[2] = draw.low, s[3] = draw.high, draw.value;
}"""

# By NumPy's function: `index_shift, shift, bits`, and `signs`.
WORD_LAYOUTS = {
    "random_standard_normal": ("0, 9, 52", 1),
    "random_standard_exponential": ("3, 11, 53", 0),
}


def format_finish(bit_generator: str) -> str:
    """Return the function that completes a draw whose first word is not the common case."""
    template = _FINISH_PCG if bit_generator.startswith("PCG") else _FINISH_IN_PLACE
    return template.replace("NAME", bit_generator)


def format_layers(symbol: str) -> str:
    return f'__attribute__((weak, visibility("hidden"))) tw_layer tw_{symbol}_layers[256];'


def format_setup(symbol: str, function: str) -> str:
    layout, _ = WORD_LAYOUTS[symbol]
    return f"tw_measure_layers({function}, tw_{symbol}_layers, {layout});"


def format_draw(symbol: str) -> str:
    """Return the template of an expression that draws as the function `symbol` does."""
    layout, signs = WORD_LAYOUTS[symbol]
    constants = f"tw_{symbol}_layers, {layout}, {signs}"
    return f"TW_DRAW_ZIGGURAT({{function}}, {constants}, {{next}}, {{0}})"
