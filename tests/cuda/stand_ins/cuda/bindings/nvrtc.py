"""A fake NVRTC that builds images for the emulated driver."""

import os
from types import SimpleNamespace

from tests.cuda.emulation import build_kernel_image


def nvrtcVersion():
    return 0, 0, 0


def nvrtcCreateProgram(source, name, count, headers, names):
    return 0, SimpleNamespace(source=source.decode())


def nvrtcCompileProgram(program, count, options):
    program.image = build_kernel_image(program.source, os.environ["EMULATED_DRIVER"])
    return (0,)


def nvrtcGetProgramLogSize(program):
    return 0, 0


def nvrtcGetProgramLog(program, log):
    return (0,)


def nvrtcGetCUBINSize(program):
    return 0, len(program.image)


def nvrtcGetCUBIN(program, cubin):
    cubin[:] = program.image
    return (0,)


def nvrtcDestroyProgram(program):
    return (0,)
