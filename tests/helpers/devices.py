"""Runs a test on the CPU, and in the extended tier also on the emulated GPU."""

from dataclasses import dataclass

import pytest

from compiler.pipeline import emit_kernel
from compiler.target import Target
from search_spaces.space import SearchSpace
from tests.cuda.emulation import SMALL_GPU, run_emulated
from tests.helpers.build_cache import compile_kernels
from tests.helpers.compilation import HOST_TARGET, build_program, run_module


@dataclass(frozen=True)
class Device:
    """A target on which a test runs its kernels."""

    target: Target

    def run_kernel(self, kernel, args, use_initial_point=False):
        """Run `kernel` as `run_module` does, untransformed or with the initial point's recipe."""
        program, recipe = build_program(kernel, args), []
        if use_initial_point:
            space = SearchSpace(program, self.target)
            recipe = space.build_recipe(space.initial_points[0])
        module = emit_kernel(program, recipe, self.target)
        if not self.target.gpu:
            return run_module(module, args)
        assert compile_kernels(module.source, self.target.architecture).cubin
        return run_emulated(module, args, "address" if use_initial_point else "none")


parametrize_devices = pytest.mark.parametrize(
    "device",
    [
        pytest.param(Device(HOST_TARGET), id="cpu"),
        pytest.param(
            Device(SMALL_GPU), id="cuda", marks=[pytest.mark.slow, pytest.mark.cuda_emulation]
        ),
    ],
)
