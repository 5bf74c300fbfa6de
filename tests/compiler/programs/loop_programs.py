"""A Hypothesis strategy for programs of loops, branches and scalars.

Indices are in range and variables keep their type by construction. Each loop nest is then run
with a check on every operation, and drawn again if it takes long or a value grows large or
fine enough to round. So the answer does not depend on the order in which terms are summed.
"""

import ast
import re
from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

from tests.compiler.programs.array_programs import (
    LARGEST_FLOAT,
    Drawer,
    Unsuitable,
    module,
    require,
    require_exact,
    require_exact_product,
)

DTYPES = ("float64", "float32", "int64", "int32")
# The dtypes that promote to each dtype when they meet it.
ABSORBED = {
    "float64": DTYPES,
    "float32": ("float32",),
    "int64": ("int64", "int32"),
    "int32": ("int32",),
}
ARRAYS = {"a": "n", "b": "n", "x": "m", "A": "nm", "B": "nm", "S": "nn"}
SWAPPABLE = (("a", "b"), ("A", "B"))
# Arrays of indices, which are never written: their own extent, and the one that they index.
INDEX_ARRAYS = {"links": "nn", "rows": "mn", "columns": "nm"}
LARGEST_INTEGER = 2**15
MOST_OPERATIONS = 6000
DEEPEST = 3
ATTEMPTS = 4


@dataclass(frozen=True)
class Counter:
    """A loop variable in range(extent), or in range(1, extent - 1) if it is interior."""

    name: str
    extent: str
    interior: bool = False


@dataclass(frozen=True)
class Scope:
    counters: tuple[Counter, ...] = ()
    temporaries: tuple[tuple[str, str], ...] = ()
    loops: int = 0
    branches: int = 0


class Checks(ast.NodeTransformer):
    """Pass the result of every operation through `check`."""

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            return call("check", call("product", node.left, node.right))
        return call("check", node)

    def visit_Call(self, node):
        self.generic_visit(node)
        return node if getattr(node.func, "id", "") in ITERATORS else call("check", node)

    def visit_AugAssign(self, node):
        return [self.generic_visit(node), *ast.parse(f"check({ast.unparse(node.target)})").body]


ITERATORS = ("range", "reversed", "enumerate")


def call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def run_checked(source, arguments):
    operations = 0

    def check(value):
        nonlocal operations
        operations += 1
        require(operations <= MOST_OPERATIONS)
        if isinstance(value, np.ndarray):
            require_exact(value)
            require((np.abs(value) <= LARGEST_INTEGER).all())
        elif isinstance(value, float | np.floating):
            require(abs(value) <= LARGEST_FLOAT and float(value) * 4 % 1 == 0)
        else:
            require(abs(value) <= LARGEST_INTEGER)
        return value

    def product(left, right):
        require_exact_product(left, right)
        return left @ right

    tree = ast.fix_missing_locations(Checks().visit(ast.parse(source)))
    namespace = {"check": check, "product": product}
    exec(compile(tree, "<drawn>", "exec"), namespace)
    namespace["kernel"](*(argument.copy() for argument in arguments))


def indent(lines):
    return [f"    {line}" for line in lines]


