"""A Hypothesis strategy for programs on 16-bit floats, whose results must equal NumPy's exactly.

Every operation is correctly rounded, and every sum has a fixed order, so no schedule changes a bit.
"""

from hypothesis import strategies as st

from compiler.ir.dtypes import HALVES, load_dtype
from tests.compiler.programs.array_programs import Drawer

_LEAVES = ("a", "b", "v", "a[::-1]", "b[:, ::-1]", "b[:, :1]", "(a * 0.1)", "(b + s)")
_FORMS = (
    "({} + {})",
    "({} - {})",
    "({} * 0.3 * {})",
    "({} / (abs({}) + 1))",
    "np.maximum({}, np.sqrt(abs({})))",
    "np.where({} > 0.2, {}, s)",
    "({} + ({} * np.float64(1.1)).astype(a.dtype))",
    "({} + ({} + a).max(1, keepdims=True) / 8)",
    "({} - np.cumsum({} + a, 1) / 64)",
)
_STATEMENTS = (
    "a += {}",
    "b[...] = {}",
    "a[b > 0] = ({} + b)[b > 0]",
    "v[:] = ({} + a).min(0)",
    "for t in range(2):\n        a[1:] = (b + {})[:-1] / 4",
    "for i in range(1, len(a)):\n        if a[i, 0] > 0:\n            b[i] = b[i - 1] * 0.5 + a[i]",
)


@st.composite
def half_programs(draw):
    """Draw the source of a kernel and its arguments."""
    drawer = Drawer(draw)

    def draw_expression(depth):
        if not depth or drawer.one_in(4):
            return drawer.pick(_LEAVES)
        return drawer.pick(_FORMS).format(draw_expression(depth - 1), draw_expression(depth - 1))

    lines = [
        drawer.pick(_STATEMENTS).format(draw_expression(1)) for _ in range(drawer.between(0, 2))
    ]
    lines.append(f"return {draw_expression(2)} + a")
    dtype = load_dtype(drawer.pick(HALVES))
    shape = drawer.pick((3, 7, 18)), drawer.pick((2, 5, 19, 37, 70))
    a, b, v = (drawer.rng.uniform(-1, 1, size).astype(dtype) for size in (shape, shape, shape[1]))
    source = "".join(f"    {line}\n" for line in lines)
    return f"def kernel(a, b, v, s):\n{source}", (a, b, v, dtype.type(0.7))
