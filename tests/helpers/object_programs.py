"""Kernel source for the tests of classes and objects."""

CLASSES = """
from collections import namedtuple
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import NamedTuple

Pair = namedtuple("Pair", "low high", defaults=[9.0])

class Vector(NamedTuple):
    x: float
    y: float = 0.5

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

@dataclass
class State:
    values: np.ndarray
    size: int
    time: float = 0.0
    scale: InitVar[float] = 1.0
    extras: dict = field(default_factory=dict, kw_only=True)

    def __post_init__(self, scale):
        self.time *= scale

class Counter:
    STEP = 1
    total = 0.0

    def __init__(self, limit):
        self.__count, self.limit = 0, limit

    @property
    def count(self):
        return self.__count

    @count.setter
    def count(self, value):
        self.__count = value

    @cached_property
    def square(self):
        return self.limit**2

    @classmethod
    def create(cls, limit):
        return cls(limit)

    def add(self, value):
        self.count += self.STEP
        self.total += value
        return self.total

class DoubleCounter(Counter):
    STEP = 2

    def add(self, value):
        return super().add(2 * value)

    def __call__(self, value, *, offset=0):
        return self.add(value) + offset

OPTIONS = {"rate": 0.25, "pair": Pair(1.0)}
"""

STANDARD_LIBRARY_CALLS = """
import collections, copy, dataclasses, enum, functools, typing

class Mode(enum.Enum):
    FAST = enum.auto()
    EXACT = enum.auto()

@dataclass(frozen=True)
class Grid:
    size: int
    spacing: float = dataclasses.field(init=False)
    double = staticmethod(lambda value: 2 * value)

    def __post_init__(self):
        object.__setattr__(self, "spacing", 1 / self.size)

    @functools.cached_property
    def points(self):
        return np.arange(self.size) * self.spacing

def kernel(x):
    grid, state, total = Grid(len(x)), State(x, 2), 0.0
    for value in x:
        total += value * grid.points.sum()
    shallow, deep = copy.copy(state), copy.deepcopy(state)
    shallow.values += 1
    deep.values += 2
    setattr(deep, "time", getattr(deep, "missing", 4.0))
    point = collections.namedtuple("Point", ["x"])(1)
    other_point = typing.NamedTuple("Point", [("y", int)])(2)
    fields = dataclasses.asdict(dataclasses.replace(deep, size=3)) | dict(size=5)
    return (
        (total, state.time, fields["values"], fields["time"], fields["size"]),
        (point.x, other_point.y),
        (dataclasses.astuple(copy.replace(grid, size=4)), type(grid)(8).spacing, grid.double(3)),
        functools.reduce(functools.partial(np.vectorize(max), 0.5), (x, -x), x[0]),
        (Mode.EXACT.value, Mode.FAST is Mode.EXACT, Mode.FAST != Mode.EXACT, hasattr(point, "x")),
    )
"""
