"""Whole graphs: partitioning into layers, and correct results under every recipe."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.networks import OnnxGraphBuilder, build_feed_forward, build_resnet
from compiler.errors import RecipeError
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe, serialize_recipe
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    SMALL_CACHE_TARGET,
    TWO_CORE_TARGET,
    create_normal_arrays,
    make_step,
)
from tests.helpers.models import ModelCase, build_attention_model


def create_float32_arrays(*shapes):
    return create_normal_arrays(*shapes, dtype=np.float32)


CASES = {
    "resnet": lambda: ModelCase(
        build_resnet(20, (8, 20), 10), *create_float32_arrays((2, 3, 20, 20))
    ),
    "feed_forward": lambda: ModelCase(
        build_feed_forward(40, 100, 3), *create_float32_arrays((2, 19, 40))
    ),
    "attention": lambda: ModelCase(build_attention_model(), np.arange(22).reshape(2, 11) % 7),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_network_matches_reference_with_empty_and_default_recipe(name):
    (case := CASES[name]()).check_outputs()
    case.check_outputs(case.get_default_recipe())


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "target", [TWO_CORE_TARGET, SMALL_CACHE_TARGET], ids=["two_cores", "small_cache"]
)
def test_network_matches_reference_at_random_points(name, target):
    case, random = CASES[name](), Random(name)
    space = SearchSpace(case.program, target, libraries=["openblas"])
    random_points = (
        {knob.name: random.choice(knob.values) for knob in space.knobs} for _ in range(5)
    )
    for point in [
        *space.initial_points[:3],
        *(space.repair_point(random_point, random) for random_point in random_points),
    ]:
        case.check_outputs(space.build_recipe(point), target)


def test_identical_layers_share_knobs_and_function():
    single, repeated = (
        ModelCase(build_feed_forward(40, 100, count), *create_float32_arrays((2, 19, 40)))
        for count in (1, 5)
    )
    assert repeated.called_layer_names == ["matmul", "matmul_2"] * 5
    assert (
        SearchSpace(repeated.program, TWO_CORE_TARGET).knobs
        == SearchSpace(single.program, TWO_CORE_TARGET).knobs
    )
    single_module, repeated_module = (
        emit_kernel(case.program, case.get_default_recipe(), TWO_CORE_TARGET)
        for case in (single, repeated)
    )
    assert repeated_module.source.count("static") == single_module.source.count("static")
    assert repeated_module.manifest.scratch_bytes < 2 * single_module.manifest.scratch_bytes


def test_program_is_independent_of_weight_values():
    first, second = build_feed_forward(40, 100), build_feed_forward(40, 100)
    second.graph.initializer[0].raw_data = bytes(len(first.graph.initializer[0].raw_data))
    programs = (
        ModelCase(model, *create_float32_arrays((1, 9, 40))).program for model in (first, second)
    )
    assert len(set(map(repr, programs))) == 1


def test_shape_operators_and_reshapes_produce_no_layer():
    assert CASES["attention"]().called_layer_names == [
        "gather",
        "matmul",
        "matmul",
        "matmul",
        "matmul_2",
        "matmul",
    ]


def test_gemm_prepacks_weights_and_fuses_bias():
    graph = OnnxGraphBuilder()
    x = graph.Gemm(
        graph.add_input("x", [24, 50]),
        graph.sample_normal(70, 50),
        graph.sample_normal(70),
        transB=1,
    )
    case = ModelCase(graph.build_model(graph.Relu(x)), *create_float32_arrays((24, 50)))
    manifest = emit_kernel(case.program, case.get_default_recipe(), TWO_CORE_TARGET).manifest
    assert manifest.prepared_bytes >= 70 * 50 * 4
    assert manifest.scratch_bytes == 0
    case.check_outputs(case.get_default_recipe())


def test_output_that_aliases_input_constant_or_output_is_copied():
    graph = OnnxGraphBuilder()
    x = graph.add_input("x", ["n", 3])
    y = graph.Neg(x)
    case = ModelCase(
        graph.build_model(x, y, graph.Shape(x), y, graph.Flatten(y, axis=0)),
        *create_float32_arrays((2, 3)),
    )
    case.check_outputs()
    first, second, _, fourth, _ = case.compute_outputs()
    assert not np.shares_memory(second, fourth)
    assert not np.shares_memory(first, case.inputs[0])


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ([make_step("unroll", "i")], "step 1 .unroll.: a `layer` step must first name a layer"),
        ([make_step("layer", name="conv")], "Layers: matmul, matmul_2"),
        ([make_step("layer", name="matmul"), make_step("parallel", "k")], "layer `matmul`, step 1"),
        (
            [make_step("layer", name="matmul"), make_step("pack", "k", array="input")],
            "a model's weights",
        ),
    ],
)
def test_recipe_error_names_layer(recipe, message):
    with pytest.raises(RecipeError, match=message):
        emit_kernel(CASES["feed_forward"]().program, parse_recipe(recipe), TWO_CORE_TARGET)


def test_model_recipe_round_trips_through_json():
    recipe = CASES["feed_forward"]().get_default_recipe()
    assert parse_recipe(serialize_recipe(recipe)) == recipe


@st.composite
def convolution_cases(draw):
    def draw_per_axis(min_value, max_value):
        return [draw(st.integers(min_value, max_value)) for _ in range(rank)]

    rank, group = draw(st.integers(1, 2)), draw(st.sampled_from([1, 1, 2, 17]))
    depth, width = (
        (1, draw(st.integers(1, 2)))
        if group > 2
        else (draw(st.integers(1, 9)), draw(st.integers(1, 40)))
    )
    kernel, graph = draw_per_axis(1, 3), OnnxGraphBuilder()
    shape = [draw(st.integers(1, 2)), group * depth, *draw_per_axis(5, 12)]
    x = graph.Conv(
        graph.add_input("x", shape),
        graph.sample_normal(group * width, depth, *kernel),
        graph.sample_normal(group * width),
        group=group,
        strides=draw_per_axis(1, 3),
        dilations=draw_per_axis(1, 2),
        pads=draw_per_axis(0, 3) + draw_per_axis(0, 3),
    )
    x = graph.Conv(graph.Relu(x), graph.sample_normal(3, group * width, *[1] * rank))
    return ModelCase(graph.build_model(x), *create_float32_arrays(shape))


@pytest.mark.slow
@settings(max_examples=40)
@given(
    convolution_cases(),
    st.randoms(use_true_random=False),
    st.sampled_from([TWO_CORE_TARGET, SMALL_CACHE_TARGET]),
)
def test_convolution_matches_reference_at_initial_and_random_points(case, random, target):
    space = SearchSpace(case.program, target)
    random_point = {knob.name: random.choice(knob.values) for knob in space.knobs}
    for point in (space.initial_points[0], space.repair_point(random_point, Random(0))):
        case.check_outputs(space.build_recipe(point), target)


def test_static_input_accepts_scalar_or_single_element_list():
    graph, (x,) = OnnxGraphBuilder(), create_float32_arrays((1, 4, 3))
    y = graph.Squeeze(graph.add_input("x", x.shape), np.int64(0))
    steps = graph.Range(*np.array([[0], [3], [1]], np.float32))
    (sums,) = ModelCase(
        graph.build_model(graph.Add(graph.ReduceSum(y, np.int64(0)), steps)), x
    ).compute_outputs()
    np.testing.assert_allclose(sums, x.sum(1) + np.arange(3), rtol=1e-5)
