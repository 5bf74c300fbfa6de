"""The routines that draw random numbers: the C functions that NumPy exports for extensions.

A draw is named `random.BIT_GENERATOR.DISTRIBUTION`. Its operands are the state, the parameters and
the result. It also changes the state, so `random.advance`, which does nothing but declare that
write, must follow it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from . import ziggurat
from .bindings import Address, CFunction, Dtypes, NumpyRandomSymbol, Operand, Routine
from .bit_generators import BIT_GENERATOR_NAMES, SEEDING_DEFINITIONS, format_bit_generator

# Those whose C function `random_NAME` takes the parameters in order, and returns the result.
_PLAIN_DISTRIBUTIONS = """
    standard_normal_f standard_exponential_f standard_gamma standard_gamma_f standard_cauchy
    standard_t beta chisquare f gamma gumbel laplace logistic noncentral_chisquare noncentral_f
    pareto power rayleigh triangular vonmises wald weibull geometric hypergeometric logseries
    negative_binomial zipf interval
"""
# `binomial_t`, which caches what follows from the parameters alone.
_BINOMIAL_CACHE = "static __thread long cache[32]; "


@dataclass(frozen=True)
class _Draw(Routine):
    """A draw. `call` is a template as for `CFunction`, with `{next}`, `{bitgen}` and `{function}`.

    Without it, the draw calls the function `symbol` on its parameters.
    """

    bit_generator: str
    symbol: str = ""
    call: str = ""

    def list_addresses(self, dtypes: Dtypes) -> Sequence[Address]:
        return [NumpyRandomSymbol(self.symbol)] if self.symbol else []

    def format_definitions(self, dtypes: Dtypes) -> Mapping[str, str]:
        return format_bit_generator(self.bit_generator)

    def format_call(self, operands: Sequence[Operand], table: str) -> str:
        state, *parameters, result = operands
        bitgen = f"TW_{self.bit_generator}_BITGEN({state})"
        if self.call:
            return self.call.format(
                *operands, next=f"tw_{self.bit_generator}", bitgen=bitgen, function=f"{table}[0]"
            )
        types = ", ".join(["void *", *(parameter.c_type for parameter in parameters)])
        arguments = ", ".join([bitgen, *map(str, parameters)])
        return f"*{result} = (({result.c_type} (*)({types})){table}[0])({arguments});"


@dataclass(frozen=True)
class _ZigguratDraw(_Draw):
    """A draw whose `call` contains `ziggurat.format_draw` of the distribution of `symbol`."""

    def format_definitions(self, dtypes: Dtypes) -> Mapping[str, str]:
        return {
            **super().format_definitions(dtypes),
            "tw_layer": ziggurat.DEFINITIONS,
            f"tw_{self.bit_generator}_finish": ziggurat.format_finish(self.bit_generator),
            self.symbol: ziggurat.format_layers(self.symbol),
        }

    def format_call(self, operands: Sequence[Operand], table: str) -> str:
        if not self.bit_generator.startswith("PCG"):
            return super().format_call(operands, table)
        # With one store after both cases, GCC carries the state in registers between draws.
        call = super().format_call([replace(operands[0], text="words"), *operands[1:]], table)
        return (
            f"unsigned long *s = {operands[0]}, words[] = {{0, 0, s[2], s[3], s[4], s[5]}}; "
            f"{call} s[2] = words[2], s[3] = words[3];"
        )

    def format_setup(self, table: str) -> str:
        return ziggurat.format_setup(self.symbol, f"{table}[0]")


_NORMAL, _EXPONENTIAL = "random_standard_normal", "random_standard_exponential"
# By distribution: its symbol and its call.
_DRAWS = {
    **{name: (f"random_{name}", "") for name in _PLAIN_DISTRIBUTIONS.split()},
    "standard_normal": (_NORMAL, f"*{{1}} = {ziggurat.format_draw(_NORMAL)};"),
    "standard_exponential": (_EXPONENTIAL, f"*{{1}} = {ziggurat.format_draw(_EXPONENTIAL)};"),
    # `volatile` prevents a fused multiply-add.
    "lognormal": (
        _NORMAL,
        f"volatile double offset = {{2}} * {ziggurat.format_draw(_NORMAL)}; "
        "*{3} = __builtin_exp({1} + offset);",
    ),
    "standard_uniform": ("", "*{1} = {next}_double({0});"),
    "standard_uniform_f": ("", "*{1} = (int)({next}_uint32({0}) >> 8) * 0x1p-24f;"),
    # NumPy multiplies uniform draws for a small mean. Inline, the exponential leaves the loop.
    "poisson": (
        "random_poisson",
        "long count = 0; double product = 1, limit = __builtin_exp(-{1}); "
        "if (0 < {1} && {1} < 10) while ((product *= {next}_double({0})) > limit) count++; "
        "else count = ((long (*)(void *, double)){function})({bitgen}, {1}); *{2} = count;",
    ),
    "binomial": (
        "random_binomial",
        _BINOMIAL_CACHE
        + "*{3} = ((long (*)(void *, double, long, void *)){function})({bitgen}, {2}, {1}, cache);",
    ),
    # The result must start as zeros.
    "multinomial": (
        "random_multinomial",
        _BINOMIAL_CACHE + "((void (*)(void *, long, void *, void *, long, void *)){function})"
        "({bitgen}, {1}, {3}, {2}, {2.shape[0]}, cache);",
    ),
    # The parameters of these are the lowest value, and the highest minus the lowest.
    "bounded_uint64": (
        "random_bounded_uint64",
        "*{3} = ((unsigned long (*)(void *, unsigned long, unsigned long, long, _Bool)){function})"
        "({bitgen}, {1}, {2}, 0, 0);",
    ),
    **{
        f"bounded_{name}_fill": (
            f"random_bounded_{name}_fill",
            "((void (*)(void *, {1.c_type}, {1.c_type}, long, _Bool, void *)){function})"
            "({bitgen}, {1}, {2}, {3.shape[0]}, 0, {3});",
        )
        for name in ("bool", "uint8", "uint16")
    },
}

ROUTINES: dict[str, Routine] = {
    **{
        f"random.{bit_generator}.{name}": (
            _ZigguratDraw if symbol in ziggurat.WORD_LAYOUTS else _Draw
        )(bit_generator, symbol, call, work=lambda *shapes: 8 * max(shapes[-1], default=1))
        for bit_generator in BIT_GENERATOR_NAMES
        for name, (symbol, call) in _DRAWS.items()
    },
    "random.advance": CFunction("", work=lambda *shapes: 1),
    "random.seed_pcg": CFunction(
        "tw_seed_pcg({0}, {0.shape[0]}, {1});", definitions=lambda dtypes: SEEDING_DEFINITIONS
    ),
}
