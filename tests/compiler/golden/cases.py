"""The smallest kernels on which each pass and each recipe step has an effect.

A case is named after its pass or step. Further cases of the same one have a suffix after a dot.
"""

import textwrap
from dataclasses import dataclass, field
from functools import partial

from benchmarks.networks import OnnxGraphBuilder
from compiler.frontend.onnx.importer import read_model
from compiler.frontend.onnx.model import Model
from compiler.frontend.parsed_kernel import ParsedKernel
from compiler.frontend.syntax.source_module import Source
from compiler.ir.nodes import SizeSource
from compiler.ir.signature import SymbolicType
from compiler.scheduling.recipe import parse_recipe
from compiler.stages import format_stage
from compiler.target import ARCHITECTURES, Gpu, Target

CPU, SVE = Target(ARCHITECTURES["avx2"]), Target(ARCHITECTURES["sve"])
GPU = Target.from_gpu(80, Gpu())


class Function:
    """A Python kernel. Each of `parameters` is an array type or a scalar value."""

    def __init__(self, body, **parameters):
        lines = textwrap.indent(textwrap.dedent(body).strip(), "    ")
        self.description = f"def kernel({', '.join(parameters)}):\n{lines}\n"
        self._parameters = parameters

    def bind_arguments(self):
        """Return a function that builds the program, given a count of normalisation passes."""
        kernel = ParsedKernel(Source(self.description))
        items = self._parameters.items()
        scalars = {name: value for name, value in items if not isinstance(value, str)}
        types = {name: SymbolicType.parse(text) for name, text in items if name not in scalars}
        return partial(kernel.build_program, *kernel.bind_arguments(scalars, types, {}), set())


class GeneralFunction(Function):
    """A Python kernel in which the length of `a` is a run-time size."""

    def bind_arguments(self):
        return partial(super().bind_arguments(), size_hints={SizeSource("a", 0): 100_000})


class DenseModel:
    """An ONNX model with one matrix product, optionally followed by `Relu`."""

    def __init__(self, has_relu=False):
        self._has_relu = has_relu
        self.description = f"ONNX model: MatMul{', Relu' * has_relu}\n"

    def bind_arguments(self):
        builder = OnnxGraphBuilder()
        product = builder.MatMul(builder.add_input("x", [2, 16]), builder.sample_normal(16, 32))
        output = builder.Relu(product) if self._has_relu else product
        content = builder.build_model(output).SerializeToString()
        model = Model(read_model(content, "model.onnx").graph)
        return partial(model.build_program, *model.bind_arguments({}, {}, {}))


@dataclass(frozen=True)
class Case:
    """A kernel and a recipe. A step case compares `stage` without and with its last steps."""

    kernel: Function | DenseModel
    recipe: list[dict] = field(default_factory=list)
    target: Target = CPU
    stage: str = "derive_bounds"
    step_count: int = 1

    def format_ir(self, stage, recipe):
        return format_stage(stage, self.kernel.bind_arguments(), parse_recipe(recipe), self.target)


def create_step(kind, loop=None, **fields):
    return {"step": kind, **({"loop": loop} if loop else {}), **fields}


def create_binding(loop, to, **fields):
    return create_step("bind", loops=[loop], to=to, **fields)


def create_program_case(kernel, step, target=CPU):
    return Case(kernel, [step], target, "restructured")


