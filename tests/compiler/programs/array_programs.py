"""A Hypothesis strategy for programs of whole-array statements.

Each statement is run as it is drawn, and drawn again if it raises or its answer is in doubt.
Every float that a later operation reads is a small multiple of 1/4, so sums in any order and
fused multiply-adds are exact, and comparing or flooring them is well defined. Operations that
round appear only as the last step of a returned value.
"""

import math
import re
import warnings

import numpy as np
from hypothesis import strategies as st

REALS = ("float64", "float32")
SIGNED = ("int64", "int32", "int16", "int8")
UNSIGNED = ("uint64", "uint32", "uint16", "uint8")
DTYPES = (*REALS, *SIGNED, *UNSIGNED, "bool", "complex128", "complex64")
EXTENTS = (3, 2, 5, 7, 1, 3, 5, 2, 7, 1, 11, 19, 37, 0)
LARGEST_SIZE = 4000
LARGEST_FLOAT = 256
ATTEMPTS = 5

# Each operation, and the kinds of dtype that its operands may have.
UNARY = {
    "(-{})": "iufc",
    "np.abs({})": "biuf",
    "(~{})": "biu",
    "np.square({})": "iufc",
    "({} ** 2)": "iufc",
    "np.sign({})": "iuf",
    "np.floor({})": "f",
    "np.ceil({})": "f",
    "np.rint({})": "f",
    "np.logical_not({})": "biuf",
    "np.clip({}, 1, 3)": "iuf",
    "({} << 2)": "iu",
    "({} >> 1)": "iu",
    "({} / 2)": "biufc",
    "np.conj({})": "c",
    "{}.real": "c",
    "{}.imag": "c",
    "{}.copy()": "biufc",
}
BINARY = {
    "({} + {})": "biufc",
    "({} - {})": "iufc",
    "({} * {})": "biufc",
    "({} // {})": "iuf",
    "({} % {})": "iuf",
    "({} & {})": "biu",
    "({} | {})": "biu",
    "({} ^ {})": "biu",
    "np.maximum({}, {})": "biuf",
    "np.minimum({}, {})": "biuf",
    "({} < {})": "biuf",
    "({} == {})": "biufc",
    "np.logical_and({}, {})": "biuf",
}
REDUCTIONS = {
    "sum": "biufc",
    "max": "biuf",
    "min": "biuf",
    "prod": "biu",
    "argmax": "biuf",
    "argmin": "biuf",
    "any": "biuf",
    "all": "biuf",
}
ROUNDING = {
    "({} / 3)": "biufc",
    "np.sqrt(np.abs({}))": "iufc",
    "np.exp({} / 64)": "iufc",
    "np.log1p(np.abs({}))": "fc",
    "np.sin({})": "iuf",
    "np.tanh({})": "iuf",
    "np.linalg.norm({})": "iufc",
    "np.mean({})": "biufc",
    "{}.mean(axis=0)": "biufc",
    "np.var({}, axis=-1, keepdims=True)": "iufc",
    "{}.std()": "iuf",
}
IN_PLACE = {"+=": "biufc", "-=": "iufc", "*=": "biufc", "//=": "iu", "^=": "biu", "|=": "biu"}


class Unsuitable(Exception):
    """What was drawn has no single right answer."""


# What NumPy raises for an operation that its operands do not allow.
REJECTION_ERRORS = (Unsuitable, TypeError, ValueError, IndexError, OverflowError, Warning)


def require(condition):
    if not condition:
        raise Unsuitable


def require_exact(value):
    value = np.asarray(value)
    require(value.dtype.name in DTYPES and value.size <= LARGEST_SIZE)
    if value.dtype.kind in "fc":
        require((np.abs(value) <= LARGEST_FLOAT).all() and (np.rint(value * 4) == value * 4).all())


def require_exact_product(left, right):
    """No partial sum of the product rounds, even in float32."""
    if np.result_type(left, right).kind in "fc":
        require(np.all(np.abs(left.astype(complex)) @ np.abs(right.astype(complex)) < 2**19))


def require_castable(value, dtype):
    value, dtype = np.asarray(value), np.dtype(dtype)
    require(value.dtype.kind != "c" or dtype.kind == "c")
    if value.dtype.kind == "f" and dtype.kind in "iu":
        require(((np.iinfo(dtype).min <= value) & (value <= np.iinfo(dtype).max)).all())


class Drawer:
    """Choices that Hypothesis shrinks towards the first option."""

    def __init__(self, draw):
        # Hypothesis copies one `draw` over another to vary an example, which with hundreds of
        # small draws mostly repeats the program. It leaves the choices of `randoms` alone.
        self.random = draw(st.randoms(use_true_random=False))
        self.rng = np.random.default_rng(self.between(0, 2**16))

    def between(self, low, high):
        return self.random.randint(low, high)

    def pick(self, options):
        options = list(options)
        require(options)
        return options[self.between(0, len(options) - 1)]

    def one_in(self, count):
        return self.between(1, count) == count


