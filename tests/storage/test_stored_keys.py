"""The keys and the JSON that existing databases hold. The expected values are commit e859e25's.

When a key changes, stored recipes are found only after `tuner.recipes.key_migration` rekeys them.
"""

import json
import shutil
from pathlib import Path

import pytest

from compiler.target import ARCHITECTURES, Gpu, Target
from storage import models
from storage.uploads import UploadStore
from tuner.analysis.analyzed_kernel import analyze_kernel
from tuner.requests import KernelRequest
from tuner.targets import create_target_row, parse_target_row

# The target, its name and its stored description.
TARGETS = {
    "cpu": (
        Target(ARCHITECTURES["sse2"], "Example CPU", 2, "cc 1.0"),
        "cpu:sse2-2t-9d0e77e4",
        """{"architecture": {"name": "sse2", "machine": "x86_64", "vector_bytes": 16,
        "vector_registers": 16, "features": []}, "model": "Example CPU", "threads": 2,
        "compiler": "cc 1.0", "l1_bytes": 32768, "l2_bytes": 524288, "l3_bytes": 8388608,
        "gpu": null}""",
    ),
    "gpu": (
        Target.from_gpu(90, Gpu(multiprocessors=132), "Example GPU", "nvrtc 13.0"),
        "cuda:sm_90-46e66672",
        """{"architecture": {"name": "sm_90", "machine": "cuda", "vector_bytes": 16,
        "vector_registers": 255, "features": []}, "model": "Example GPU", "threads": 2,
        "compiler": "nvrtc 13.0", "l1_bytes": 6144, "l2_bytes": 49152, "l3_bytes": 8388608,
        "gpu": {"threads": 1024, "registers": 65536, "shared_bytes": 49152,
        "multiprocessors": 132}}""",
    ),
}
# The source, the arguments, the fingerprint and the structural hash.
KERNELS = {
    "matmul": (
        "def mm(A, B):\n    return A @ B\n",
        {"A": "float64[24, 20]", "B": "float64[20, 18]"},
        "74c89f85e829b65c58ab4bab889020cb7292540c74f04de829af88c81753f3ed",
        "45aae18256775a1c1084773bbe14aa6806c5a94ace91fbd57373ea540b95a9f9",
    ),
    "reduction": (
        "def f(x, rate):\n    return np.exp(-rate * x).sum(axis=1)\n",
        {"x": "float32[200, 202]", "rate": 0.5},
        "cbe2356b01f6a54315d8cd20e7aa482f4cc264f7b13365fc0a0a0fe7c6f0c516",
        "18c2d055a5d6f979f54aeda3cc3d11ab21a131d3bab653f4b8881472f8337d68",
    ),
    "stencil": (
        "def f(a, b):\n"
        "    for _ in range(4):\n"
        "        b[1:-1] = (a[:-2] + a[2:]) / 2\n"
        "        a[1:-1] = b[1:-1]\n",
        {"a": "float64[64]", "b": "float64[64]"},
        "a1563b8ab551e7bd63778ccb217719fb36cb3f1931c475aeeaabb354c6d23b25",
        "b32138044f775734bd98f364e9f15cc5e10a473e08a6c20becb03ba400b5d7db",
    ),
    "triangular": (
        "def f(L, x):\n"
        "    for i in range(len(x)):\n"
        "        for j in range(i):\n"
        "            x[i] -= L[i, j] * x[j]\n",
        {"L": "float64[32, 32]", "x": "float64[32]"},
        "4b8a667e3bd25e226846a5a91c88994362eeb91010d3bfe72a5c1ff88ca1aaba",
        "e7614d98ba2c4dbdb09c651119bfd97b7cac2088a5b4ddc15f149d3d509a44df",
    ),
    "gather": (
        "def f(a, index):\n    return a[index]\n",
        {"a": "float32[50]", "index": "int64[20]"},
        "8ff2fded34e766945b991617bea89b1bf6757c009daa60f62477c72fdd0e46a8",
        "079d4a2f80a9b5434732046ab51169f0e2dc4758fa61192c98fcb8d10dd72e5b",
    ),
    "branch": (
        "def f(a):\n    for i in range(len(a)):\n        if a[i] < 0:\n            a[i] = 0\n",
        {"a": "int32[100]"},
        "947b88a969f2067998f7606816caabcd03346ac960a03f791e3d4f59681ed3cd",
        "5b6276c51f8bc89494c01d05eaa0afeff0577883370bf7eb5f4a80e00b4ffe2c",
    ),
    "while": (
        "def f(a):\n    while a[0] > 1:\n        a[0] //= 2\n",
        {"a": "int64[4]"},
        "115fcc0c17f8c288e18dbf716495ea53819c446edc9c1a11465bc2a58b4361a3",
        "616c58c51b6e0a205f6505abf2993b8f3db84d6db1a66dc6ac289bac96cf52f0",
    ),
}


@pytest.mark.parametrize(("target", "name", "description"), TARGETS.values(), ids=TARGETS)
def test_target_name_and_description_are_stable(target, name, description):
    row = create_target_row(target)
    assert row.name == name
    assert json.loads(json.dumps(row.description)) == json.loads(description)
    assert parse_target_row(models.Target(description=json.loads(description))) == target


@pytest.mark.parametrize(
    ("source", "arguments", "fingerprint", "structural_hash"), KERNELS.values(), ids=KERNELS
)
def test_kernel_keys_are_stable(source, arguments, fingerprint, structural_hash, tmp_path):
    request = KernelRequest.model_validate({"kernel": {"source": source}, "arguments": arguments})
    kernel = analyze_kernel(request, UploadStore(tmp_path))
    assert kernel.fingerprint == fingerprint
    assert kernel.structural_key.structural_hash == structural_hash


def test_model_keys_are_stable(tmp_path):
    model_hash = "38096cf73157c9aff4a263bc78803adc3d0c10527ef278e0abba58f7c408911b"
    shutil.copy(Path(__file__).with_name("data_directory") / "uploads" / model_hash, tmp_path)
    body = {"kernel": {"model": model_hash}, "sizes": {"batch": 8}}
    kernel = analyze_kernel(KernelRequest.model_validate(body), UploadStore(tmp_path))
    assert (kernel.fingerprint, kernel.structural_key.structural_hash) == (
        "c08301437ec29098aa78507fbd7ff4e8c24cfe4f10902feb3d8932d060dd4b68",
        "7f1586deda968ccdf51e828a3a6a1ee3be705e6c74d8b601dea07e63056ca087",
    )
