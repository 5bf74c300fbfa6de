"""The step that turns a sum of complex products into sums of real ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.affine import Affine
from compiler.ir.dtypes import COMPONENT_DTYPES
from compiler.ir.expressions import get_loads, is_indirect
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Block, Buffer, Call, Const, Expr, Load, Loop, Node, Reduction, Store
from compiler.ir.operations import Operation
from compiler.ir.traversal import clone_block, get_control_expressions, get_stores
from compiler.scheduling.steps.base import SingleLoopProgramStep


class SplitComplex(SingleLoopProgramStep):
    """Store real and imaginary parts in separate arrays, a planar layout that vectorises directly.

    C += A @ B    ->    C += complex(A.real @ B.real - A.imag @ B.imag,
                                     A.real @ B.imag + A.imag @ B.real)

    `loop` is the outermost of the nest. The loops of the four copies end in `_rr`, `_ii`, `_ri`
    and `_ir`.
    """

    step: Literal["split_complex"] = "split_complex"

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext.from_loop(body, self.loop)
        nest = block_context.get_nest(self.loop)
        if block_context.outer_loops or not (factors := get_complex_factors(nest)):
            raise RecipeError(
                f"loop `{self.loop}` is not an outermost nest that sums products of complex arrays"
            )
        (update,) = get_stores([nest])
        real_dtype = COMPONENT_DTYPES[update.target.dtype]
        nodes: list[Node] = []

        def add_component_array(
            label: str, access: Load, get_value: Callable[[Load], Expr]
        ) -> Load:
            buffer = Buffer(f"{self.loop}_{label}", real_dtype, access.buffer.shape)
            element = _build_full_access(access.buffer, buffer.name)
            nodes.append(
                _build_full_nest(element, Store(Load(buffer, element.index), get_value(element)))
            )
            return Load(buffer, access.index)

        def make_extractor(factor: Expr, component: Operation) -> Callable[[Load], Expr]:
            return lambda element: Call(component, (_replace_load(factor, element),), real_dtype)

        left, right = (
            {
                component[0]: add_component_array(
                    f"{side}_{component}", get_loads(factor)[0], make_extractor(factor, component)
                )
                for component in (Operation.REAL, Operation.IMAG)
            }
            for side, factor in zip(("left", "right"), factors, strict=True)
        )
        real, imag = (
            add_component_array(component, update.target, lambda _: Const(-0.0, real_dtype))
            for component in (Operation.REAL, Operation.IMAG)
        )
        for suffix, target in {"rr": real, "ii": real, "ri": imag, "ir": imag}.items():
            first = (
                Call(Operation.NEGATIVE, (left["i"],), real_dtype)
                if suffix == "ii"
                else left[suffix[0]]
            )
            term = Call(Operation.MULTIPLY, (first, right[suffix[1]]), real_dtype)
            store = replace(
                update, target=target, value=term, reduction=Reduction(Operation.ADD, -0.0)
            )
            nodes += clone_block(
                BlockContext(tuple(get_perfect_nest(nest)), ()).wrap_nodes(store), suffix
            )
        element = _build_full_access(update.target.buffer, f"{self.loop}_join")
        sums = tuple(Load(component_sum.buffer, element.index) for component_sum in (real, imag))
        nodes.append(
            _build_full_nest(
                element,
                Store(element, Call(Operation.MAKE_COMPLEX, sums, element.dtype), update.reduction),
            )
        )
        return block_context.splice_nodes(body, block_context.get_nest_index(self.loop), *nodes)


def get_complex_factors(nest: Node) -> tuple[Expr, ...]:
    """Return the factors if `nest` sums products of two possibly conjugated arrays, else ()."""
    update, *others = get_stores([nest])
    value = update.value
    if (
        others
        or get_control_expressions(update)
        or is_indirect(update.target)
        or not update.is_sum
        or not (
            isinstance(value, Call)
            and value.function == Operation.MULTIPLY
            and value.dtype in COMPONENT_DTYPES
        )
    ):
        return ()
    unconjugated = [
        operand.operands[0]
        if isinstance(operand, Call) and operand.function == Operation.CONJUGATE
        else operand
        for operand in value.operands
    ]
    are_arrays = all(
        isinstance(operand, Load)
        and operand.index
        and operand.buffer != update.target.buffer
        and not is_indirect(operand)
        for operand in unconjugated
    )
    return value.operands if are_arrays else ()


def _replace_load(factor: Expr, load: Load) -> Expr:
    return replace(factor, operands=(load,)) if isinstance(factor, Call) else load


def _build_full_access(buffer: Buffer, name: str) -> Load:
    return Load(
        buffer, tuple(Affine.from_value(f"{name}_{axis}") for axis in range(len(buffer.shape)))
    )


def _build_full_nest(element: Load, node: Node) -> Node:
    for subscript, size in zip(element.index[::-1], element.buffer.shape[::-1], strict=True):
        node = Loop(str(subscript), Affine(), Affine.from_value(size), (node,))
    return node
