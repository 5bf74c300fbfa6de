"""User-defined classes and their instances: attribute lookup, construction and special methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from inspect import Parameter, Signature

from compiler.errors import KernelError
from compiler.frontend.library.dicts import Dict
from compiler.frontend.library.registry import call_value
from compiler.frontend.tensors.branch_merge import evaluate_conditional
from compiler.frontend.tensors.casts import as_truth_value, from_truth_value
from compiler.frontend.tensors.heap import HeapObject, get_heap, read_bound_value, restore_object
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import materialize_value
from compiler.frontend.tensors.values import (
    PYTHON_SCALAR_TYPES,
    UNBOUND,
    Function,
    MaybeUnbound,
    Method,
    NamedTuple,
    Object,
    Tensor,
    TruthValue,
    Value,
    describe_value,
    get_named_tuple_type,
    get_scalar_type,
    is_scalar,
)

NAMESPACE_REFERENCE = "types.SimpleNamespace"
# By the name of an operator's ufunc: the stem of its special methods.
_OPERATOR_STEMS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "matmul": "matmul", "power": "pow"},
    **{"divide": "truediv", "floor_divide": "floordiv", "remainder": "mod"},
    **{"left_shift": "lshift", "right_shift": "rshift", "invert": "invert", "absolute": "abs"},
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
    **{"positive": "pos", "negative": "neg"},
}
# The stems of a comparison and of its reflection.
_COMPARISON_STEMS = {
    **{"less": ("lt", "gt"), "greater": ("gt", "lt"), "equal": ("eq", "eq")},
    **{"less_equal": ("le", "ge"), "greater_equal": ("ge", "le"), "not_equal": ("ne", "ne")},
}


@dataclass(frozen=True, eq=False)
class Partial(Object):
    """A function with leading arguments and keywords: a `functools.partial` or a bound method."""

    function: Value
    args: tuple[Value, ...]
    keywords: tuple[tuple[str, Value], ...] = ()

    @property
    def parts(self) -> tuple[Value, ...]:
        return self.function, self.args, self.keywords

    def describe(self) -> str:
        return "a function"

    def call(self, /, *args: Value, **keywords: Value) -> Value:
        keywords = dict(self.keywords) | keywords
        return restore_object(call_value(self.function, *self.args, *args, **keywords))


@dataclass(frozen=True, eq=False)
class Descriptor(Object):
    """A `function` under the decorator `kind`, such as `property`."""

    kind: str
    function: Value
    setter: Value = None

    def get_attribute(self, name: str) -> Value:
        if (self.kind, name) == ("property", "setter"):
            return Function(lambda setter, /: Descriptor(self.kind, self.function, setter))
        if (self.kind, name) == ("property", "deleter"):
            return Function(lambda _, /: self)
        return super().get_attribute(name)


@dataclass(frozen=True, eq=False)
class Field(Object):
    """A field of a dataclass or a named tuple. An init-only one goes to `__post_init__`."""

    default: Value = UNBOUND
    default_factory: Value = None
    is_init: bool = True
    is_keyword_only: bool | None = None
    is_init_only: bool = False


class Class(Object):
    """A class. `reference` names it for the caller of the kernel.

    `fields` are those of a dataclass or a named tuple, which has a `tuple_type` too.
    """

    def __init__(self, name: str, bases: Sequence[Class] = (), reference: str = "") -> None:
        self.name, self.reference = name, reference or name
        self.members: dict[str, Value] = {}
        self._ancestors: list[Class] = _linearize_bases(name, bases)
        self.fields: dict[str, Field] | None = None
        self.is_frozen = False
        self.tuple_type: type[NamedTuple] | None = None
        for base in reversed(self._ancestors):
            if base.fields is not None:
                self.fields = (self.fields or {}) | base.fields
        if any(base.tuple_type for base in bases):
            self.define_tuple_fields(self.fields or {})

    @property
    def mro(self) -> list[Class]:
        return [self, *self._ancestors]

    def define_tuple_fields(self, fields: dict[str, Field]) -> None:
        self.fields = fields
        self.tuple_type = get_named_tuple_type(self.reference, tuple(fields))

    def define_initializer(self, fields: dict[str, Field]) -> None:
        """Add the `__init__` of a dataclass with `fields`."""
        self.members["__init__"] = Function(partial(_initialize_fields, self, fields))

    def describe(self) -> str:
        return f"the class `{self.name}`"

    def find_member(self, name: str, after: Class | None = None) -> Value:
        """Return the first member `name` in the method resolution order, or UNBOUND."""
        classes = self.mro[self.mro.index(after) + 1 :] if after else self.mro
        return next((owner.members[name] for owner in classes if name in owner.members), UNBOUND)

    def bind_member(self, name: str, receiver: Value, after: Class | None = None) -> Value:
        """Return the member `name` as an attribute of `receiver`, which may be this class."""
        member = self.find_member(name, after)
        if isinstance(member, Descriptor):
            if member.kind in ("staticmethod", "classmethod"):
                is_static = member.kind == "staticmethod"
                return member.function if is_static else Partial(member.function, (self,))
            return member if receiver is self else call_value(member.function, receiver)
        if isinstance(member, Function) and receiver is not self:
            return Partial(member, (receiver,))
        message = f"{describe_value(receiver)} has no attribute `{name}`"
        return read_bound_value(member, f"`{name}`", "AttributeError", message)

    def call_method(self, name: str, receiver: Value, /, *args: Value, **keywords: Value) -> Value:
        if self.find_member(name) is UNBOUND:
            raise KernelError(f"{describe_value(receiver)} has no method `{name}`")
        return restore_object(call_value(self.bind_member(name, receiver), *args, **keywords))

    def get_attribute(self, name: str) -> Value:
        if name == "__name__":
            return self.name
        if self.tuple_type and name == "_fields":
            return self.tuple_type.fields
        return self.bind_member(name, self)

    def set_attribute(self, name: str, value: Value) -> None:
        raise KernelError(
            f"cannot assign to `.{name}` of {self.describe()}",
            hint="Make it an attribute of an instance.",
        )

    def call(self, /, *args: Value, **keywords: Value) -> Value:
        if self.tuple_type:
            values = _bind_fields(self.name, self.fields or {}, args, keywords)
            return self.tuple_type(values[name] for name in self.tuple_type.fields)
        instance = Instance(self)
        if args or keywords or self.find_member("__init__") is not UNBOUND:
            self.call_method("__init__", instance, *args, **keywords)
        return instance

    def apply_operator(self, name: str, operands: tuple[Value, ...], index: int) -> Value:
        """Apply the special method of the instance `operands[index]`, if it has one."""
        receiver, others = operands[index], operands[:index] + operands[index + 1 :]
        if receiver is self:
            is_comparison = name in ("equal", "not_equal")
            return (others[0] is self) == (name == "equal") if is_comparison else NotImplemented
        if name in _COMPARISON_STEMS:
            stem = _COMPARISON_STEMS[name][index]
        else:
            prefix = "r" if index else "i" * name.startswith("inplace_")
            if index and name.startswith("inplace_"):
                return NotImplemented
            stem = prefix + _OPERATOR_STEMS[name.removeprefix("inplace_")]
        if self.find_member(f"__{stem}__") is UNBOUND:
            return NotImplemented
        if index and (isinstance(others[0], Tensor) or is_scalar(others[0])):
            others = (self._convert_left_operand(others[0], receiver),)
        return self.call_method(f"__{stem}__", receiver, *others)

    def _convert_left_operand(self, operand: Value, receiver: Value) -> Value:
        """Return the number that reaches a reflected method. NumPy's own operator runs first."""
        if is_scalar(operand) and get_scalar_type(operand) in PYTHON_SCALAR_TYPES:
            return operand
        is_sequence = self.tuple_type or self.find_member("__getitem__") is not UNBOUND
        if is_sequence or not is_scalar(operand):
            raise KernelError(
                f"NumPy would convert {describe_value(receiver)} to an array here",
                hint="Make it the left operand, or call its method by name.",
            )
        return call_value(Method("item", operand))