VECTOR, MATRIX = "float64[10]", "float64[8, 8]"
SCALE = Function("b[:] = 2 * a", a=VECTOR, b=VECTOR)
SCALE_2D = Function("b[:] = 2 * a", a="float64[4, 6]", b="float64[4, 6]")
SUM = Function("return a.sum()", a="float64[100]")
MATMUL = Function("C += A @ B", A=MATRIX, B=MATRIX, C=MATRIX)
MATVEC = Function("y += A @ x", A=MATRIX, x="float64[8]", y="float64[8]")
DIFFERENCE = Function("t = 2 * a\nreturn t[1:] + t[:-1]", a=VECTOR)
JACOBI = Function(
    """
    for t in range(8):
        v[1:-1] = u[:-2] + u[2:]
        u[1:-1] = v[:-2] + v[2:]
    """,
    u="float64[100]",
    v="float64[100]",
)
FORWARD_SUBSTITUTION = Function(
    """
    for i in range(8):
        for k in range(i):
            x[i] -= L[i, k] * x[k]
        x[i] /= L[i, i]
    """,
    L=MATRIX,
    x="float64[8]",
)
REVERSE_ROWS = Function("b[:] = a[:, ::-1]", a="float32[4, 32]", b="float32[4, 32]")
GPU_MATVEC = Function("y += A @ x", A="float32[32, 64]", x="float32[64]", y="float32[32]")
ROW_PER_BLOCK = [create_binding("i", "blocks"), create_binding("j", "threads", threads=32)]
STAGED_ROW = [*ROW_PER_BLOCK, create_step("stage", "j", array="a")]
STAGED_MATVEC = [
    create_step("tile", "i", size=32),
    create_step("tile", "k", size=32),
    create_step("permute", loops=["i_outer", "k_outer", "i", "k"]),
    create_binding("i_outer", "blocks"),
    create_binding("i", "threads", threads=32),
    create_step("stage", "i", array="x"),
]
SELECT_LAYER = create_step("layer", name="matmul")

