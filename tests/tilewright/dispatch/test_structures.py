"""Structured arguments, globals and results, through the client."""

import copy
import dataclasses
import pickle
import sys
from argparse import Namespace
from collections import namedtuple
from functools import cached_property, partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import tilewright
from compiler.errors import KernelError as FrontEndError
from tests.helpers.compilation import assert_results_match, create_normal_arrays
from tilewright.errors import KernelError

Model = namedtuple("Model", "matrix offset", defaults=[0.5])
X, Y, MATRIX = create_normal_arrays(6, 6, (6, 6))


class Summary(NamedTuple):
    total: float
    label: str = "sum"

    def scale_total(self, factor):
        return self._replace(total=self.total * factor)


@dataclasses.dataclass(frozen=True, slots=True)
class Options:
    step_count: int
    rates: dict = dataclasses.field(default_factory=dict)


class Solver:
    RATE = 0.25

    def __init__(self, field):
        self.field, self.__time, self.step_count = field, 0.0, 0
        self.interior_view, self.log_file = field[1:-1], open

    @property
    def time(self):
        return self.__time

    def apply_step(self):
        self.field[1:-1] += self.RATE * np.diff(self.field, 2)
        self.__time += self.RATE

    def advance_until(self, end_time):
        while self.time < end_time:
            self.apply_step()
            self.step_count += 1
            self.peak = self.field.max()
        return self


class DampedSolver(Solver):
    @cached_property
    def damping(self):
        return 1 - 1 / len(self.field)

    def apply_step(self):
        self.field = self.field * self.damping
        super().apply_step()


class Scale:
    __slots__ = ("call_count", "factor")

    def __init__(self, factor):
        self.factor, self.call_count = factor, 0

    def __call__(self, x):
        self.call_count += 1
        return self.factor * x


def describe_parts(value):
    """Return the type and the parts of `value`, as nested tuples."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        return tuple((name, value[name]) for name in value.dtype.names)
    if isinstance(value, tuple | list):
        return type(value).__name__, *map(describe_parts, value)
    if isinstance(value, dict):
        return tuple((key, describe_parts(item)) for key, item in value.items())
    if isinstance(value, np.ndarray | np.generic | int | float | str | None):
        return value
    names = sorted(getattr(value, "__slots__", None) or getattr(value, "__dict__", ()))
    parts = {name: getattr(value, name) for name in names if name != "interior_view"}
    return type(value).__name__, describe_parts(parts)


def check_call(compiled, function, *args, **keywords):
    """Compare the result and the final arguments with CPython's, on the slow and the fast path."""
    for _ in range(2):
        actual_args, expected_args = copy.deepcopy(args), copy.deepcopy(args)
        actual = compiled(*actual_args, **keywords), actual_args
        expected = function(*expected_args, **keywords), expected_args
        assert_results_match(describe_parts(actual), describe_parts(expected))


def apply_model(model, options, arrays, settings):
    state = arrays[0]
    for _ in range(options.step_count):
        state = 0.1 * model.matrix @ state + model.offset * options.rates["fast rate"]
    settings.total = Summary(state.sum()).scale_total(settings.factor)
    return {"state": state, "doubled": [2 * array for array in arrays], "model": Model(state)}


def test_nested_arguments_and_results(local_builds):
    compiled = tilewright.jit(apply_model)
    for size, offset in [(6, 0.5), (5, 1.5), (4, 2.5)]:
        model, options = Model(MATRIX[:size, :size].copy(), offset), Options(3, {"fast rate": 0.5})
        args = model, options, [X[:size], Y], SimpleNamespace(factor=2.0)
        check_call(compiled, apply_model, *args)
    assert type(compiled(*args)["model"]) is Model
    assert len(local_builds) == 2
    values = [*args, *args[2], model.matrix, options.rates]
    reference_counts = list(map(sys.getrefcount, values))
    compiled(*args)
    assert list(map(sys.getrefcount, values)) == reference_counts


@pytest.mark.slow
def test_methods_assign_attributes(local_builds):
    compiled = tilewright.jit(Solver.advance_until)
    for end_time in (0.0, 2.0):
        check_call(compiled, Solver.advance_until, Solver(X.copy()), end_time)
    damped = DampedSolver(X.copy())
    assert damped.damping
    check_call(compiled, Solver.advance_until, damped, 2.0)
    assert len(local_builds) == 2
    solver = Solver(X.copy())
    assert tilewright.jit(solver.advance_until)(1.0) is solver
    assert (solver.step_count, solver.time) == (4, 1.0)