class ArrayProgram(Drawer):
    """Methods that take a shape give the text of an expression of exactly that shape."""

    def __init__(self, draw):
        super().__init__(draw)
        self.dtypes = [self.pick(DTYPES), self.pick(DTYPES), self.pick(REALS + SIGNED[:2])]
        self.arguments = {}
        self.statements = []
        self.values = {}

    def replay(self, *more):
        self.values = {name: value.copy() for name, value in self.arguments.items()}
        exec("\n".join([*self.statements, *more]), {"np": np}, self.values)

    def value(self, text):
        return eval(text, {"np": np}, self.values)

    def kind(self, text):
        return np.asarray(self.value(text)).dtype.kind

    def operation(self, table, *operands):
        kinds = {self.kind(operand) for operand in operands}
        return self.pick(name for name, allowed in table.items() if kinds <= set(allowed))

    def shape(self, lowest_rank=0):
        rank = max(lowest_rank, self.pick((1, 2, 2, 3, 1, 2, 0)))
        return tuple(self.pick(EXTENTS[: 10 if axis < rank - 1 else None]) for axis in range(rank))

    def declare(self, prefix, value):
        name = f"{prefix}{len(self.arguments)}"
        self.arguments[name], self.values[name] = value, value.copy()
        return name

    def argument(self, shape):
        require(math.prod(shape) <= LARGEST_SIZE)
        dtype = np.dtype(self.pick(self.dtypes))
        low, high = {"b": (0, 2), "u": (0, 7)}.get(dtype.kind, (-4, 5))
        data = self.rng.integers(low, high, shape)
        if dtype.kind == "c":
            data = data + 1j * self.rng.integers(low, high, shape)
        if dtype.kind == "f" and self.one_in(2):
            data = data / 2
        if dtype.kind in "iu" and self.one_in(6):
            data = self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        return self.declare("a", np.asarray(data).astype(dtype)[()])

    def indices(self, count, extent):
        """An argument that is never written, so that it stays in range."""
        require(extent > 0)
        data = self.rng.integers(-extent, extent, count).astype(self.pick(SIGNED[:2]))
        return self.declare("index", data)

    def variables(self):
        return [name for name in reversed(self.values) if not name.startswith("index")]

    def slice(self, length, extent):
        """Select `length` of `extent` elements."""
        if length == 0:
            return self.pick((":0", f"{extent}:", "2:1"))
        step = self.pick(s for s in (1, 1, -1, 2, -2, 3) if (length - 1) * abs(s) < extent)
        reach = (length - 1) * abs(step)
        low = self.between(0, extent - 1 - reach)
        first, stop = (low, low + reach + 1) if step > 0 else (low + reach, low - 1)
        origin = self.pick((0, extent))
        start = "" if first == (0 if step > 0 else extent - 1) else first - origin
        end = stop - origin if 0 <= stop < extent else ""
        return f"{start}:{end}" + (f":{step}" if step != 1 else "")

    def view(self, name, shape):
        """A view of a variable that has the shape, or None if the variable is too small."""
        extents, remaining, parts = np.shape(self.values[name]), list(shape), []
        for axis, extent in enumerate(extents):
            if remaining and remaining[0] <= extent and len(remaining) <= len(extents) - axis:
                parts.append(self.slice(remaining.pop(0), extent))
            elif extent > 0 and len(remaining) < len(extents) - axis:
                parts.append(str(self.between(-extent, extent - 1)))
            else:
                return None
        if remaining:
            return None
        return name if set(parts) <= {":"} else f"{name}[{', '.join(parts)}]"

    def leaf(self, shape):
        if not self.one_in(4):
            names = self.variables()
            skipped = self.between(0, 2)
            for name in names[skipped:] + names[:skipped]:
                if text := self.view(name, shape):
                    return text
        margin = self.pick((0, 0, 2, 4))
        return self.view(self.argument(tuple(extent + margin for extent in shape)), shape)

    def expression(self, shape, depth):
        forms = [self.unary, self.binary, self.binary, self.binary, self.cast, self.where]
        if len(shape) < 3:
            forms += [self.reduction, self.reduction]
        forms += [self.product]
        if shape:
            forms += [self.reshape, self.gather, self.along_an_axis]
        if len(shape) > 1:
            forms += [self.transpose]
        for _ in range(2 if depth else 0):
            try:
                text = self.pick(forms)(shape, self.between(0, depth - 1))
                require_exact(self.value(text))
            except REJECTION_ERRORS:
                continue
            assert np.shape(self.value(text)) == shape, text
            return text
        return self.leaf(shape)

    def broadcast(self, shape, depth):
        """An expression or a literal that broadcasts to the shape."""
        style = self.pick(("same", "same", "literal", "suffix", "ones"))
        if style == "literal":
            return self.pick(("2", "1", "3", "0", "(-1)", "0.5", "2.0", "True"))
        if style == "suffix":
            return self.expression(shape[self.between(0, len(shape)) :], depth)
        if style == "ones" and len(shape) > 1:
            axis = self.between(0, len(shape) - 1)
            if self.one_in(2):
                return self.expression((*shape[:axis], 1, *shape[axis + 1 :]), depth)
            return f"{self.expression(shape[:axis] + shape[axis + 1 :], depth)}[{':, ' * axis}None]"
        return self.expression(shape, depth)

    def unary(self, shape, depth):
        operand = self.expression(shape, depth)
        return self.operation(UNARY, operand).format(operand)

    def binary(self, shape, depth):
        operands = [self.expression(shape, depth), self.broadcast(shape, depth)]
        if self.one_in(2):
            operands.reverse()
        return self.operation(BINARY, *operands).format(*operands)

    def cast(self, shape, depth):
        operand, dtype = self.expression(shape, depth), self.pick(DTYPES)
        require_castable(self.value(operand), dtype)
        return f"{operand}.astype(np.{dtype})"

    def mask(self, shape, depth):
        operand = self.expression(shape, depth)
        if self.kind(operand) == "b":
            return operand
        comparison = "!=" if self.kind(operand) == "c" else self.pick((">", "<=", "!="))
        return f"({operand} {comparison} {self.between(0, 2)})"

    def where(self, shape, depth):
        mask, yes, no = self.mask(shape, 0), self.broadcast(shape, depth), self.broadcast(shape, 0)
        # `where` wraps a negative literal round in some NumPy releases and raises in others.
        require("(-1)" not in (yes, no) or "u" not in (self.kind(yes), self.kind(no)))
        return f"np.where({mask}, {yes}, {no})"

    def reduction(self, shape, depth):
        if not shape and self.one_in(2):
            source, options = self.shape(1), []
        elif 1 in shape:
            axis = shape.index(1)
            source = (*shape[:axis], self.pick(EXTENTS), *shape[axis + 1 :])
            options = [f"axis={axis}", "keepdims=True"]
        elif len(shape) == 1 and self.one_in(4):
            source, options = (self.pick(EXTENTS), *shape, 3), ["axis=(0, 2)"]
        else:
            axis = self.between(0, len(shape))
            source = (*shape[:axis], self.pick(EXTENTS), *shape[axis:])
            options = [f"axis={axis - self.pick((0, len(source)))}"]
        operand = self.expression(source, depth)
        name = self.operation(REDUCTIONS, operand)
        if self.one_in(2):
            return f"np.{name}({', '.join([operand, *options])})"
        return f"{operand}.{name}({', '.join(options)})"

    def product(self, shape, depth):
        inner = self.pick(EXTENTS)
        if len(shape) > 1:
            shapes = (*shape[:-1], inner), (*self.pick((shape[:-2], ())), inner, shape[-1])
        else:
            shapes = self.pick((((*shape, inner), (inner,)), ((inner,), (inner, *shape))))
        left, right = self.expression(shapes[0], depth), self.expression(shapes[1], 0)
        require_exact_product(self.value(left), self.value(right))
        if len(shape) < 3 and self.one_in(3):
            return f"np.dot({left}, {right})"
        return f"({left} @ {right})"

    def reshape(self, shape, depth):
        source = self.pick(
            ((math.prod(shape),), shape[::-1], (1, *shape[:1], math.prod(shape[1:])))
        )
        target = (-1, *shape[1:]) if self.one_in(2) else shape
        return f"{self.expression(source, depth)}.reshape({', '.join(map(str, target))})"

    def transpose(self, shape, depth):
        if len(shape) == 2 or self.one_in(3):
            return f"{self.expression(shape[::-1], depth)}.T"
        order = self.pick(((1, 0, 2), (0, 2, 1), (1, 2, 0), (2, 0, 1)))
        source = tuple(shape[order.index(axis)] for axis in range(3))
        return f"{self.expression(source, depth)}.transpose{order}"

    def gather(self, shape, depth):
        axis, extent = self.between(0, len(shape) - 1), self.pick(EXTENTS)
        operand = self.expression((*shape[:axis], extent, *shape[axis + 1 :]), depth)
        return f"{operand}[{':, ' * axis}{self.indices(shape[axis], extent)}]"

    def along_an_axis(self, shape, depth):
        axis = self.between(0, len(shape) - 1)
        call = self.pick(("np.cumsum({}", "np.flip({}", "np.roll({}, 2", "np.roll({}, -1", None))
        if call:
            return f"{call.format(self.expression(shape, depth))}, axis={axis})"
        cut = self.between(0, shape[axis])
        first, second = (
            self.expression((*shape[:axis], extent, *shape[axis + 1 :]), depth)
            for extent in (cut, shape[axis] - cut)
        )
        return f"np.concatenate([{first}, {second}], axis={axis})"

    def array(self):
        """A variable that can be written, and its shape."""
        names = [name for name in self.variables() if np.ndim(self.values[name])]
        name = self.pick(names) if names and not self.one_in(4) else self.argument(self.shape(1))
        return name, self.values[name].shape

    def part(self, shape):
        shape = shape[self.pick((0, 0, 1)) :]
        return tuple(self.pick((extent, max(extent - 1, 0), (extent + 1) // 2)) for extent in shape)

    def store(self, name, target, source):
        if self.one_in(2):
            return f"{target} {self.operation(IN_PLACE, name, source)} {source}"
        require_castable(self.value(source), self.values[name].dtype)
        return f"{target}[...] = {source}" if target == name else f"{target} = {source}"

    def overlaps(self, name, text):
        return np.may_share_memory(self.values[name], self.value(text))

    def definition(self):
        return f"t{len(self.statements)} = {self.expression(self.shape(), self.pick((2, 1, 3)))}"

    def alias(self):
        name, shape = self.array()
        view = self.view(name, self.part(shape))
        require(view)
        return f"t{len(self.statements)} = {view}{self.pick(('', '.T'))}"

    def slice_assignment(self):
        name, shape = self.array()
        shape = self.part(shape)
        target = self.view(name, shape)
        source = self.view(name, shape) if self.one_in(3) else self.broadcast(shape, 2)
        require(target and source)
        # NumPy copies between overlapping vectors in place, in an order that it does not specify.
        if len(shape) == 1 and self.overlaps(name, source):
            require(self.value(target).strides == self.value(source).strides)
        return self.store(name, target, source)

    def masked_assignment(self):
        name, shape = self.array()
        rank = self.pick((len(shape), len(shape), 1))
        mask = self.mask(shape[:rank], self.between(0, 1))
        if self.one_in(3):
            source = f"{self.expression(shape, 1)}[{mask}]"
        else:
            source = self.broadcast(shape[rank:], 0)
        require(not self.overlaps(name, mask) and not self.overlaps(name, source))
        return self.store(name, f"{name}[{mask}]", source)

    def fancy_assignment(self):
        name, shape = self.array()
        axis, count = self.between(0, len(shape) - 1), self.pick(EXTENTS)
        target = f"{name}[{':, ' * axis}{self.indices(count, shape[axis])}]"
        source = self.broadcast((*shape[:axis], count, *shape[axis + 1 :]), 1)
        require(not self.overlaps(name, source))
        return self.store(name, target, source)

    def add_statement(self):
        forms = [self.definition] * 3 + [self.slice_assignment] * 2
        forms += [self.alias, self.masked_assignment, self.fancy_assignment]
        for _ in range(ATTEMPTS):
            try:
                statement = self.pick(forms)()
                self.replay(statement)
                for value in self.values.values():
                    require_exact(value)
            except REJECTION_ERRORS:
                self.replay()
            else:
                self.statements.append(statement)
                return
        self.statements.append(f"t{len(self.statements)} = +{self.declare('a', np.arange(3.0))}")
        self.replay()

    def result(self, name):
        """The variable, or a function of it that rounds."""
        if self.one_in(3):
            try:
                require_exact(np.asarray(self.values[name]).astype(complex))
                text = self.operation(ROUNDING, name).format(name)
                value = self.value(text)
                require(value.dtype.name in DTYPES and np.isfinite(value).all())
            except REJECTION_ERRORS:
                return name
            return text
        return name

    def finish(self):
        results = [self.result(name) for name in self.values if name.startswith("t")]
        lines = self.statements + ([f"return {', '.join(results)}"] if results else [])
        used = set(re.findall(r"\w+", " ".join(lines)))
        names = [name for name in self.arguments if name in used]
        return module(names, lines), tuple(self.arguments[name] for name in names)


def module(parameters, lines):
    body = "".join(f"    {line}\n" for line in lines)
    return f"import numpy as np\n\n\ndef kernel({', '.join(parameters)}):\n{body}"


@st.composite
def array_programs(draw):
    """The source of a module that defines `kernel`, and arguments for it."""
    program = ArrayProgram(draw)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
        for _ in range(program.between(1, 6)):
            program.add_statement()
        return program.finish()