# Each of these is printed before and after its pass.
PASS_CASES = {
    "fold_constants": Case(
        Function("t = np.full(10, 2.0)\nb[:] = a * (t + 1)", a=VECTOR, b=VECTOR)
    ),
    "remove_dead_stores": Case(Function("unused = a * a\na += 1", a=VECTOR)),
    "remove_impossible_checks": Case(
        Function("for i in range(10):\n    a[i] = math.sqrt(abs(a[i])) + math.log(a[i])", a=VECTOR)
    ),
    "hoist_invariant_checks": Case(
        Function("for i in range(10):\n    a[i] *= math.sqrt(x)", a=VECTOR, x=2.0)
    ),
    "inline_scalars": Case(
        Function("for i in range(10):\n    t = a[i] + 1\n    b[i] = 2 * t", a=VECTOR, b=VECTOR)
    ),
    "recognize_reductions": Case(
        Function(
            """
            for i in range(10):
                s[0] = s[0] + a[i]
                m[0] = max(m[0], a[i])
            """,
            a=VECTOR,
            s="float64[1]",
            m="float64[1]",
        )
    ),
    "convert_branches_to_selects": Case(
        Function(
            """
            for i in range(10):
                if a[i] > 0:
                    b[i] = 1.0
                else:
                    b[i] = -a[i]
            """,
            a=VECTOR,
            b=VECTOR,
        )
    ),
    "remove_dead_initializations": Case(
        Function("b = np.zeros(10)\nb[:] = a + 1\nreturn b", a=VECTOR)
    ),
    "inline_arrays": Case(Function("t = a + 1\nb[:] = 2 * t", a=VECTOR, b=VECTOR)),
    "forward_reductions": Case(MATVEC),
    "rebase_loops": Case(Function("for k in range(8):\n    A[k, k:] = 0", A=MATRIX)),
    "distribute_loops": Case(
        Function(
            """
            for i in range(8):
                y[i] = 0
                for j in range(8):
                    y[i] += A[i, j]
            """,
            A=MATRIX,
            y="float64[8]",
        )
    ),
    "order_loops": Case(
        Function("for j in range(8):\n    for i in range(8):\n        A[i, j] = 0", A=MATRIX)
    ),
    "name_loops": Case(Function("a[:] = 0\nA[:] = 1", a=VECTOR, A=MATRIX)),
    "round_cancelling_products": Case(Function("return a * a - b * b", a=VECTOR, b=VECTOR)),
    "insert_fma_barriers": Case(Function("return np.floor(a * b + 0.5)", a=VECTOR, b=VECTOR)),
    "fuse_initializations": Case(
        Function("return A @ x", A=MATRIX, x="float64[8]"), [create_step("accumulate", "k")]
    ),
    "fuse_epilogues": Case(
        DenseModel(has_relu=True),
        [
            SELECT_LAYER,
            create_step("accumulate", "k", epilogue=True),
        ],
    ),
    "derive_bounds": Case(SCALE, [create_step("tile", "i", size=4)]),
    "derive_bounds.while_loop": Case(Function("while a[0] < 100:\n    a[0] *= 2", a=VECTOR)),
    "derive_bounds.indirect": Case(
        Function(
            """
            for i in range(4):
                for j in range(starts[i], starts[i + 1]):
                    y[i] += a[j]
            """,
            starts="int64[5]",
            a=VECTOR,
            y="float64[4]",
        )
    ),
    "specialize_remainders": Case(
        SCALE, [create_step("tile", "i", size=4), create_step("unroll", "i")]
    ),
    "split_index_sets": Case(
        Function(
            "for i in range(100):\n    b[i] = a[max(i - 1, 0)]", a="float64[100]", b="float64[100]"
        ),
        [create_step("vectorize", "i", length=4)],
    ),
    "select_scalable_loops": Case(
        Function("a *= 2", a="float64[100]"), [create_step("vectorize", "i", length=8)], SVE
    ),
    "expand_annotations": Case(
        SUM, [create_step("vectorize", "i", length=4), create_step("unroll", "i", factor=2)]
    ),
    "split_wide_sums": Case(
        Function("return a.sum()", a="float32[512]"), [create_step("vectorize", "i", length=8)]
    ),
    "promote_to_registers": Case(
        Function("y += x @ A", A="float64[8, 2]", x="float64[8]", y="float64[2]"),
        [create_step("accumulate", "k"), create_step("unroll", "j")],
    ),
    "outline_kernels": Case(REVERSE_ROWS, ROW_PER_BLOCK, GPU),
    "outline_kernels.host_loop": Case(
        Function("while a[0] < 100:\n    a *= 2", a=VECTOR), [create_binding("i", "blocks")], GPU
    ),
    "map_to_threads": Case(REVERSE_ROWS, ROW_PER_BLOCK, GPU),
    "map_to_threads.reduction": Case(
        GPU_MATVEC, [create_binding("i", "warps"), create_binding("k", "threads")], GPU
    ),
    "promote_thread_private": Case(
        Function(
            "t = np.exp(a)\nb[:] = t * t",
            a="float32[4, 64]",
            b="float32[4, 64]",
        ),
        [
            create_step("fuse", loops=["i", "i_2"]),
            create_binding("i", "blocks"),
            *(create_binding(loop, "threads", threads=32) for loop in ("j", "j_2")),
        ],
        GPU,
    ),
    "insert_barriers": Case(REVERSE_ROWS, STAGED_ROW, GPU),
    "vectorize_accesses": Case(
        Function("b[:] = 2 * a", a="float64[64]", b="float64[64]"),
        [
            create_step("tile", "i", size=2),
            create_binding("i_outer", "threads", threads=32),
            create_step("unroll", "i"),
        ],
        GPU,
    ),
}