def test_changed_class_is_compiled_again(local_builds, import_source):
    module = import_source("""
        class Base:
            OFFSET = 1.0
            def compute_term(self):
                return self.OFFSET

        class Line(Base):
            @tilewright.jit
            def evaluate(self, x):
                return x + self.compute_term()

        def compute_other_term(self):
            return 10 * self.OFFSET
    """)
    line = module.Line()
    assert line.evaluate(1.0) == line.evaluate(1.0) == 2.0
    module.Base.OFFSET = 2.0
    assert line.evaluate(1.0) == 3.0
    module.Line.compute_term = module.compute_other_term
    assert line.evaluate(1.0) == 21.0
    line.OFFSET = 3.0
    assert line.evaluate(1.0) == 31.0
    module.compute_other_term.__code__ = module.Base.compute_term.__code__
    assert line.evaluate(1.0) == 4.0


def apply_twice(function, x, **keywords):
    return function(function(x, **keywords), **keywords)


def add_offset(x, offset=1.0):
    return x + offset


@pytest.mark.slow
def test_functions_as_arguments(local_builds):
    compiled = tilewright.jit(apply_twice)
    functions = [np.sin, add_offset, Scale(3.0), Scale(2.0).__call__, partial(add_offset, offset=Y)]
    for function in [*functions, *(lambda x, factor=factor: x * factor for factor in (2.0, 2.0))]:
        check_call(compiled, apply_twice, function, X)
    check_call(compiled, apply_twice, add_offset, X, offset=4.0)
    assert len(local_builds) == 7
    assert_results_match(tilewright.jit(Scale(3.0))(X), 3 * X)
    assert_results_match(tilewright.jit(partial(add_offset, offset=2.0))(X), X + 2)


@pytest.mark.slow
def test_structured_globals_are_read_at_each_call(local_builds, import_source):
    module = import_source("""
        from functools import partial
        from types import SimpleNamespace

        CONFIG = SimpleNamespace(rates={"a": 1.0, "weights": np.ones(6), "log": open})
        scale = partial(np.multiply, 2.0)

        @tilewright.jit
        def kernel(x):
            return scale(x) * CONFIG.rates["weights"] + CONFIG.rates["a"]

        @tilewright.jit
        def update(config):
            config.rates["a"] = 2 * CONFIG.rates["a"]
    """)
    for value in (1.0, 2.0, 3.0):
        module.CONFIG.rates["a"] = module.CONFIG.rates["weights"][0] = value
        assert_results_match(module.kernel(X), module.kernel.py_func(X))
    assert len(local_builds) == 2
    module.update(config := copy.deepcopy(module.CONFIG))
    assert config.rates["a"] == 6.0
    with pytest.raises(FrontEndError, match="a dict from outside the kernel cannot be changed"):
        module.update(module.CONFIG)


def increment_both(first, second):
    first.count += 1
    second.count += 10
    return first is second


def add_in_place(arrays):
    arrays[0][:] += arrays[1]


@pytest.mark.slow
def test_aliases(local_builds):
    compiled, first, second = tilewright.jit(increment_both), Namespace(count=0), Namespace(count=0)
    for _ in range(2):
        assert (compiled(first, second), compiled(first, first)) == (False, True)
    assert (first.count, second.count) == (24, 20)
    with pytest.raises(KernelError, match=r"`arrays\.0` and `arrays\.1` share memory"):
        tilewright.jit(add_in_place)([array := X.copy(), array])


def train_model(trainer, weights, queue, scales, order):
    for index in order:
        weights = [weight * scales[index].factor for weight in weights]
        trainer.losses.append(weights[1].sum())
    queue.append(queue.pop(0) * 2)
    return weights, queue


@pytest.mark.slow
def test_lists_are_changed_in_place(local_builds):
    compiled, trainer = tilewright.jit(train_model), SimpleNamespace(losses=[])
    args = trainer, [X, MATRIX], [Y, 1.5], (Scale(0.5), Scale(2.0)), np.arange(70) % 2 - 1
    for loss in range(3):
        check_call(compiled, train_model, *args)
        trainer.losses.append(loss)
    assert compiled(*args)[1] is args[2]
    assert len(local_builds) == 1


def record_steps(recorder, x):
    summaries, options = [], []
    for index, value in enumerate(x):
        if value > 0:
            previous = summaries[-1].matrix if summaries else 0.0
            summaries.append(Model(previous + value, x[:2] * value))
            options.append(Options(index, {"rate": value}))
            recorder.history.append({"index": index, "state": SimpleNamespace(value=value)})
    return summaries, options, sum(item.rates["rate"] for item in options)


@pytest.mark.slow
def test_objects_appended_in_a_loop(local_builds):
    compiled, args = tilewright.jit(record_steps), (SimpleNamespace(history=[]), X)
    check_call(compiled, record_steps, *args)
    assert [type(items[0]) for items in compiled(*args)[:2]] == [Model, Options]


STENCILS = {2: [1.0, -1.0], 4: [1.0, -8.0, 8.0, -1.0]}


def look_up_items(masses, kinds, order):
    masses[order] = sum(STENCILS[order][::2])
    return sum(masses.get(kind, 0.5) for kind in kinds), masses[kinds[0]]


