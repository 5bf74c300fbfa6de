"""Hypothesis strategies for programs that call library routines between ordinary statements."""

from hypothesis import strategies as st

from tests.helpers.compilation import create_normal_arrays

_ARGS = *create_normal_arrays((11, 6), (11, 6), 6), 3
# `{x}` and `{y}` are matrices, and `i` is the variable of a loop over their rows.
_WHOLE_STATEMENTS = [
    "{x}[...] = np.sort({y} * 2 - {x}, axis=0)",
    "T = np.sort({y}[::-1] + v)",
    "T = {x} + np.argsort({y} + g.random({y}.shape))",
    "{x}[1:] += {y}[:-1] * 0.5",
    "T = {y} * g.normal(v, 0.5, {x}.shape)",
    "v += np.sum({x} * g.random(), axis=0)",
    "g.shuffle({x})",
]
_ROW_STATEMENTS = [
    "{x}[i] = np.sort({y}[i] - v)",
    "{x}[i, 1:] = np.sort({y}[i - 1, :-1])",
    "v[0] += np.sort({x}[: i + 1, 2])[i // 2]",
    "v[1] += np.sort({x}[i][{y}[i] > 0])[:2].sum()",
    "{x}[i] += {y}[i] * g.random(v.shape)",
    "{x}[i, g.integers(len(v))] = g.standard_normal()",
    "{x}[i] -= np.random.default_rng(seed + i).random(v.shape)",
    "{x}[i] = {y}[i] * 0.5 + v",
]


@st.composite
def routine_programs(draw):
    """Draw a kernel with sorts and random draws, also in loops and branches, and its arguments."""

    def draw_statement(templates):
        x, y = (draw(st.sampled_from("ABT")) for _ in range(2))
        return draw(st.sampled_from(templates)).format(x=x, y=y)

    lines = ["g = np.random.default_rng(seed)", "T = A - B"]
    for _ in range(draw(st.integers(1, 3))):
        if draw(st.booleans()):
            lines.append(draw_statement(_WHOLE_STATEMENTS))
            continue
        lines.append("for i in range(1, len(A)):")
        for _ in range(draw(st.integers(1, 3))):
            guard = draw(st.sampled_from(["", "", "if i % 2: ", "if g.random() < 0.5: "]))
            lines.append(f"    {guard}{draw_statement(_ROW_STATEMENTS)}")
    lines.append("return T * 1, g.random()")
    return "\n    ".join(["def kernel(A, B, v, seed):", *lines]), _ARGS
