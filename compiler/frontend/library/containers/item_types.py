"""The type of the items of a stored list, which is the narrowest that holds all of them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

from compiler.frontend.tensors.branch_merge import AbstractScalarType
from compiler.frontend.tensors.container_identity import Container, get_container_site
from compiler.frontend.tensors.container_sites import Site
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.shapes import unify_shapes
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    PYTHON_SCALAR_TYPES,
    Limits,
    List,
    MaybeNone,
    Shape,
    Value,
    describe_value,
    format_shape,
    get_dtype,
    is_array,
    is_scalar,
    promote_types,
)
from compiler.ir.affine import Affine


class ItemTypeMismatch(Exception):
    """No type holds the items. The argument says why."""


@dataclass(frozen=True)
class ScalarItem:
    """A scalar. `python_type` is the widest Python type among the items, if any has one.

    `limits` is the range of the Python integers. It only decides whether a NumPy type holds them.
    """

    scalar: AbstractScalarType
    may_be_python: bool
    python_type: type | None
    limits: Limits = field(compare=False)


@dataclass(frozen=True)
class ArrayItem:
    """An array. If `is_ragged`, its first axis varies, and `shape` has only the others."""

    scalar_type: type
    shape: Shape
    is_ragged: bool


@dataclass(frozen=True)
class TupleItem:
    """A tuple, or a list that is stored by value since it is never changed, with its `sites`."""

    tuple_type: type[tuple[Value, ...]]
    items: tuple[ItemType, ...]
    sites: frozenset[Site] = field(default=frozenset(), compare=False)


@dataclass(frozen=True)
class ReferenceItem:
    """The handle of a container of the pooled `site`."""

    container_type: type[Container]
    kind: Hashable
    site: Site


@dataclass(frozen=True)
class OptionalItem:
    """None or a value of the type `inner`. Without `inner`, it is always None."""

    inner: ItemType | None


type ItemType = ScalarItem | ArrayItem | TupleItem | ReferenceItem | OptionalItem


def get_item_type(value: Value) -> ItemType:
    if is_scalar(value):
        scalar = AbstractScalarType.from_value(value)
        is_python = scalar.scalar_type in PYTHON_SCALAR_TYPES and not scalar.numpy_type
        return _create_scalar_item(scalar, scalar.scalar_type if is_python else None)
    if is_array(value):
        are_invariant = [Affine.from_value(size).is_invariant for size in value.shape]
        if not all(are_invariant[1:]):
            raise ItemTypeMismatch("the shape of an item varies on an axis other than the first")
        is_ragged = not all(are_invariant)
        return ArrayItem(value.scalar_type, value.shape[is_ragged:], is_ragged)
    if value is None or isinstance(value, MaybeNone):
        return OptionalItem(None if value is None else get_item_type(value.value))
    if isinstance(value, Container):
        get_builder().containers.table.require_common_pool(value.site, value.site)
        return ReferenceItem(type(value), value.kind, value.site)
    if isinstance(value, tuple):
        sites = frozenset(filter(None, [get_container_site(value)]))
        if isinstance(value, List) and value.identity and not sites:
            get_builder().containers.frozen |= {value.identity}
        for site in sites:
            if site.usage:
                get_builder().containers.table.require_common_pool(site, site)
            site.is_copied = True
        return TupleItem(type(value), tuple(map(get_item_type, value)), sites)
    raise ItemTypeMismatch(f"an item is {describe_value(value)}")


def _create_scalar_item(scalar: AbstractScalarType, python_type: type | None) -> ScalarItem:
    unlimited = replace(scalar, limits=INT64_RANGE)
    return ScalarItem(unlimited, scalar.may_be_python, python_type, scalar.limits)


def join_item_types(first: ItemType | None, second: ItemType | None) -> ItemType | None:
    """Return the type that holds both. None stands for no item."""
    if first is None or second is None:
        return first or second
    if isinstance(first, OptionalItem) or isinstance(second, OptionalItem):
        sides = (side.inner if isinstance(side, OptionalItem) else side for side in (first, second))
        return OptionalItem(join_item_types(*sides))
    match first, second:
        case ScalarItem(), ScalarItem():
            left, right = (replace(side.scalar, limits=side.limits) for side in (first, second))
            python_types = [side.python_type for side in (first, second) if side.python_type]
            return _create_scalar_item(
                left.join(right), promote_types(*python_types) if python_types else None
            )
        case ArrayItem(), ArrayItem() if joined := _join_arrays(first, second):
            return joined
        case TupleItem(), TupleItem() if (first.tuple_type, len(first.items)) == (
            second.tuple_type,
            len(second.items),
        ):
            items = filter(None, map(join_item_types, first.items, second.items, strict=True))
            return TupleItem(first.tuple_type, tuple(items), first.sites | second.sites)
    sites, other_sites = _get_sites(first), _get_sites(second)
    if sites and other_sites and _get_kind(first) == _get_kind(second):
        for site in (*sites, *other_sites):
            get_builder().containers.table.require_common_pool(sites[0], site)
        return first
    raise ItemTypeMismatch(f"it holds both {_describe_type(first)} and {_describe_type(second)}")


def _join_arrays(first: ArrayItem, second: ArrayItem) -> ArrayItem | None:
    ranks = {len(side.shape) + side.is_ragged for side in (first, second)}
    if first.scalar_type is not second.scalar_type or len(ranks) > 1:
        return None
    if first.is_ragged == second.is_ragged:
        unify_shapes(first.shape, second.shape)
    if first == second:
        return first
    left, right = (side.shape[not side.is_ragged :] for side in (first, second))
    unify_shapes(left, right)
    return ArrayItem(first.scalar_type, left, True) if left == right else None


def _get_sites(item_type: ItemType) -> list[Site]:
    if isinstance(item_type, ReferenceItem):
        return [item_type.site]
    return list(item_type.sites) if isinstance(item_type, TupleItem) else []


def _get_kind(item_type: ItemType) -> Hashable:
    return item_type.kind if isinstance(item_type, ReferenceItem) else "list"


def walk_item_type(item_type: ItemType | None) -> Iterator[ItemType]:
    """Yield `item_type` and the types that it contains, each before its own parts."""
    if item_type:
        yield item_type
    if isinstance(item_type, OptionalItem):
        yield from walk_item_type(item_type.inner)
    for item in item_type.items if isinstance(item_type, TupleItem) else ():
        yield from walk_item_type(item)


def has_array_items(item_type: ItemType | None) -> bool:
    return any(isinstance(part, ArrayItem) for part in walk_item_type(item_type))


def has_ragged_items(item_type: ItemType | None) -> bool:
    return any(isinstance(part, ArrayItem) and part.is_ragged for part in walk_item_type(item_type))


def _describe_type(item_type: ItemType) -> str:
    match item_type:
        case ScalarItem():
            return "scalars"
        case ArrayItem(scalar_type, shape, is_ragged):
            sizes = (Affine.from_value("length"),) * is_ragged + shape
            return f"arrays of {get_dtype(scalar_type)} and shape {format_shape(sizes)}"
        case TupleItem(tuple_type, items):
            return f"{'lists' if tuple_type is List else 'tuples'} of {len(items)} items"
    return "containers"