@pytest.mark.slow
def test_dicts_with_integer_keys(local_builds):
    compiled = tilewright.jit(look_up_items)
    check_call(compiled, look_up_items, {1: 1.0, 600: 12.0}, np.array([600, 1, 3, 4]), 4)
    with pytest.raises(KeyError):
        compiled({1: 1.0, 600: 12.0}, np.array([3, 1, 3, 4]), 4)


PARTICLE = np.dtype([("position", "f8", (2,)), ("mass", "f4"), ("kind", "i1")])


def move_particles(particles):
    particles["position"] += 1.0
    for particle in particles[1:]:
        if particle["kind"] > 2:
            particle["mass"] *= 2
    result = np.zeros(3, PARTICLE)
    result[0], result[1:] = particles[4], particles[np.array([0, 5])]
    result[2]["kind"] = len(particles)
    return result, particles


@pytest.mark.slow
def test_structured_arrays(local_builds):
    particles = np.zeros(6, PARTICLE)
    particles["position"], particles["mass"], particles["kind"] = MATRIX[:, :2], X, range(6)
    check_call(compiled := tilewright.jit(move_particles), move_particles, particles)
    result, same = compiled(particles)
    assert result.dtype == PARTICLE
    assert same is particles


def read_values(holder):
    return holder.values.sum()


def test_unsupported_values_name_a_remedy(local_builds):
    frame = type("DataFrame", (), {"__module__": "pandas.core.frame"})()
    compiled = tilewright.jit(read_values)
    with pytest.raises(KernelError, match=r"`holder` is a DataFrame.* pass its `\.to_numpy\(\)`"):
        compiled(frame)
    with pytest.raises(FrontEndError, match=r"`holder\.values` is a DataFrame.*to_numpy"):
        compiled(SimpleNamespace(values=frame))
    with pytest.raises(FrontEndError, match=r"`holder\.values` is an array of <U3"):
        compiled(np.zeros(2, [("count", "i8"), ("values", "U3")]))


def adopt_field(first, second, field):
    selected = first if field[0] > 0 else second
    if field[1] > 0:
        field = selected.field
    return field.sum()


def sum_weights(weights, labels):
    total = 0.0
    for label in labels:
        total += weights.get(label, 0.5)
    return total


@pytest.mark.slow
def test_empty_dict_argument_is_read_with_integer_keys():
    assert tilewright.jit(sum_weights)({}, np.arange(100)) == 50


def select_log_owner(first, second, field):
    first.log.append(field[0])
    second.log.append(field[1])
    return first if field[0] > 0 else second


@pytest.mark.slow
def test_copy_of_a_list_whose_items_are_not_sent_is_rejected():
    first, second = SimpleNamespace(log=[1.0]), SimpleNamespace(log=[2.0])
    with pytest.raises(KernelError, match=r"holds the list `first\.log`"):
        tilewright.jit(select_log_owner)(first, second, X)


def replace_field(holder, field):
    if field[0] > 0:
        holder.field = field


@pytest.mark.slow
def test_branch_selects_an_object_with_unused_attributes():
    compiled = tilewright.jit(adopt_field)
    for sign in (1.0, -1.0):
        check_call(
            compiled, adopt_field, Solver(X.copy()), Solver(Y.copy()), np.r_[sign, X[1:] ** 2]
        )


@pytest.mark.slow
def test_attribute_that_a_branch_assigns_is_the_callers_array():
    compiled, holder = tilewright.jit(replace_field), SimpleNamespace(field=X)
    compiled(holder, -np.ones(6))
    assert holder.field is X
    compiled(holder, field := np.ones(6))
    assert holder.field is field


@pytest.mark.slow
def test_tuning_and_pickling():
    solver = Solver(X.copy())
    tuned = tilewright.tune(Solver.advance_until, solver, 1.0, trials=2)
    assert solver.step_count == 0
    for compiled in (tuned, pickle.loads(pickle.dumps(tuned))):
        check_call(compiled, Solver.advance_until, solver, 2.0)


@pytest.mark.slow
def test_file_kernel_with_a_range_of_shapes(tmp_path):
    (path := tmp_path / "kernel.py").write_text(
        "from collections import namedtuple\n"
        "Result = namedtuple('Result', 'values')\n"
        "def kernel(function, arrays):\n"
        "    return Result(function(arrays['x']))\n"
    )
    scale, examples = Scale(2.0), [(Scale(1.0), {"x": np.ones(50)})]
    compiled = tilewright.best(path, scale, {"x": X}, examples=examples)
    for function in (compiled, pickle.loads(pickle.dumps(compiled))):
        assert_results_match(function(scale, {"x": Y[:5]}).values, 2 * Y[:5])
        assert len(function.signatures) == 1
    assert scale.call_count == 2
    with pytest.raises(KernelError, match="the examples differ in a class, a function, a key"):
        tilewright.best(path, scale, {"y": X}, examples=examples)
