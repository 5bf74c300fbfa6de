"""`np.random.Generator` as a value, and the functions that create one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.random_distributions import DISTRIBUTIONS
from compiler.frontend.library.registry import FUNCTIONS, call_handler, register_function
from compiler.frontend.library.sources import get_library_function, get_source_functions
from compiler.frontend.tensors.casts import as_constant, as_truth_value, cast_tensor, fold_constants
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    create_constant_array,
    from_sequence,
    materialize_copy,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.random_draws import BitGenerator
from compiler.frontend.tensors.routine_calls import call_routine
from compiler.frontend.tensors.semantics import NATIVE_SEMANTICS
from compiler.frontend.tensors.shapes import as_static_shape
from compiler.frontend.tensors.values import (
    Function,
    Object,
    Value,
    View,
    describe_value,
    get_scalar_type,
    is_integer,
    is_scalar,
)
from tilewright.abi.random_states import STATE_FIELDS, read_state_words

_NAMESPACE = "numpy.random.Generator"
_PASS_GENERATOR_HINT = "Create the generator outside the kernel, and pass it as an argument."


@dataclass(frozen=True, eq=False)
class RandomGenerator(Object):
    """A `np.random.Generator`."""

    bit_generator: BitGenerator

    def describe(self) -> str:
        return "a random generator"

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.bit_generator.parts

    def get_attribute(self, name: str) -> Value:
        if name == "bit_generator":
            return self.bit_generator
        if module_name := get_source_functions(_NAMESPACE).get(name):
            return Function(partial(get_library_function(module_name, name).call, self))
        if name in DISTRIBUTIONS:
            return Function(partial(self._draw_distribution, name))
        names = sorted([*DISTRIBUTIONS, *get_source_functions(_NAMESPACE)])
        raise KernelError(
            f"`Generator.{name}` is not supported",
            hint=f"Call it outside the kernel. These methods are supported: {', '.join(names)}.",
        )

    def _draw_distribution(self, name: str, /, *args: Value, **keywords: Value) -> Value:
        with get_builder().use_semantics(NATIVE_SEMANTICS):
            handler = DISTRIBUTIONS[name]
            return call_handler(f"Generator.{name}", handler, self.bit_generator, *args, **keywords)


def build_bit_generator_argument(name: str, children: Mapping[str, Value]) -> BitGenerator:
    """Return the argument for a node of the kind `bit_generator`."""
    if name not in STATE_FIELDS:
        raise KernelError(f"a bit generator must be one of {', '.join(STATE_FIELDS)}")
    state, word_count = children["state"], sum(STATE_FIELDS[name].values())
    if not (
        isinstance(state, View)
        and state.scalar_type is np.uint64
        and as_static_shape(state.shape) == (word_count,)
    ):
        raise KernelError(f"the state of `{name}` must be uint64[{word_count}]")
    return BitGenerator(name, state)


def build_generator_argument(_: str, children: Mapping[str, Value]) -> Value:
    """Return the argument for a node of the kind `generator`."""
    if isinstance(bit_generator := children["bit_generator"], BitGenerator):
        return RandomGenerator(bit_generator)
    raise KernelError(f"a generator's bit generator must be one of {', '.join(STATE_FIELDS)}")


def _create_bit_generator(name: str, /, seed: Value = None) -> BitGenerator:
    builder = get_builder()
    if builder.is_in_prologue:
        raise KernelError(
            "a generator that is created at the top level keeps its state between calls",
            hint=_PASS_GENERATOR_HINT,
        )
    if seed is None:
        raise KernelError(
            "a generator without a seed gives results that cannot be verified",
            hint=f"Give it a seed. Or: {_PASS_GENERATOR_HINT.lower()}",
        )
    seeds = tuple(seed) if isinstance(seed, tuple) else (seed,)
    if not all(is_scalar(item) and is_integer(get_scalar_type(item)) for item in seeds):
        raise KernelError(
            f"a seed must be an integer or a list of integers, not {describe_value(seed)}",
            hint=_PASS_GENERATOR_HINT,
        )
    if not name.startswith("PCG") or all(isinstance(item, int) for item in seeds):
        constants = [as_constant(item, f"the seed of `{name}`") for item in seeds]
        words = fold_constants(lambda: read_state_words(getattr(np.random, name)(constants)))
        return BitGenerator(name, materialize_copy(create_constant_array(words)))
    for item in seeds:
        is_valid = as_truth_value(apply_operator("greater_equal", item, 0))
        builder.emit_check(is_valid, "ValueError", "a seed must be non-negative")
    entropy = from_sequence(tuple(cast_tensor(item, np.uint64) for item in seeds), np.uint64)
    state_shape = (sum(STATE_FIELDS[name].values()),)
    (state,) = call_routine("random.seed_pcg", [entropy], [(np.uint64, state_shape)])
    return BitGenerator(name, state)


FUNCTIONS.update(
    {f"numpy.random.{name}": partial(_create_bit_generator, name) for name in STATE_FIELDS}
)


@register_function(_NAMESPACE)
def _create_generator(bit_generator: Value) -> RandomGenerator:
    if not isinstance(bit_generator, BitGenerator):
        raise KernelError(
            f"`Generator` takes a bit generator, not {describe_value(bit_generator)}",
            hint="Write `np.random.default_rng(seed)`.",
        )
    return RandomGenerator(bit_generator)


@register_function("numpy.random.default_rng")
def _create_default_generator(seed: Value = None) -> RandomGenerator:
    if isinstance(seed, RandomGenerator):
        return seed
    is_bit_generator = isinstance(seed, BitGenerator)
    return RandomGenerator(seed if is_bit_generator else _create_bit_generator("PCG64", seed))
