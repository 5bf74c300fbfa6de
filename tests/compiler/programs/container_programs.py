"""A Hypothesis strategy for programs that change lists, a dict and an optional in loops."""

import numpy as np
from hypothesis import strategies as st

_VALUES = (
    "{i}",
    "total % 7",
    "int(k[{i} % len(k)])",
    "len({a})",
    "({a}[-1] if {a} else 2)",
    "sum({a}) % 5",
    "(3 if best is None else best)",
)
_CONDITIONS = (
    "{v} > 2",
    "{i} % 2",
    "{a}",
    "len({a}) > 3",
    "{v} in {a}",
    "best is not None and best > {v}",
    "(found := {v}) > 1 and found < 5",
)
_STATEMENTS = (
    *["{a}.append({v})"] * 4,
    "if {a}: total += {a}.pop()",
    "if {a}: total += {a}.pop(0)",
    "if {a}: {a}[{v} % len({a})] = {w}",
    "if {a}: del {a}[{v} % len({a})]",
    "if len({a}) > 1: {a}[0], {a}[-1] = {a}[-1], {a}[0]",
    "{a}.insert({v} - 2, {w})",
    "{a} += {b}[:2]",
    "{a} = {b}",
    "{a}, {b} = {b}, {a}",
    "{a} = {b}[1:] + [{v}]",
    "{a} = [item + 1 for item in {b} if item != {v}]",
    "{a} = [{v}] * 2",
    "{a}.reverse()",
    "for item in {a}: total += item % 3",
    "best = {v}",
    "best = None",
    "out[{i} % 4] += {v}",
    "rows.append(out + {v})",
    "if rows: out += rows.pop() % 3",
    "table[{v}] = {w}",
    "total += table.pop({v}, 1)",
)
_RESULTS = "np.array([0] + a), np.array([0] + b), np.array(list(table.items()) + [(0, 0)])"


@st.composite
def container_programs(draw):
    """Draw a kernel, whose operations cannot fail, and its arguments."""

    def draw_text(templates, counters):
        first, second = draw(st.permutations("ab"))
        names = {"a": first, "b": second, "i": draw(st.sampled_from(counters))}
        values = {name: f"({draw(st.sampled_from(_VALUES)).format(**names)})" for name in "vw"}
        return draw(st.sampled_from(templates)).format(**names, **values)

    def draw_block(counters, depth):
        lines = []
        for _ in range(draw(st.integers(1, 3))):
            kind = draw(st.sampled_from(["statement", "loop", "branch"][: 3 if depth < 2 else 1]))
            if kind == "statement":
                lines.append(draw_text(_STATEMENTS, counters))
                continue
            counter, stop = f"i{depth}", draw(st.sampled_from(["2", "len(k)", "k[0]"]))
            is_loop = kind == "loop"
            header = f"if {draw_text(_CONDITIONS, counters)}:"
            lines.append(f"for {counter} in range({stop}):" if is_loop else header)
            body = draw_block([counter] if is_loop else counters, depth + 1)
            lines += [f"    {line}" for line in body]
        return lines

    lines = [
        "a, b, rows, table, best, total, out = [], [1, 2], [], {}, None, 0, np.zeros(4, np.int64)",
        *draw_block(["1"], 0),
        f"return {_RESULTS}, total, out, len(rows), best is None",
    ]
    source = "\n".join(["def kernel(k):", *(f"    {line}" for line in lines)])
    return source, (np.array([3, 0, 5, 1, 4, 1, 6]),)