def create_class(name: str, bases: Sequence[Class] = (), reference: str = "") -> Class:
    """Return a new class, whose reference is unique in this interpretation."""
    classes, reference = get_heap().classes, reference or name
    if reference in classes or reference == NAMESPACE_REFERENCE:
        reference += f"#copy{len(classes)}"
    classes[reference] = definition = Class(name, bases, reference)
    return definition


def _linearize_bases(name: str, bases: Sequence[Class]) -> list[Class]:
    """Return the ancestors in Python's method resolution order, by C3 linearisation."""
    chains, ancestors = [*(base.mro for base in bases), list(bases)], []
    while chains := [chain for chain in chains if chain]:
        heads = (chain[0] for chain in chains if all(chain[0] not in other[1:] for other in chains))
        if not (head := next(heads, None)):
            raise KernelError(f"the bases of `{name}` have no consistent order")
        ancestors.append(head)
        chains = [[base for base in chain if base is not head] for chain in chains]
    return ancestors


def _bind_fields(
    name: str, fields: dict[str, Field], args: tuple[Value, ...], keywords: dict[str, Value]
) -> dict[str, Value]:
    """Return the value of each field that has one, for a call of the class `name`."""
    parameters = [
        Parameter(
            key,
            Parameter.KEYWORD_ONLY if field.is_keyword_only else Parameter.POSITIONAL_OR_KEYWORD,
        )
        for key, field in fields.items()
        if field.is_init
    ]
    signature = Signature(sorted(parameters, key=lambda parameter: parameter.kind))
    try:
        values = dict(signature.bind_partial(*args, **keywords).arguments)
    except TypeError as error:
        raise KernelError(f"the arguments do not match the fields of `{name}`: {error}") from error
    values = dict(zip(values, materialize_value(tuple(values.values())), strict=True))
    for key, field in fields.items():
        if key in values:
            continue
        if field.default_factory is not None:
            with get_builder().containers.enter_path(key):
                values[key] = call_value(field.default_factory)
        elif field.default is not UNBOUND:
            values[key] = field.default
        elif field.is_init:
            raise KernelError(f"this call of `{name}` has no value for the field `{key}`")
    return {key: values[key] for key in fields if key in values}


