"""ONNX models through Python, the command line and HTTP."""

import json
import pickle

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tilewright
from benchmarks.networks import OnnxGraphBuilder, build_feed_forward
from tests.helpers.compilation import assert_results_match, create_normal_arrays
from tests.helpers.model_files import TOKENS, run_reference, save_model
from tests.helpers.models import build_attention_model
from tilewright.cli import app


@pytest.mark.slow
def test_tuned_model_is_callable_like_function(tmp_path):
    compiled = tilewright.tune(
        path := save_model(model := build_attention_model(), tmp_path), TOKENS, trials=3
    )
    assert [trial["state"] for trial in compiled.trials] == ["ok"] * 3
    assert_results_match(compiled(TOKENS), run_reference(model, TOKENS))
    assert_results_match(compiled(**{"token ids:0": TOKENS.tolist()}), run_reference(model, TOKENS))
    assert_results_match(pickle.loads(pickle.dumps(compiled))(TOKENS), run_reference(model, TOKENS))
    assert_results_match(compiled(TOKENS[:1, :5]), run_reference(model, TOKENS[:1, :5]))
    assert tilewright.best(path, TOKENS).job == compiled.job
    with pytest.raises(IndexError, match="Gather"):
        compiled(TOKENS + 1)
    weights = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = weights.raw_data[4:] + bytes(4)
    retrained = tilewright.best(save_model(model, tmp_path), TOKENS)
    assert (retrained.match, retrained.job) == ("exact", None)


@pytest.mark.slow
def test_models_with_different_weights_share_code(tmp_path):
    first, second, (x,) = (
        build_feed_forward(20, 30),
        build_feed_forward(20, 30),
        create_normal_arrays((1, 9, 20), dtype="f"),
    )
    second.graph.initializer[0].raw_data = first.graph.initializer[0].raw_data[4:] + bytes(4)
    compiled_models = [tilewright.best(save_model(model, tmp_path), x) for model in (first, second)]
    assert compiled_models[0].source == compiled_models[1].source
    for compiled, model in zip(compiled_models, (first, second), strict=True):
        assert_results_match(compiled(x), run_reference(model, x))


def test_shape_input_is_compile_time_constant(tmp_path):
    builder = OnnxGraphBuilder()
    x = builder.Mul(builder.add_input("x", [6]), builder.add_input("factor", []))
    y = builder.Reshape(x, builder.add_input("shape", [2], np.int64))
    x = np.arange(6, dtype="f")
    compiled = tilewright.best(
        save_model(builder.build_model(y, builder.ReduceSum(y, keepdims=0)), tmp_path),
        x,
        2.0,
        [2, 3],
    )
    assert_results_match(
        compiled(x, 2.0, np.array([2, 3])), (2 * x.reshape(2, 3), np.array(30, "f"))
    )
    assert compiled(x, np.float32(1), (3, -1))[0].shape == (3, 2)


@pytest.mark.slow
def test_external_weights_must_be_in_model_directory(tmp_path):
    options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    path = save_model(build_attention_model(), tmp_path / "inside", **options)
    assert_results_match(
        tilewright.best(path, TOKENS)(TOKENS), run_reference(build_attention_model(), TOKENS)
    )
    path.with_name("w.bin").rename(outside_path := tmp_path / "w.bin")
    for location in ("w.bin", "../w.bin", str(outside_path)):
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(tilewright.KernelError, match="its external weights"):
            tilewright.best(path, TOKENS)


@pytest.mark.slow
def test_deleted_upload_and_weights_are_transferred_again(tmp_path, shared_data_directory):
    compiled = tilewright.best(save_model(model := build_attention_model(12), tmp_path), TOKENS)
    for path in [
        *(shared_data_directory / "uploads").glob("?" * 64),
        *(shared_data_directory / "weights").iterdir(),
    ]:
        path.unlink()
    assert_results_match(compiled(TOKENS[:1]), run_reference(model, TOKENS[:1]))


@pytest.mark.slow
def test_cli_binds_named_dimensions_with_size_option(tmp_path):
    path = str(save_model(build_attention_model(12, 2), tmp_path))
    result = CliRunner().invoke(app, ["tune", path])
    assert (result.exit_code, result.stderr) == (2, "error: missing sizes: b, n\n")
    options = ["--size", "b=1", "--size", "n=9", "--trials", "1", "--json"]
    job = json.loads(CliRunner().invoke(app, ["tune", path, *options]).stdout)
    assert (job["state"], job["function"]) == ("succeeded", "a model")
    assert job["signature"] == {"token ids:0": "int64[1, 9]"}


@pytest.mark.slow
def test_http_api_identifies_model_by_hash(tmp_path, client):
    kernel = {"model": client.upload(save_model(build_feed_forward(20, 30), tmp_path))}
    (description,) = client.function(kernel)["parameters"]
    assert (description["dtype"], description["shape"]) == ("float32", ["batch", "tokens", "20"])
    response = client.build({"kernel": kernel, "sizes": {"batch": 1, "tokens": 9}})
    client.download(response["weights"], tmp_path / "weights")
    assert (tmp_path / "weights").stat().st_size == response["manifest"]["weights_bytes"]
    with pytest.raises(tilewright.KernelError, match="there is no upload"):
        client.function({"model": "0" * 64})
    with pytest.raises(tilewright.RequestError, match="has no `source`"):
        client.function(kernel | {"source": "def f(): pass"})


@pytest.mark.slow
def test_job_on_several_examples_serves_other_batch_sizes_and_lengths(tmp_path):
    path = save_model(model := build_attention_model(), tmp_path)
    compiled = tilewright.tune(path, TOKENS, examples=[(np.tile(TOKENS, (2, 3)),)], trials=3)
    for tokens in (TOKENS[:1, :1], np.tile(TOKENS, (3, 2))):
        assert_results_match(compiled(tokens), run_reference(model, tokens))
    assert len(compiled.signatures) == 1