# Each of these is printed without and with its step. Those with no suffix are in docs/steps.md.
STEP_CASES = {
    "fuse": create_program_case(
        Function("b[:] = a + 1\nc[:] = a * b", a=VECTOR, b=VECTOR, c=VECTOR),
        create_step("fuse", loops=["i", "i_2"]),
    ),
    "fuse.halo": Case(DIFFERENCE, [create_step("fuse", loops=["i", "i_2"], size=3)]),
    "inline": create_program_case(DIFFERENCE, create_step("inline", array="t")),
    "alternate": create_program_case(
        Function("for t in range(4):\n    u[1:-1] = u[:-2] + u[2:]", u=VECTOR),
        create_step("alternate", "t", arrays=["u"]),
    ),
    "rotate": create_program_case(
        Function(
            "for t in range(4):\n    v[1:] = u[1:] + u[:-1]\n    u[:] = v", u=VECTOR, v=VECTOR
        ),
        create_step("rotate", "t"),
    ),
    "tile_time": Case(JACOBI, [create_step("tile_time", "t", rows=["i", "i_2"], steps=2, parts=2)]),
    "overlap_time": create_program_case(
        JACOBI, create_step("overlap_time", "t", steps=2, sizes=[32]), GPU
    ),
    "split_reduction": create_program_case(SUM, create_step("split_reduction", "i", parts=4)),
    "mirror": create_program_case(
        Function("return x.T @ x", x=MATRIX), create_step("mirror", loops=["i", "j"])
    ),
    "split_complex": create_program_case(
        Function("s[0] += a @ b", a="complex128[8]", b="complex128[8]", s="complex128[1]"),
        create_step("split_complex", "k"),
    ),
    "cut": Case(
        Function("for k in range(10):\n    for j in range(10):\n        d[j] += d[k]", d=VECTOR),
        [create_step("cut", "j", at="k")],
    ),
    "by_columns": create_program_case(FORWARD_SUBSTITUTION, create_step("by_columns", "i")),
    "block_updates": Case(
        FORWARD_SUBSTITUTION, [create_step("block_updates", "i", updates=["k"], size=4)]
    ),
    "split_panel": create_program_case(
        Function(
            "for j in range(4):\n    for i in range(j + 1, 10):\n        a[i] -= a[j]", a=VECTOR
        ),
        create_step("split_panel", "j", rows=["i"]),
    ),
    "tile": Case(SCALE, [create_step("tile", "i", size=4)]),
    "permute": Case(SCALE_2D, [create_step("permute", loops=["j", "i"])]),
    "skew": Case(SCALE_2D, [create_step("skew", "j", by="i")]),
    "collapse": Case(SCALE_2D, [create_step("collapse", loops=["i", "j"])], stage="lowered"),
    "parallel": Case(SCALE, [create_step("parallel", "i", threads=2, dynamic=True)]),
    "vectorize": Case(SCALE, [create_step("vectorize", "i", length=4)], stage="lowered"),
    "vectorize.stream": Case(
        Function("b[:] = 2 * a", a="float64[100]", b="float64[100]"),
        [create_step("vectorize", "i", length=4, stream=True)],
        stage="lowered",
    ),
    "unroll": Case(SCALE, [create_step("unroll", "i", factor=3)], stage="lowered"),
    "bind": Case(REVERSE_ROWS, ROW_PER_BLOCK, GPU, "lowered", step_count=2),
    "stage": Case(MATVEC, [create_step("stage", "i", array="A", order=[1, 0])]),
    "stage.shared_memory": Case(REVERSE_ROWS, STAGED_ROW, GPU),
    "accumulate": Case(MATVEC, [create_step("accumulate", "k")]),
    "prefetch": Case(SCALE_2D, [create_step("prefetch", "j", array="a", ahead="i")]),
    "pack": Case(
        DenseModel(),
        [
            SELECT_LAYER,
            create_step("permute", loops=["j", "k"]),
            create_step("pack", "k", array="weights"),
        ],
    ),
    "double_buffer": Case(
        GPU_MATVEC, [*STAGED_MATVEC, create_step("double_buffer", "k_outer")], GPU
    ),
    "library": Case(MATMUL, [create_step("library", "i", name="openblas")]),
    "case": Case(
        GeneralFunction("a += 1", a=VECTOR),
        [
            create_step("case", sizes=["a.shape[0]"], below=1000),
            create_step("case"),
            create_step("parallel", "i"),
        ],
        step_count=3,
    ),
    "layer": Case(DenseModel(), [SELECT_LAYER, create_step("parallel", "i")], step_count=2),
}
