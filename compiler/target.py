"""The hardware description that the compiler and the search spaces use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from compiler.arithmetic import round_up
from compiler.key_text import hash_key_text, register_labels

CACHE_LINE = 64
WARP_SIZE, WARPS_PER_BLOCK = 32, 4
MAX_BLOCKS = (1 << 31) - 1
# A loop over a GPU's threads that is at most this long at all run-time sizes runs in full.
MAX_PADDED_THREAD_LOOP = 256
MIN_COMPUTE_CAPABILITY = 75
_MAX_REGISTERS_PER_THREAD = 255
# Shared memory reserved for the partial results of reductions, and not used for staging.
_RESERVED_SHARED_BYTES = 1 << 10
# The shared memory that a block may request at launch, in KiB. Other architectures allow 99.
_MAX_SHARED_KIB = {"sm_75": 64, "sm_80": 163, "sm_87": 163, "sm_90": 227, "sm_100": 227}

type Device = Literal["cpu", "cuda"]


def align_to_cache_line(size: int) -> int:
    return round_up(size, CACHE_LINE)


@dataclass(frozen=True)
class Architecture:
    """An instruction set.

    With scalable vectors, code is correct at any vector length, and `vector_bytes` only determines
    tile sizes.
    """

    name: str
    machine: str
    vector_bytes: int
    vector_registers: int
    features: tuple[str, ...] = ()

    def is_supported_by(self, machine: str, features: Iterable[str]) -> bool:
        return self.machine == machine and set(features) >= set(self.features)

    @property
    def is_cuda(self) -> bool:
        return self.machine == "cuda"

    @property
    def is_scalable(self) -> bool:
        return "sve" in self.features

    @property
    def fixed_width(self) -> Architecture:
        """The architecture to use for fixed-width vectors."""
        return ARCHITECTURES["neon"] if self.is_scalable else self


# For each machine, in order of preference.
ARCHITECTURES = {
    architecture.name: architecture
    for architecture in [
        Architecture(
            "avx512",
            "x86_64",
            64,
            32,
            ("avx2", "fma", "avx512f", "avx512vl", "avx512dq", "avx512bw"),
        ),
        Architecture("avx2", "x86_64", 32, 16, ("avx2", "fma")),
        Architecture("sse2", "x86_64", 16, 16),
        # Tiles for 512 bits also fill every lane of the shorter vectors.
        Architecture("sve", "aarch64", 64, 32, ("sve",)),
        Architecture("neon", "aarch64", 16, 32),
    ]
}


@dataclass(frozen=True)
class Gpu:
    """The resource limits of one thread block, and the number of multiprocessors."""

    threads: int = 1024
    registers: int = 64 << 10
    shared_bytes: int = 48 << 10
    multiprocessors: int = 108

    @property
    def staging_bytes(self) -> int:
        return self.shared_bytes - _RESERVED_SHARED_BYTES

    def get_registers_per_thread(self, threads: int) -> int:
        return min(_MAX_REGISTERS_PER_THREAD, self.registers // threads)


@dataclass(frozen=True)
class Target:
    """The hardware and compiler that a kernel is tuned for. The defaults are a typical CPU.

    Timings are comparable only between runs on the same target. The field names, with those of
    `Architecture` and `Gpu`, are stored JSON and the HTTP field `hardware`, so they cannot change.
    """

    architecture: Architecture
    model: str = "generic"
    threads: int = 4
    compiler: str = ""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20
    gpu: Gpu | None = None

    @staticmethod
    def from_gpu(capability: int, gpu: Gpu, model: str = "generic", compiler: str = "") -> Target:
        """Return a GPU target. Its L1 and L2 sizes model registers and shared memory."""
        architecture = Architecture(f"sm_{capability}", "cuda", 16, _MAX_REGISTERS_PER_THREAD)
        shared_bytes = gpu.shared_bytes
        return Target(architecture, model, 2, compiler, shared_bytes // 8, shared_bytes, gpu=gpu)

    @property
    def max_shared_bytes(self) -> int:
        """The limit of a block's dynamic shared memory, which exceeds that of static memory."""
        return _MAX_SHARED_KIB.get(self.architecture.name, 99) << 10

    @property
    def is_generic(self) -> bool:
        """Whether the target describes a class of machine rather than a worker's hardware."""
        return not self.compiler

    @property
    def device(self) -> Device:
        return "cuda" if self.gpu else "cpu"

    @property
    def name(self) -> str:
        digest = hash_key_text(self)[:8]
        thread_suffix = "" if self.gpu else f"-{self.threads}t"
        return f"{self.device}:{self.architecture.name}{thread_suffix}-{digest}"


register_labels(Architecture, "Architecture name machine vector_bytes vector_registers features")
register_labels(Gpu, "Gpu threads registers shared_bytes multiprocessors")
register_labels(Target, "Target architecture model threads compiler l1_bytes l2_bytes l3_bytes gpu")
