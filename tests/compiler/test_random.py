"""Random draws have NumPy's stream, whatever the recipe."""

import re

import numpy as np
import pytest

from compiler.errors import KernelError
from compiler.frontend.library.random_distributions import DISTRIBUTIONS
from compiler.frontend.library.sources import get_source_functions
from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    SMALL_CACHE_TARGET,
    assert_results_match,
    build_program,
    check_initial_point,
    check_kernel,
    emit_module,
    get_size_hints,
    run_in_python,
    run_module,
)
from tilewright.abi.random_states import STATE_FIELDS, read_state_words, write_state_words

WEIGHTS = np.array([0.1, 0.0, 0.3, 0.2, 0.4])
MATRIX = np.arange(1.0, 13.0).reshape(3, 4)
PLAIN_DRAWS = [
    "random()",
    "random(3, np.float32)",
    "random(dtype=np.float32)",
    "standard_normal(3000)",
    "standard_normal((2, 2), np.float32)",
    "standard_normal(out=m)",
    "standard_exponential(3000)",
    "standard_exponential(dtype=np.float32)",
    "standard_gamma(w, dtype=np.float32)",
    "standard_cauchy()",
    "standard_t(3, 2)",
    "uniform(-1, w)",
    "normal(w[:, None], [1, 2], (3, 5, 2))",
    "exponential(w[2])",
    "beta(0.5, 2, 3)",
    "chisquare(2)",
    "f(3, 4)",
    "gamma(2, scale=3)",
    "gumbel()",
    "laplace(1)",
    "logistic(size=())",
    "lognormal(size=2)",
    "noncentral_chisquare(3, 2)",
    "noncentral_f(3, 4, 2)",
    "pareto(3)",
    "power(3)",
    "rayleigh()",
    "triangular(-1, w, 2)",
    "vonmises(0, 4)",
    "wald(1, 2)",
    "weibull(2)",
    "binomial([5, 500], 0.7, (3, 2))",
    "geometric(0.2)",
    "hypergeometric(30, 20, 15)",
    "logseries(0.6)",
    "negative_binomial(3, 0.4, 2)",
    "poisson(w * 30, (50, 5))",
    "zipf(2.5)",
]
INTEGER_DRAWS = [
    "integers(10)",
    "integers(-5, 5, (2, 3))",
    "integers(seed, seed, endpoint=True)",
    "integers([1, 2], [[5], [2**40]])",
    "integers(2**64, size=3, dtype=np.uint64)",
    "integers(-(2**63), 2**63 - 1, 2, endpoint=True)",
    "integers(-(2**31), 2**31, 3, np.int32)",
    "integers(-100, 100, (3, 3), np.int8)",
    "integers(1000, dtype=np.uint16)",
    "integers(2, size=40, dtype=bool)",
    "integers(7, dtype=int)",
    "integers(0, size=0)",
]
SAMPLING_DRAWS = [
    "shuffle(m)",
    "shuffle(m, axis=1)",
    "shuffle(m[1])",
    "permutation(7)",
    "permutation(w)",
    "permutation(m, 1)",
    "permuted(m, axis=0)",
    "permuted(m)",
    "choice(5)",
    "choice(w, (2, 2))",
    "choice([-1, 1])",
    "choice(m, 2, axis=1)",
    "choice(5, p=w)",
    "choice(w, 9, p=w)",
    "choice(9, (2, 4), replace=False)",
    "choice(w, replace=False)",
    "choice(20_000, 1100, replace=False, shuffle=False)",
    "choice(5, 4, False, w)",
    "multinomial(20, w)",
    "multinomial([3, 400], w, (2, 2))",
    "dirichlet(w + 1, 2)",
    "dirichlet(w / 10)",
    "multivariate_normal(w[:3], m @ m.T + np.eye(3), 2)",
    "multivariate_normal([0, 1], [[2, 1], [1, 3]], method='cholesky')",
]


def create_source(draws, generator="np.random.default_rng(seed)"):
    """Return a kernel that makes `draws`, and then two that reveal the final state."""
    calls = "".join(f"g.{draw}, " for draw in [*draws, "integers(1000)", "random()"])
    return f"def kernel(seed, w, m):\n    g = {generator}\n    return {calls}"


@pytest.mark.parametrize(
    "draws",
    [
        pytest.param(PLAIN_DRAWS, id="plain"),
        pytest.param(INTEGER_DRAWS, id="integers"),
        pytest.param(SAMPLING_DRAWS, id="sampling", marks=pytest.mark.slow),
    ],
)
def test_draws_match_numpy(draws):
    check_kernel(create_source(draws), (2**40 + 3, WEIGHTS, MATRIX))


