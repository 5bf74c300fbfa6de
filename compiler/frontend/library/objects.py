"""The standard library's functions that create classes and objects, or inspect them."""

from functools import partial, reduce
from keyword import iskeyword

from compiler.errors import KernelError
from compiler.frontend.library.classes import (
    NAMESPACE_REFERENCE,
    Class,
    Descriptor,
    Field,
    Instance,
    Partial,
    Super,
    create_class,
    get_class,
    get_tuple_attribute,
)
from compiler.frontend.library.dicts import materialize_items, read_mapping
from compiler.frontend.library.iteration import unpack_iterable
from compiler.frontend.library.registry import (
    CONSTANTS,
    FUNCTIONS,
    call_value,
    register_function,
)
from compiler.frontend.tensors.branch_merge import evaluate_conditional
from compiler.frontend.tensors.casts import as_flag, as_truth_value
from compiler.frontend.tensors.materialization import materialize_value
from compiler.frontend.tensors.values import (
    UNBOUND,
    Function,
    Method,
    NamedTuple,
    QualifiedName,
    Unsupported,
    Value,
    describe_value,
)


def _initialize_namespace(namespace: Instance, /, **attributes: Value) -> None:
    for name, value in attributes.items():
        namespace.set_attribute(name, value)


_NAMESPACE_CLASS = Class("SimpleNamespace", reference=NAMESPACE_REFERENCE)
_NAMESPACE_CLASS.members["__init__"] = Function(_initialize_namespace)
CONSTANTS["types.SimpleNamespace"] = _NAMESPACE_CLASS

# The client writes captured objects with these two.
FUNCTIONS["tilewright.restore_instance"] = lambda definition, attributes, /: (
    Instance.from_attributes(definition, read_mapping(attributes))
)
FUNCTIONS["tilewright.mark_unsupported"] = lambda reason, /: Unsupported(str(reason))

FUNCTIONS["builtins.property"] = lambda fget, fset=None, fdel=None, doc=None: Descriptor(
    "property", fget, fset
)
for _name in ("builtins.staticmethod", "builtins.classmethod", "functools.cached_property"):
    FUNCTIONS[_name] = partial(
        lambda kind, function, /: Descriptor(kind, function), _name.partition(".")[2]
    )


@register_function("functools.partial")
def create_partial(function: Value, /, *args: Value, **keywords: Value) -> Partial:
    return Partial(function, materialize_value(args), materialize_items(keywords))


@register_function("functools.reduce")
def _reduce(function: Value, iterable: Value, /, initial: Value = UNBOUND) -> Value:
    items = (
        unpack_iterable(iterable) if initial is UNBOUND else (initial, *unpack_iterable(iterable))
    )
    if not items:
        raise KernelError(
            "`reduce` of an empty sequence needs `initial`", exception_name="TypeError"
        )
    return reduce(lambda total, item: materialize_value(call_value(function, total, item)), items)


@register_function("collections.namedtuple")
def _namedtuple(
    typename: Value,
    field_names: Value,
    *,
    rename: Value = False,
    defaults: Value = None,
    module: Value = None,
) -> Class:
    names = (
        field_names.replace(",", " ").split()
        if isinstance(field_names, str)
        else unpack_iterable(field_names)
    )
    if len(set(names)) < len(names) or not all(
        isinstance(name, str) and name.isidentifier() and not iskeyword(name)
        for name in (typename, *names)
    ):
        raise KernelError("the names of a named tuple and its fields must be distinct identifiers")
    values = materialize_value(unpack_iterable(() if defaults is None else defaults))
    default_values = dict(zip(names[::-1], values[::-1], strict=False))
    definition = create_class(typename, reference=f"{module}.{typename}" if module else "")
    definition.define_tuple_fields(
        {name: Field(default_values.get(name, UNBOUND)) for name in names}
    )
    return definition


@register_function("typing.NamedTuple")
def _typed_namedtuple(typename: Value, fields: Value, /) -> Class:
    return _namedtuple(typename, tuple(read_mapping(fields)))


@register_function("dataclasses.field")
def _field(
    *,
    default: Value = UNBOUND,
    default_factory: Value = None,
    init: Value = True,
    kw_only: Value = None,
    repr: Value = True,
    hash: Value = None,
    compare: Value = True,
    metadata: Value = None,
    doc: Value = None,
) -> Field:
    is_keyword_only = None if kw_only is None else as_flag(kw_only, "`kw_only`")
    return Field(
        materialize_value(default), default_factory, as_flag(init, "`init`"), is_keyword_only
    )


@register_function("dataclasses.replace", "copy.replace")
def _replace(instance: Value, /, **changes: Value) -> Value:
    if not (definition := get_class(instance)) or definition.fields is None:
        raise KernelError(f"`replace` needs a dataclass, not {describe_value(instance)}")
    unchanged = {
        name: _getattr(instance, name)
        for name, field in definition.fields.items()
        if field.is_init and not field.is_init_only and name not in changes
    }
    return definition.call(**unchanged, **changes)


@register_function("builtins.super")
def _super(owner: Value, receiver: Value, /) -> Super:
    if not isinstance(owner, Class):
        raise KernelError(f"`super` needs a class, not {describe_value(owner)}")
    return Super(owner, receiver)


@register_function("builtins.type")
def _type(value: Value, /) -> Value:
    if not (definition := get_class(value)):
        raise KernelError(
            f"`type` of {describe_value(value)} is not supported",
            hint="Use `isinstance`, or `.dtype`.",
        )
    return definition


@register_function("builtins.callable")
def _callable(value: Value, /) -> bool:
    if definition := get_class(value):
        return definition.find_member("__call__") is not UNBOUND
    return isinstance(value, Function | Method | QualifiedName | Partial | Class | type)


def _check_attribute_access(function: str, owner: Value, name: Value) -> None:
    if not (isinstance(owner, Instance | NamedTuple) and isinstance(name, str)):
        raise KernelError(
            f"`{function}` is supported for an instance of a class and a string, "
            f"not {describe_value(owner)} and {describe_value(name)}"
        )


@register_function("builtins.hasattr")
def _hasattr(owner: Value, name: Value, /) -> Value:
    _check_attribute_access("hasattr", owner, name)
    if name.startswith("__"):
        raise KernelError(f"`hasattr` is not supported for `{name}`", hint="Use `isinstance`.")
    if isinstance(owner, Instance):
        return owner.has_attribute(name)
    definition = get_class(owner)
    is_member = bool(definition and definition.find_member(name) is not UNBOUND)
    return (
        is_member
        or name in owner.fields
        or name in ("_fields", "_replace", "_asdict")
        or hasattr((), name)
    )


@register_function("builtins.getattr")
def _getattr(owner: Value, name: Value, default: Value = UNBOUND, /) -> Value:
    _check_attribute_access("getattr", owner, name)
    read_attribute = partial(
        Instance.get_attribute if isinstance(owner, Instance) else get_tuple_attribute, owner, name
    )
    is_present = default is UNBOUND or as_truth_value(_hasattr(owner, name))
    return evaluate_conditional(is_present, read_attribute, lambda: default)


def _assign_attribute(function: str, owner: Value, name: Value, value: Value, /) -> None:
    if not (isinstance(owner, Instance) and isinstance(name, str)):
        raise KernelError(f"`{function}` cannot assign an attribute of {describe_value(owner)}")
    owner.set_attribute(name, value, checks_frozen=function == "setattr")


FUNCTIONS["builtins.setattr"] = partial(_assign_attribute, "setattr")
FUNCTIONS["builtins.object.__setattr__"] = partial(_assign_attribute, "object.__setattr__")