class LoopProgram(Drawer):
    def __init__(self, draw):
        super().__init__(draw)
        extents = {"n": self.pick((5, 3, 7, 2, 11, 1)), "m": self.pick((3, 7, 5, 19, 2, 37, 1))}
        palette = (self.pick(DTYPES), self.pick(DTYPES))
        self.dtypes = {name: self.pick(palette) for name in ("a", "x", "A", "S")}
        self.dtypes |= {second: self.dtypes[first] for first, second in SWAPPABLE}
        self.arguments = {
            name: self.rng.integers(-3, 4, [extents[axis] for axis in axes]).astype(
                self.dtypes[name]
            )
            for name, axes in ARRAYS.items()
        }
        for name, (axis, indexed) in INDEX_ARRAYS.items():
            indices = self.rng.integers(0, extents[indexed], extents[axis])
            self.arguments[name] = indices.astype(self.pick(DTYPES[2:]))
        # `total` starts as a Python zero. The other scalars have their dtype from the start.
        self.scalars = {"s": self.dtypes["a"], "best": self.dtypes["x"]}
        self.total_dtype = self.pick(self.dtypes.values())
        self.names = 0

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def index(self, scope, extent, indirect=True):
        """An index in range(-extent, extent)."""
        counters = [counter for counter in reversed(scope.counters) if counter.extent == extent]
        style = self.pick(("counter",) * 7 + ("shifted", "shifted", "wrapped", "data", "end"))
        if style == "data" and indirect:
            return self.index_from_data(scope, extent)
        if style == "end" or not scope.counters or (not counters and not self.one_in(4)):
            return self.pick(("0", "-1", f"{extent} // 2"))
        if style == "wrapped" or not counters:
            return f"({self.pick(scope.counters).name} + {self.pick(('1', 'count'))}) % {extent}"
        counter = self.pick(counters)
        if style != "shifted":
            return counter.name
        forms = ["{} - 1", f"{extent} - 1 - {{}}", "{} // 2"] + ["{} + 1"] * 3 * counter.interior
        return self.pick(forms).format(counter.name)

    def index_from_data(self, scope, extent):
        name = self.pick(name for name, axes in INDEX_ARRAYS.items() if axes[1] == extent)
        return f"{name}[{self.index(scope, INDEX_ARRAYS[name][0], indirect=False)}]"

    def array(self, scope, names):
        """Mostly one that the loops around it span, as in real kernels."""
        extents = {counter.extent for counter in scope.counters}
        spanned = [name for name in names if set(ARRAYS[name]) <= extents]
        return self.pick(spanned if spanned and not self.one_in(5) else names)

    def element(self, scope, name):
        return f"{name}[{', '.join(self.index(scope, extent) for extent in ARRAYS[name])}]"

    def window(self, scope, extent):
        """A slice whose length follows a loop variable if one fits."""
        names = [counter.name for counter in scope.counters if counter.extent == extent]
        if not names:
            return self.pick((":", "1:", "::2"))
        return self.pick((":{}", "{}:", "{} + 1:", ":{} + 1", "{}::-1", "{0}:{0} + 2")).format(
            self.pick(names)
        )

    def vector(self, scope, name, extent, window):
        axes = ARRAYS[name]
        sliced = self.pick(axis for axis in range(len(axes)) if axes[axis] == extent)
        parts = (window if k == sliced else self.index(scope, axis) for k, axis in enumerate(axes))
        return f"{name}[{', '.join(parts)}]"

    def partner(self, name, extent):
        """An array with the extent, whose dtype promotes to that of `name`."""
        allowed = ABSORBED[self.dtypes[name]]
        return self.pick(o for o in ARRAYS if extent in ARRAYS[o] and self.dtypes[o] in allowed)

    def reduced_slice(self, scope, name):
        extent = self.pick(ARRAYS[name])
        window = self.window(scope, extent)
        vector = self.vector(scope, name, extent, window)
        if self.one_in(2):
            return f"({vector} @ {self.vector(scope, self.partner(name, extent), extent, window)})"
        return f"np.int32({vector}.sum())" if self.dtypes[name] == "int32" else f"{vector}.sum()"

    def atom(self, scope, dtype):
        arrays = [name for name in ARRAYS if self.dtypes[name] == dtype]
        scalars = [
            n for n, n_type in (*scope.temporaries, *self.scalars.items()) if n_type == dtype
        ]
        if scalars and self.one_in(4):
            return self.pick(scalars)
        if not arrays:
            return f"np.{dtype}({self.element(scope, self.pick(ARRAYS))})"
        name = self.array(scope, arrays)
        return self.reduced_slice(scope, name) if self.one_in(8) else self.element(scope, name)

    def expression(self, scope, dtype, depth=2):
        """An expression that has the dtype on every path."""
        if depth == 0 or self.one_in(3):
            return self.atom(scope, dtype)
        first = self.expression(scope, dtype, depth - 1)
        style = self.pick(("binary", "binary", "binary", "weak", "unary", "extreme", "choice"))
        if style == "binary":
            other = self.pick(name for name in self.dtypes.values() if name in ABSORBED[dtype])
            return f"({first} {self.pick('+-*')} {self.expression(scope, other, depth - 1)})"
        if style == "weak":
            names = ["1", "2", *(counter.name for counter in scope.counters)]
            names += ["total"] * (self.total_dtype == dtype)
            return f"({first} {self.pick('+-*')} {self.pick(names)})"
        if style == "unary":
            forms = (
                ("({} * 0.5)", "np.floor({} / 2)") if "float" in dtype else ("({} & 5)", "(~{})")
            )
            return self.pick(("(-{})", "abs({})", "({} % 3)", "({} // 2)", *forms)).format(first)
        second = self.atom(scope, dtype)
        if style == "extreme":
            return f"{self.pick(('min', 'max'))}({first}, {second})"
        return f"({first} if {self.condition(scope, 0)} else {second})"

    def condition(self, scope, depth=1):
        style = self.pick(("data", "data", "counter", "chain", "joined"))
        if style == "joined" and depth:
            form = self.pick(("{} and {}", "{} or {}", "not {} and {}"))
            return form.format(self.condition(scope, 0), self.condition(scope, 0))
        if style == "counter" and scope.counters:
            form = self.pick(("{} % 2 == 0", "{} > 1", "{} != {}", "{} + {} < n"))
            return form.format(self.pick(scope.counters).name, self.pick(scope.counters).name)
        value = self.expression(scope, self.pick(self.dtypes.values()), depth)
        if style == "chain":
            return f"-2 < {value} <= 1"
        bound = self.element(scope, self.pick(ARRAYS)) if self.one_in(2) else self.between(0, 2)
        return f"{value} {self.pick(('>', '<', '>=', '==', '!='))} {bound}"

    def store(self, scope):
        name = self.array(scope, ARRAYS)
        dtype = self.pick(self.dtypes.values()) if self.one_in(5) else self.dtypes[name]
        operator = self.pick(("=", "+=", "=", "-="))
        return [f"{self.element(scope, name)} {operator} {self.expression(scope, dtype)}"]

    def slice_store(self, scope):
        name = self.pick(ARRAYS)
        extent = self.pick(ARRAYS[name])
        window = self.window(scope, extent)
        source = self.atom(scope, self.dtypes[name])
        if not self.one_in(3):
            vector = self.vector(scope, self.partner(name, extent), extent, window)
            source = f"{vector} {self.pick('+*')} {source}"
        return [f"{self.vector(scope, name, extent, window)} {self.pick(('=', '+='))} {source}"]

    def accumulate(self, scope):
        name = self.pick(("total", "s", "total", "count"))
        if name == "count":
            return ["count += 1"]
        value = self.expression(scope, self.scalars.get(name, self.total_dtype))
        return [
            self.pick(("{0} += {1}", "{0} = {0} + {1}", "{0} -= {1}", "{0} = {1}")).format(
                name, value
            )
        ]

    def extreme(self, scope):
        value = self.expression(scope, self.scalars["best"], 1)
        if not scope.counters or self.one_in(2):
            return [f"best = {self.pick(('max', 'min'))}(best, {value})"]
        return [
            f"if {value} {self.pick(('>', '<', '>='))} best:",
            f"    best = {value}",
            f"    position = {self.pick(scope.counters).name}",
        ]

    def swap(self, scope):
        name = self.pick(ARRAYS)
        first, second = self.element(scope, name), self.element(scope, name)
        if self.dtypes[name] == self.scalars["s"] and self.one_in(3):
            first = "s"
        if self.one_in(3):
            first, second = self.pick(SWAPPABLE)
        return [f"{first}, {second} = {second}, {first}"]

    def jump(self, scope):
        action = self.pick(("continue", "break", "continue", "break", "return {results}"))
        return [f"if {self.condition(scope)}:", f"    {action}"]

    def branch(self, scope):
        inner = replace(scope, branches=scope.branches + 1)
        lines = [f"if {self.condition(scope)}:", *self.block(inner, 1)]
        if self.one_in(4):
            lines += [f"elif {self.condition(scope)}:", *self.block(inner, 1)]
        if self.one_in(2):
            lines += ["else:", *self.block(inner, 1)]
        return lines

    def body(self, scope, *counters):
        inner = replace(scope, counters=scope.counters + counters, loops=scope.loops + 1)
        return self.block(inner, self.pick((1, 2, 1, 2, 3)))

    def for_loop(self, scope):
        extent, name = self.pick("nnm"), "ijk"[scope.loops]
        plain = [f"range({extent})"]
        interior = [f"range(1, {extent} - 1)", f"range({extent} - 2, 0, -1)"]
        stepped = [f"range(0, {extent}, 2)", f"range({extent} - 1, -1, -3)"]
        stepped += [f"reversed(range({extent}))"]
        triangular = [
            form.format(counter.name, extent)
            for counter in scope.counters
            if counter.extent == extent
            for form in ("range({})", "range({} + 1, {})", "range({}, -1, -1)")
        ]
        forms = self.pick((plain, plain, interior, stepped, triangular or plain, triangular, None))
        if not forms:
            bound = self.index_from_data(scope, extent)
            forms = [f"range({bound})", f"range({bound}, {extent})"]
        header = f"for {name} in {self.pick(forms)}:"
        return [header, *self.body(scope, Counter(name, extent, forms is interior))]

    def element_loop(self, scope):
        array, name, value = self.pick("abx"), "ijk"[scope.loops], self.fresh("v")
        inner = replace(scope, temporaries=(*scope.temporaries, (value, self.dtypes[array])))
        header = f"for {name}, {value} in enumerate({array}):"
        return [header, *self.body(inner, Counter(name, ARRAYS[array]))]

    def while_loop(self, scope):
        """The counter moves before the body, so that `continue` cannot skip it."""
        extent, name = self.pick("nm"), self.fresh("w")
        start, test, step = self.pick(
            (
                ("-1", f"{name} < {extent} - 1", "+= 1"),
                (extent, f"{name} > 0", "-= 1"),
                (extent, f"{name} > 0", "//= 2"),
            )
        )
        if self.one_in(2):
            test += f" and ({self.condition(scope)})"
        header = [f"{name} = {start}", f"while {test}:", f"    {name} {step}"]
        return header + self.body(scope, Counter(name, extent))

    def time_loop(self, scope):
        first, second = self.pick(SWAPPABLE)
        inner = replace(scope, loops=scope.loops + 1)
        lines = [*self.for_loop(inner), f"{first}, {second} = {second}, {first}"]
        return [f"for _ in range({self.between(1, 3)}):", *indent(lines)]

    def block(self, scope, count):
        forms = [self.store] * 4 + [self.accumulate] * 2
        forms += [self.extreme, self.slice_store, self.swap, self.jump]
        if scope.branches < 2:
            forms += [self.branch] * 2
        if scope.loops < DEEPEST:
            forms += [self.for_loop] * (7 if scope.loops == 1 else 1) + [self.while_loop]
        lines = []
        if self.one_in(5):
            name, dtype = self.fresh("t"), self.pick(self.dtypes.values())
            lines.append(f"{name} = {self.expression(scope, dtype)}")
            scope = replace(scope, temporaries=((name, dtype), *scope.temporaries))
        for _ in range(count):
            lines += self.pick(forms)(scope)
        return indent(lines)

    def nest(self):
        forms = [self.for_loop] * 4 + [self.while_loop, self.element_loop, self.time_loop]
        return self.pick(forms)(Scope())

    def assemble(self, lines):
        """Add the variables and parameters that the lines use, and return every scalar."""
        total = ("0.0", "float(total)") if "float" in self.total_dtype else ("0", "int(total)")
        # Each scalar's first value, and how it is returned.
        scalars = {
            "total": total,
            "s": ("a[0]", "s"),
            "best": ("x[-1]", "best"),
            "count": ("0", "count"),
            "position": ("-1", "position"),
        }
        used = set(re.findall(r"\w+", " ".join(lines))) | {"a", "x"}
        scalars = {name: texts for name, texts in scalars.items() if name in used}
        results = ", ".join(result for _, result in scalars.values())
        lines = [
            "n, m = a.shape[0], len(x)",
            *(f"{name} = {first}" for name, (first, _) in scalars.items()),
            *(line.format(results=results).rstrip() for line in lines),
            *([f"return {results}"] if results else []),
        ]
        names = [name for name in self.arguments if name in used]
        return module(names, lines), tuple(self.arguments[name] for name in names)


@st.composite
def loop_programs(draw):
    """The source of a module that defines `kernel`, and arguments for it."""
    program, lines = LoopProgram(draw), []
    for _ in range(program.pick((1, 2, 1, 3))):
        for _ in range(ATTEMPTS):
            longer = lines + program.nest()
            try:
                with np.errstate(all="ignore"):
                    run_checked(*program.assemble(longer))
            except Unsuitable:
                continue
            lines = longer
            break
    return program.assemble(lines or ["for i in range(n):", "    a[i] += 1"])
