"""Reference semantics of lists, sets and dicts.

A `List` is a snapshot of its items, which `refresh_lists` updates wherever it is read. Any other
container is in memory, so all references to it see a change.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Self

from compiler.errors import KernelError
from compiler.frontend.tensors.container_sites import ListIdentity, Site
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.values import List, MaybeNone, Object, Tensor, Value, with_items
from compiler.ir.nodes import Call
from compiler.ir.operations import Operation


class Container(Object, ABC):
    """A list, a deque, a set or a dict in memory. If its site is pooled, it has a `handle`."""

    site: Site
    kind: Hashable
    handle: Tensor | None

    @classmethod
    @abstractmethod
    def from_handle(cls, site: Site, kind: Hashable, handle: Tensor) -> Self:
        """Return the container of the pooled `site` that the integer scalar `handle` selects."""

    def with_handle(self, handle: Tensor) -> Self:
        return self.from_handle(self.site, self.kind, handle)

    @property
    @abstractmethod
    def python_type(self) -> str:
        """The qualified name of its type."""

    def check_not_iterated(self, identity: object, message: str) -> None:
        """Emit a check that no active loop over the storage `identity` is over this container."""
        builder = get_builder()
        for handle in builder.containers.get_iterated_handles(identity):
            if not self.handle:
                builder.emit_raise("RuntimeError", message)
            handles = handle.element(()), self.handle.element(())
            builder.emit_check(Call(Operation.NOT_EQUAL, handles, "bool"), "RuntimeError", message)

    def get_unpacked_iterable(self) -> Value:
        """Return the iterable for a use that needs a constant number of items."""
        return self.get_iterable()

    def to_array(self) -> Tensor:
        """Return the equivalent of `np.array(self)`."""
        raise KernelError(
            f"{self.describe()} cannot be converted to an array",
            hint="Convert it to a list first, as in `sorted(items)`.",
        )


def create_static_list(items: Iterable[Value]) -> List:
    """Return a new list whose length is a compile-time constant."""
    builder, result = get_builder(), List(items)
    builder.containers.table.is_relevant = True
    if builder.containers.table.is_enabled:
        site = builder.containers.get_site()
        site.semantics = site.semantics or builder.semantics
        result.identity = ListIdentity(site, builder.control_context)
    return result


def refresh_lists(value: Value) -> Value:
    """Return `value` with the current items in each of its lists."""
    if isinstance(value, MaybeNone):
        return MaybeNone(refresh_lists(value.value), value.is_set)
    if not isinstance(value, tuple):
        return value
    containers, items = get_builder().containers, value
    if isinstance(value, List) and value.identity:
        containers.list_read_count += 1
        items = containers.contents.get(value.identity, value)
    if not containers.contents:
        return value
    return with_items(value, map(refresh_lists, items))


def get_container_site(value: Value) -> Site | None:
    """Return the site of a container that could be pooled, and None for any other value."""
    if isinstance(value, Container):
        return value.site
    site = value.identity.site if isinstance(value, List) and value.identity else None
    is_poolable = site and not (site.static_reason or site.is_global or site.is_argument)
    return site if is_poolable else None


def require_common_pool(first: Value, second: Value) -> bool:
    """Return whether a handle can select between two containers. This may restart."""
    sites = get_container_site(first), get_container_site(second)
    kinds = {side.kind if isinstance(side, Container) else "list" for side in (first, second)}
    if not (sites[0] and sites[1]) or len(kinds) > 1:
        return False
    get_builder().containers.table.require_common_pool(sites[0], sites[1])
    return True