def _initialize_fields(
    owner: Class, fields: dict[str, Field], instance: Value, /, *args: Value, **keywords: Value
) -> None:
    if not isinstance(instance, Instance):
        raise KernelError(f"`{owner.name}.__init__` cannot take {describe_value(instance)}")
    values = _bind_fields(owner.name, fields, args, keywords)
    for key, value in values.items():
        if not fields[key].is_init_only:
            (instance.write_field if owner.is_frozen else instance.set_attribute)(key, value)
    if owner.find_member("__post_init__") is not UNBOUND:
        init_only = (value for key, value in values.items() if fields[key].is_init_only)
        instance.definition.call_method("__post_init__", instance, *init_only)


class Instance(HeapObject):
    """An instance of the class `definition`."""

    def __init__(self, definition: Class, fields: dict[str, Value] | None = None) -> None:
        super().__init__(fields)
        self.definition = definition

    @staticmethod
    def from_attributes(definition: Value, attributes: dict[str, Value]) -> Value:
        """Return an instance or a named tuple with `attributes`. No `__init__` runs."""
        if not isinstance(definition, Class):
            raise KernelError(f"{describe_value(definition)} is not a class")
        if definition.tuple_type:
            return definition.call(**attributes)
        instance = Instance(definition)
        for name, value in attributes.items():
            instance.write_field(name, value)
        return instance

    @classmethod
    def from_snapshot(cls, key: Value, fields: dict[str, Value]) -> Instance:
        if not isinstance(definition := get_heap().classes.get(key), Class):
            raise KernelError(
                f"this `{key.partition('#')[0]}` is read before the code that creates it",
                hint="Store a tuple or a dict in the list instead.",
            )
        return cls(definition, fields)

    def split_fields(self, fields: dict[str, Value]) -> tuple[Value, dict[str, Value]]:
        get_heap().classes.setdefault(self.definition.reference, self.definition)
        return self.definition.reference, dict(sorted(fields.items()))

    def describe(self) -> str:
        return f"an instance of `{self.definition.name}`"

    def has_attribute(self, name: str) -> Value:
        value = self.read_field(name)
        is_member = self.definition.find_member(name) is not UNBOUND
        return is_member or not isinstance(value, MaybeUnbound) or value.is_bound

    def get_attribute(self, name: str) -> Value:
        if name == "__class__":
            return self.definition
        member, value = self.definition.find_member(name), self.read_field(name)
        kind = member.kind if isinstance(member, Descriptor) else None
        read_member = partial(self.definition.bind_member, name, self)
        if kind == "property":
            return read_member()
        if kind == "cached_property" and isinstance(value, MaybeUnbound):
            if self.is_global:
                raise KernelError(
                    f"the cached property `{name}` of a global object has no value yet",
                    hint="Read it once before the call.",
                )
            get_heap().variables.interpret_branches(
                as_truth_value(value.is_bound),
                lambda: None,
                lambda: self.write_field(name, read_member()),
                [],
            )
            value = self.read_field(name)
        message = f"{self.describe()} has no attribute `{name}`"
        read_value = partial(read_bound_value, value, f"`.{name}`", "AttributeError", message)
        if member is UNBOUND or kind == "cached_property" or not isinstance(value, MaybeUnbound):
            return read_value()
        return evaluate_conditional(as_truth_value(value.is_bound), read_value, read_member)

    def set_attribute(self, name: str, value: Value, checks_frozen: bool = True) -> None:
        member = self.definition.find_member(name)
        is_property = isinstance(member, Descriptor) and member.kind == "property"
        is_frozen = self.definition.is_frozen or any(
            base.is_frozen and name in (base.fields or ()) for base in self.definition.mro
        )
        if (checks_frozen and is_frozen) or (is_property and member.setter is None):
            message = f"`{name}` of {self.describe()} is read-only"
            get_builder().emit_raise("AttributeError", message)
        if is_property:
            call_value(member.setter, self, value)
        else:
            self.write_field(name, value)

    def get_item(self, key: Value) -> Value:
        return self.definition.call_method("__getitem__", self, key)

    def set_item(self, key: Value, value: Value) -> None:
        self.definition.call_method("__setitem__", self, key, value)

    def get_length(self) -> Value:
        return self.definition.call_method("__len__", self)

    def contains(self, item: Value) -> Value:
        result = self.definition.call_method("__contains__", self, item)
        return from_truth_value(as_truth_value(result))

    def get_truth_value(self) -> TruthValue:
        for name in ("__bool__", "__len__"):
            if self.definition.find_member(name) is not UNBOUND:
                return as_truth_value(self.definition.call_method(name, self))
        return True

    def call(self, /, *args: Value, **keywords: Value) -> Value:
        return self.definition.call_method("__call__", self, *args, **keywords)

    def apply_operator(self, name: str, operands: tuple[Value, ...], index: int) -> Value:
        return self.definition.apply_operator(name, operands, index)


