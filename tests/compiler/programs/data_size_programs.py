"""A Hypothesis strategy for programs whose vectors have sizes from data.

The values are small integers, so no comparison depends on rounding. No program raises.
"""

import numpy as np
from hypothesis import strategies as st

# `{x}` and `{y}` are vectors, `{k}` is a non-negative integer, and `{t}` a float.
_VECTORS = (
    "{x}[{x} > {t}]",
    "{x}[{x} % 2 == 0] + 1",
    "{x}[1:]",
    "{x}[:{k}]",
    "{x}[{k}:-1]",
    "{x}[::-2]",
    "{x}[:: {k} + 1]",
    "{x}",
    "{x}[1:] - {x}[:-1]",
    "{x}[: len({y})] + {y}[: len({x})]",
    "np.append({x}, {t})",
    "np.concatenate(({x}, {y}))[:40]",
    "np.full({k}, {t})",
    "np.arange(0, {k}, 1.0)",
    "np.flatnonzero({x} < {t}) * 1.0",
    "np.repeat({x}[:9], {x}[:9] > {t})",
    "np.roll({x}, {k})",
    "np.pad({x}, ({k}, 1))",
    "np.cumsum({x}) % 7",
    "np.ones(({k}, len({x}))).sum(0) * {x} % 5",
    "(np.outer({x}[:5], {y}[:4]) % 7).ravel()",
    "np.column_stack(({x}, {x}))[:{k}].reshape(-1)",
)
_INTEGERS = ("2", "len({x}) // 2", "int(abs({x}.sum())) % 6", "np.count_nonzero({x} > 0)", "i % 4")
_FLOATS = ("0.0", "a[i]", "{x}.sum() % 3", "t")


@st.composite
def data_size_programs(draw):
    names = st.sampled_from("xyz")

    def fill_template(templates):
        template = draw(st.sampled_from(templates))
        fields = {"x": draw(names), "y": draw(names)}
        fields |= {"k": f"({fill_template(_INTEGERS)})"} if "{k}" in template else {}
        fields |= {"t": f"({fill_template(_FLOATS)})"} if "{t}" in template else {}
        return template.format(**fields)

    def draw_block(depth, is_in_loop):
        statement_count = draw(st.integers(1, 3 - depth // 2))
        return [line for _ in range(statement_count) for line in draw_statement(depth, is_in_loop)]

    def draw_statement(depth, is_in_loop):
        kinds = ["assign"] * 3 + ["swap", "update"] + ["loop", "loop", "branch"] * (depth < 2)
        name, test = draw(names), f"if {fill_template(_FLOATS)} > len({draw(names)}) % 3:"
        match draw(st.sampled_from(kinds + ["break"] * is_in_loop)):
            case "swap":
                targets = ", ".join(draw(st.permutations("xyz"))[:2])
                return [f"{targets} = {name}, {fill_template(_VECTORS)}"]
            case "update":
                return [f"{name} = {fill_template(_VECTORS)} * 1", f"{name}[::2] += 1"]
            case "break":
                return [test, "  break"]
            case "loop":
                stop = draw(st.sampled_from(["3", "len(a)", f"min(len({name}), len(a))"]))
                header, body = f"for i in range(min({stop}, len(a))):", draw_block(depth + 1, True)
                return [header, *(f"  {line}" for line in body)]
            case "branch":
                return [test, *(f"  {line}" for line in draw_block(depth + 1, is_in_loop))]
        return [f"{name} = {fill_template(_VECTORS)}"]

    lines = ["i, x, y, z = 0, a[a > -t], a, np.zeros(0)", *draw_block(0, False), "return x, y, z"]
    values = np.random.default_rng(draw(st.integers(0, 3))).integers(-4, 5, 19) * 1.0
    return "\n  ".join(["def kernel(a, t):", *lines]), (values, 2.0)
