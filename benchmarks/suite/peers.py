"""Binds an unchanged kernel for each peer. A peer is imported only when it is used."""

import ctypes
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.suite.cases import Arguments, get_array_indices

# Maps a kernel's module, its arguments and a build directory to a call on those arguments.
Binder = Callable[[ModuleType, Arguments, Path], Callable[[], Any]]


def bind_numpy(module: ModuleType, args: Arguments, directory: Path) -> Callable[[], Any]:
    return partial(module.kernel, *args)


def bind_numba(
    module: ModuleType, args: Arguments, directory: Path, **options: Any
) -> Callable[[], Any]:
    import numba

    for name, function in inspect.getmembers(module, inspect.isfunction):
        if function.__globals__ is vars(module):
            # Python's error model tests each divisor, which keeps loops from being vectorised.
            setattr(module, name, numba.njit(function, error_model="numpy", **options))
    module.kernel.compile(tuple(map(numba.typeof, args)))
    return partial(module.kernel, *args)


def bind_dace(module: ModuleType, args: Arguments, directory: Path) -> Callable[[], Any]:
    import dace
    from dace.libraries.blas.environments import OpenBLAS
    from dace.transformation.auto.auto_optimize import auto_optimize

    if not OpenBLAS.is_installed():
        raise ImportError("DaCe would run without BLAS: install libopenblas-dev and liblapacke-dev")
    # CMake and Ninja are installed beside the interpreter.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    dace.Config.set("default_build_folder", value=str(directory))
    dace.Config.append("compiler", "cpu", "args", value=" -fassociative-math")
    arguments = inspect.signature(module.kernel).bind(*args).arguments
    graph = dace.program(module.kernel).to_sdfg(*args, simplify=True)
    integers = {name: value for name, value in arguments.items() if type(value) is int}
    graph = auto_optimize(graph, dace.DeviceType.CPU, symbols=integers)
    graph.simplify()
    return _bind_fast_call(graph.compile(), arguments)


def _bind_fast_call(compiled: Any, arguments: dict[str, Any]) -> Callable[[], Any]:
    """Return a call that skips DaCe's slow argument checks, but allocates results as others do."""
    call_arguments, init_arguments = compiled.construct_arguments(**arguments)
    return_values = compiled.convert_return_values()
    templates = (
        return_values
        if isinstance(return_values, tuple)
        else ()
        if return_values is None
        else (return_values,)
    )
    call_arguments = list(call_arguments)
    addresses = [
        argument.value if isinstance(argument, ctypes.c_void_p) else None
        for argument in call_arguments
    ]
    result_indices = [addresses.index(template.ctypes.data) for template in templates]

    def call_kernel() -> Any:
        results = tuple(map(np.empty_like, templates))
        for index, result in zip(result_indices, results, strict=True):
            call_arguments[index] = ctypes.c_void_p(result.ctypes.data)
        compiled.fast_call(call_arguments, init_arguments)
        return results

    return call_kernel


def bind_jax(module: ModuleType, args: Arguments, directory: Path) -> Callable[[], Any]:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    # Handing a call to another thread and waiting for it would only add latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    vars(module).update({name: jax.numpy for name, value in vars(module).items() if value is np})
    device_arrays = {index: jax.device_put(args[index]) for index in get_array_indices(args)}

    def call_with_constant_scalars(*arrays: Any) -> Any:
        traced = dict(zip(device_arrays, arrays, strict=True))
        return module.kernel(*(traced.get(index, arg) for index, arg in enumerate(args)))

    arrays = tuple(device_arrays.values())
    compiled = jax.jit(call_with_constant_scalars).lower(*arrays).compile()
    return lambda: jax.block_until_ready(compiled(*arrays))


@dataclass(frozen=True)
class Peer:
    """A system to compare with. `package` is the distribution that it needs."""

    label: str
    package: str
    bind: Binder
    supports_scalar_loops: bool = True


_REASSOCIATION = {"reassoc", "nsz", "contract", "arcp"}

PEERS = {
    "numpy": Peer("NumPy", "numpy", bind_numpy, supports_scalar_loops=False),
    "numba": Peer("Numba", "numba", bind_numba),
    "numba-parallel": Peer(
        "Numba parallel", "numba", partial(bind_numba, parallel=True, fastmath=_REASSOCIATION)
    ),
    "dace": Peer("DaCe", "dace", bind_dace),
    "jax": Peer("JAX", "jax", bind_jax, supports_scalar_loops=False),
}