@dataclass(frozen=True, eq=False)
class Super(Object):
    """The result of `super(owner, receiver)`."""

    owner: Class
    receiver: Value

    def get_attribute(self, name: str) -> Value:
        definition = self.receiver if isinstance(self.receiver, Class) else get_class(self.receiver)
        if not definition or self.owner not in definition.mro:
            raise KernelError(f"`super` needs an instance of `{self.owner.name}`")
        if name == "__init__" and definition.find_member(name, self.owner) is UNBOUND:
            return Function(lambda *args, **keywords: None)
        return definition.bind_member(name, self.receiver, self.owner)


def get_class(value: Value) -> Class | None:
    """Return the user-defined class of `value`, if it has one."""
    if isinstance(value, Instance):
        return value.definition
    definition = get_heap().classes.get(value.reference) if isinstance(value, NamedTuple) else None
    return definition if isinstance(definition, Class) else None


def get_tuple_attribute(value: NamedTuple, name: str) -> Value:
    fields, definition = dict(zip(value.fields, value, strict=True)), get_class(value)

    def replace_fields(**changes: Value) -> NamedTuple:
        if unknown_names := changes.keys() - fields.keys():
            raise KernelError(f"{value.description} has no field `{min(unknown_names)}`")
        return type(value)((fields | changes).values())

    if definition and definition.find_member(name) is not UNBOUND:
        return definition.bind_member(name, materialize_value(value))
    attributes = {
        "_fields": value.fields,
        "_replace": Function(replace_fields),
        "_asdict": Function(lambda: Dict.from_items(fields)),
        "__class__": definition or UNBOUND,
    }
    message = f"{value.description} has no attribute `{name}`"
    return read_bound_value(
        (attributes | fields).get(name, UNBOUND), f"`.{name}`", "AttributeError", message
    )
