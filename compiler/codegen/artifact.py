"""The input and the output of code generation, for every target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

from compiler.ir.nodes import Block, Buffer, SizeLimit
from compiler.ir.traversal import get_buffers
from compiler.lowering.repeated_regions import Repetition
from tilewright.abi.manifest import Manifest


class Requirement(StrEnum):
    """A compiler feature or a library that generated code depends on."""

    OPENMP = auto()
    SVE = auto()
    OPENBLAS = auto()
    CUBLAS = auto()


@dataclass(frozen=True)
class LoweredProgram:
    """The lowered regions of a kernel, of one of its cases, or of one model layer.

    `setup` fills a layer's packed buffers. A call runs the first case whose `condition` holds.
    A region whose index is in `repetitions` is the original's block, to be run on other arrays.
    """

    regions: Sequence[Block]
    setup: Block = ()
    condition: SizeLimit | None = None
    repetitions: Mapping[int, Repetition] = field(default_factory=dict)

    @property
    def packed_buffers(self) -> list[Buffer]:
        return [buffer for buffer in get_buffers(self.setup) if buffer.role == "packed"]


@dataclass(frozen=True)
class ObjectSource:
    """A separately compiled source. Equal names imply equal object code, in any module."""

    name: str
    source: str


@dataclass(frozen=True)
class GeneratedModule:
    """Generated source with its manifest.

    `object_sources`, if any, link into the same library that `source` compiles to.
    `public_symbols` are the global symbols that would clash with those of another module.
    """

    source: str
    manifest: Manifest = field(hash=False)
    object_sources: tuple[ObjectSource, ...] = ()
    requirements: frozenset[Requirement] = frozenset()
    public_symbols: tuple[str, ...] = ()