def test_draws_cover_every_method():
    names = {re.match(r"\w+", draw)[0] for draw in PLAIN_DRAWS + INTEGER_DRAWS + SAMPLING_DRAWS}
    assert names == {*DISTRIBUTIONS, *get_source_functions("numpy.random.Generator")}


@pytest.mark.slow
@pytest.mark.parametrize("name", STATE_FIELDS)
def test_each_bit_generator_has_numpys_exact_stream(name):
    draws = ["integers(9, size=3)", "standard_normal(20_000)", "exponential(2, 20_000)", "gamma(2)"]
    seed = "[seed, 1, 2**35, 0, 4]" if "PCG" in name else "2**70"
    source = create_source(draws, f"np.random.Generator(np.random.{name}({seed}))")
    args = 5, WEIGHTS, MATRIX
    actual, _ = run_module(emit_module(source, args, []), args)
    expected, _ = run_in_python(source, args)
    assert all(map(np.array_equal, actual, expected, strict=True))


@pytest.mark.parametrize("name", STATE_FIELDS)
def test_state_words_restore_a_generator(name):
    first, second = (np.random.Generator(getattr(np.random, name)(seed)) for seed in (1, 2))
    first.integers(9, size=3)
    write_state_words(second.bit_generator, read_state_words(first.bit_generator))
    assert np.array_equal(first.integers(9, size=700), second.integers(9, size=700))


def simulate(seed, x):
    generator = np.random.default_rng(seed)
    generator.random(len(x))
    walk = np.zeros(x.shape)
    for step in range(3):
        noise = generator.normal(size=x.shape)
        walk[1:] += noise[:-1] * x[1:] + noise[1:]
        while generator.random() < 0.6:
            walk[generator.integers(len(x)), step] += 1
    for j in range(x.shape[1]):
        for i in range(len(x)):
            walk[i, j] += generator.random() if x[i, j] > 0 else generator.poisson(3)
    totals = np.zeros(len(x))
    for row in range(len(x)):
        totals[row] = np.random.default_rng(seed + row).random(x.shape[1]).sum()
    return walk, totals, generator.random(x[x > 0].size).sum(), generator.choice(x[:, 0], 2, False)


@pytest.mark.slow
@pytest.mark.parametrize("has_runtime_sizes", [False, True])
def test_recipes_keep_the_order_of_draws(has_runtime_sizes):
    args = 7, np.random.default_rng(0).standard_normal((9, 6))
    hints = get_size_hints(simulate, args, 100) if has_runtime_sizes else None
    program = build_program(simulate, args, size_hints=hints)
    space = SearchSpace(program, SMALL_CACHE_TARGET)
    for point in space.initial_points[:3]:
        module = emit_kernel(program, space.build_recipe(point), SMALL_CACHE_TARGET)
        assert_results_match(run_module(module, args), run_in_python(simulate, args))


@pytest.mark.slow
def test_loop_with_a_generator_per_iteration_runs_in_parallel():
    source = """
    def kernel(out):
        for row in range(len(out)):
            generator = np.random.default_rng(row)
            for column in range(out.shape[1]):
                out[row, column] = generator.standard_normal()
    """
    recipe = check_initial_point(source, (np.zeros((300, 300)),))
    assert "parallel" in {step["step"] for step in recipe}


def test_invalid_parameters_raise_numpys_errors():
    source = """
    def kernel(case, x):
        g = np.random.default_rng(case)
        if case == 0:
            g.normal(0, x[0])
        elif case == 1:
            g.uniform(0, x[1])
        elif case == 2:
            g.integers(case, 2)
        elif case == 3:
            g.poisson(x)
        elif case == 4:
            g.integers(case * 100, dtype=np.uint8)
    """
    x = np.array([-0.0, np.inf])
    module = emit_module(source, (0, x), [])
    for case in range(-1, 5):
        with pytest.raises((ValueError, OverflowError)) as expected:
            run_in_python(source, (case, x))
        with pytest.raises(expected.type):
            run_module(module, (case, x))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def kernel(): return np.random.default_rng().random()", "without a seed"),
        ("g = np.random.default_rng(0)\ndef kernel(): return g.random()", "between calls"),
        ("def kernel(): return np.random.default_rng(0).bytes(3)", "`Generator.bytes`"),
        ("def kernel(): return np.random.rand(3)", "default_rng"),
    ],
)
def test_unreproducible_draws_are_rejected(source, message):
    with pytest.raises(KernelError, match=message):
        build_program(source, ())
