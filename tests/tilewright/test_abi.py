"""The manifest's JSON form, and the decoder of the result tree."""

import ast
import inspect
import json
import sys
from dataclasses import asdict

import numpy as np
import pytest

import tilewright
from tests.helpers.compilation import (
    assert_results_match,
    create_normal_arrays,
    emit_module,
    run_module,
)
from tilewright.abi import manifest as manifest_module
from tilewright.abi.manifest import ViewEntry, parse_manifest
from tilewright.runtime.loader import read_manifest


def nested_results(a, at):
    return a, (None, a[at[0], 0], (a[::-1, 1],)), a[4:, 2:]


ARGUMENTS = (*create_normal_arrays((4, 3)), np.array([1]))


@pytest.fixture(scope="module")
def module():
    return emit_module(nested_results, ARGUMENTS, [])


@pytest.fixture
def document(module):
    return json.loads(json.dumps(asdict(module.manifest)))


def test_result_tree_has_documented_json_form(document):
    reversed_column = {"shape": [4], "offset": 10, "strides": [-3]}
    assert document["result"][:2] == [
        {"array": 0, "scalar": None, "window": None},
        [
            None,
            {"array": 2, "scalar": "float64", "window": None},
            [{"array": 0, "scalar": None, "window": reversed_column}],
        ],
    ]


def test_parse_manifest_round_trips_and_ignores_unknown_keys(module, document):
    assert parse_manifest(document) == module.manifest
    assert parse_manifest(document | {"new_field": 1}) == module.manifest


def test_read_manifest_rejects_other_version_before_parsing():
    with pytest.raises(tilewright.TilewrightError, match="manifest version 2, expected 1"):
        read_manifest({"manifest": {"version": 2}})


def test_decode_result_matches_numpy(module):
    assert_results_match(run_module(module, ARGUMENTS)[0], nested_results(*ARGUMENTS))


@pytest.mark.parametrize("order", ["C", "F"])
def test_call_returns_nested_results_that_alias_arguments(local_builds, order):
    a, at = np.array(ARGUMENTS[0], order=order), ARGUMENTS[1]
    result = tilewright.jit(nested_results)(a, at)
    assert_results_match(result, nested_results(a, at))
    assert result[0] is a
    assert np.shares_memory(result[1][2][0], a)


def test_empty_view_ignores_offset_outside_array():
    assert ViewEntry((0, 1), 14, (3, 1)).compute_byte_layout(8) == (0, None)


def test_embedded_module_needs_only_numpy_and_python_3_10():
    tree = ast.parse(inspect.getsource(manifest_module), feature_version=(3, 10))
    nodes = list(ast.walk(tree))
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"numpy"}
