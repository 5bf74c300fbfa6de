"""A key that identifies a program's structure, regardless of its names and sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from math import log

from compiler.ir.affine import Affine
from compiler.ir.expressions import get_indices, walk_expressions
from compiler.ir.nodes import Block, Call, Expr, Load, Loop, Program, Store
from compiler.ir.traversal import get_buffers, get_evaluated_expressions, get_loop_names, walk_nodes
from compiler.key_text import hash_key_text


@dataclass(frozen=True)
class StructuralKey:
    """A program's structural hash, the `names` of its loops and arrays, and its loops' `sizes`.

    Between programs with equal hashes, `names` and `sizes` correspond by index.
    """

    structural_hash: str
    names: list[str]
    sizes: list[int]

    @staticmethod
    def from_program(program: Program) -> StructuralKey:
        if program.network:
            part_keys = list(map(StructuralKey.from_program, program.subprograms))
            return StructuralKey(
                sha256("".join(key.structural_hash for key in part_keys).encode()).hexdigest(),
                [],
                [size for key in part_keys for size in key.sizes],
            )
        loops, arrays = get_loop_names(program.body), get_buffers(program.body)
        positions = {item: position for position, item in enumerate([*loops, *arrays])}

        def encode_index(value: Affine) -> list[int]:
            return sorted(positions[name] for name in value.variables)

        def encode_expression(expr: Expr) -> object:
            buffer_position = positions[expr.buffer] if isinstance(expr, Load) else None
            name = expr.function if isinstance(expr, Call) else buffer_position
            return name, expr.dtype, list(map(encode_index, get_indices(expr)))

        def encode_node(node: Loop | Store) -> object:
            if isinstance(node, Loop):
                return encode_index(node.start), encode_index(node.stop), encode_block(node.body)
            expressions = walk_expressions(node.target, *get_evaluated_expressions(node))
            return node.reduction, list(map(encode_expression, expressions))

        def encode_block(block: Block) -> list[object]:
            return [encode_node(node) for node in block if isinstance(node, Loop | Store)]

        extents = (
            node.stop - node.start for node in walk_nodes(program.body) if isinstance(node, Loop)
        )
        return StructuralKey(
            hash_key_text(encode_block(program.body)),
            [*loops, *(array.name for array in arrays)],
            [max(1, abs(extent.with_hints.constant)) for extent in extents],
        )

    def compute_distance(self, sizes: Sequence[int]) -> float:
        """Return the mean absolute log ratio between this program's loop extents and `sizes`."""
        pairs = zip(self.sizes, sizes, strict=True)
        return sum(abs(log(size / other_size)) for size, other_size in pairs) / max(1, len(sizes))
