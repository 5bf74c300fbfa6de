"""Lists, sets, dicts, `print`, `:=` and optional values give what CPython gives."""

import inspect
import pickle
import textwrap
from collections import deque

import numpy as np
import pytest

from compiler.errors import KernelError
from compiler.pipeline import emit_kernel
from compiler.target import Gpu, Target
from search_spaces.space import SearchSpace
from tests.compiler.programs import container_kernels
from tests.helpers.compilation import (
    TWO_CORE_TARGET,
    assert_results_match,
    build_program,
    create_normal_arrays,
    emit_module,
    get_size_hints,
    run_and_rebuild,
    run_in_python,
    run_module,
)
from tests.helpers.devices import parametrize_devices


def create_arguments(kernel, seed=0, length=40):
    rng = np.random.default_rng(seed)
    arguments = {
        "values": rng.standard_normal(length),
        "labels": rng.integers(0, 12, length),
        "targets": rng.integers(0, 12, length).astype(np.int32),
        "rows": rng.standard_normal((length, 3)),
        "mask": rng.random((length, length)) < 0.8,
        "count": length - 10,
    }
    return [arguments.get(name) for name in inspect.signature(kernel).parameters]


def assert_containers_match(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, set):
        assert actual == expected
    elif isinstance(expected, dict):
        assert_containers_match(list(actual.items()), list(expected.items()))
    elif isinstance(expected, tuple | list | deque):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_containers_match(actual_item, expected_item)
    else:
        assert_results_match(actual, expected)


def check_module(module, kernel, args, capsys):
    expected = run_in_python(kernel, args)
    expected_text = capsys.readouterr().out
    assert_containers_match(run_and_rebuild(module, args), expected)
    assert capsys.readouterr().out == expected_text


@pytest.mark.parametrize(
    "name",
    [
        "edit_static_list",
        "fill_region",
        "select_optional",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                *("search_graph", "share_lists", "edit_stored_list", "sort_pairs"),
                *("count_labels", "group_labels"),
            )
        ),
    ],
)
def test_kernel_matches_python(name, capsys):
    kernel = getattr(container_kernels, name)
    module = emit_module(kernel, create_arguments(kernel), [])
    for seed in range(3):
        check_module(module, kernel, create_arguments(kernel, seed), capsys)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["record_history", "slide_window", "print_progress"])
def test_initial_point_serves_other_sizes(name, capsys):
    kernel = getattr(container_kernels, name)
    args = create_arguments(kernel)
    program = build_program(kernel, args, size_hints=get_size_hints(kernel, args))
    space = SearchSpace(program, TWO_CORE_TARGET)
    module = emit_kernel(program, space.build_recipe(space.initial_points[0]), TWO_CORE_TARGET)
    for length in (40, 57):
        check_module(module, kernel, create_arguments(kernel, length=length), capsys)


@pytest.mark.slow
def test_errors_match_python():
    kernel = container_kernels.raise_errors
    labels, _ = create_arguments(kernel)
    module = emit_module(kernel, (labels, 0.0), [])
    for choice, error in enumerate([IndexError, KeyError, TypeError, ValueError, RuntimeError]):
        with pytest.raises(error):
            kernel(labels, choice)
        with pytest.raises(error):
            run_module(module, (labels, float(choice)))


@parametrize_devices
def test_fixed_list_and_optional_value_run_on_each_device(device):
    kernel = """
    def kernel(a):
        items = [a[i] * 2 for i in range(len(a))]
        last = None
        for i in range(1, len(a)):
            items[i] += items[i - 1]
            if (value := a[i]) > 1:
                last = value
        return np.array(items), 0.0 if last is None else last * 2
    """
    args = create_normal_arrays((100,))
    assert_results_match(device.run_kernel(kernel, args), run_in_python(kernel, args))


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("u = a * 2\nfor v in a:\n u += v\n items.append(u)", 7, "share memory"),
        ("for v in a:\n u = a * v\n items.append(u)\nu[0] = 1", 7, "share memory"),
        ("u = a * 2\nfor v in a:\n items.append(u)\nitems[0][0] = 1", 6, "several of the items"),
        ("for v in a:\n if v > 0:\n  items += [v, a]", 5, "both scalars and arrays"),
        ("for v in a:\n items.append(v)\nfor v in reversed(items):\n items.pop()", 6, "iterates"),
        ("for v in a:\n items.append(v)\nb, c = items", 5, "must be known"),
        ("items = list({int(v) for v in a})", 3, "order of a set"),
        ("items = sorted({int(v) for v in a}, key=abs)", 3, "order of a set"),
        ("items = {v: 1 for v in a}", 3, "must be an integer"),
        ("TABLE.append(1)", 3, "outside the kernel"),
    ],
)
def test_unsupported_use_is_rejected_with_its_line(body, line, message):
    kernel = (
        f"def kernel(a):\n    items = []\n{textwrap.indent(body, '    ')}\n"
        "    return np.array(items)\nTABLE = [1]"
    )
    with pytest.raises(KernelError, match=message) as caught:
        build_program(kernel, [np.ones(100)])
    assert caught.value.position.line == line
    # The service receives the error from another process.
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("options", ["", "cache=True", "otypes=[float]"])
def test_vectorized_function_is_called_as_often_as_by_numpy(options):
    kernel = f"""
    def kernel(a):
        calls = []
        def record_call(x):
            calls.append(1)
            return x * 2
        return np.vectorize(record_call, {options})(a), len(calls)
    """
    args = create_normal_arrays((20,))
    assert_results_match(
        run_module(emit_module(kernel, args, []), args), run_in_python(kernel, args)
    )


def test_returned_references_to_one_container_are_one_object():
    kernel = """
    def kernel(a):
        rows, row, values = [], [], []
        for v in a:
            values.append(v)
            row.append(v)
            rows.append(row)
            if v > 0:
                row = []
        return rows, row, values, values
    """
    args = (np.tile([-1.0, 1.0, -2.0], 30),)
    result, _ = run_and_rebuild(emit_module(kernel, args, []), args)
    assert result == run_in_python(kernel, args)[0]
    rows, row, values, same_values = result
    assert rows[0] is rows[1] is not rows[2]
    assert rows[-1] is row
    assert values is same_values


@pytest.mark.parametrize("statement", ["items.append(v)", "print(v)", "table[int(v)] = v"])
def test_gpu_rejects_growing_storage_with_its_line(statement):
    kernel = f"""
    def kernel(a):
        items, table = [], {{}}
        for v in a:
            {statement}
        return len(items) + len(table)
    """
    with pytest.raises(KernelError, match="not supported on a GPU") as caught:
        SearchSpace(build_program(kernel, [np.ones(100)]), Target.from_gpu(90, Gpu()))
    assert caught.value.position.line in (3, 5)
