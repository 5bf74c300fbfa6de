"""What the interpretation has learned about the lists, sets and dicts that a kernel creates.

A kernel is first interpreted with immutable lists. If it changes one, or fails in a way that
containers could avoid, it is interpreted again with containers enabled. Each expression that
creates a container is then a `Site`, whose representation becomes more general at each restart.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any

from compiler.errors import KernelError
from compiler.frontend.tensors.semantics import Semantics

_MAX_RESTART_COUNT = 200


class ContainerRestart(Exception):
    """Restarts the interpretation, because the representation of a container has changed."""


class ItemTypeRestart(ContainerRestart):
    """Only the item type of the site in `args` has changed, so assumptions on sizes are kept."""


class Usage(Flag):
    """The properties of a site that decide its representation."""

    NONE = 0
    # Its items are in memory, and not values of the interpreter.
    STORED = auto()
    RESIZED = auto()
    # Its first item is removed, which advances an offset.
    POPS_FRONT = auto()
    OVERWRITTEN = auto()
    RESIZED_WHILE_ITERATED = auto()
    # Its containers share one pool, and an integer handle selects one at run time.
    POOLED = auto()


@dataclass(eq=False)
class Site:
    """An expression that creates containers, in one chain of calls.

    static_reason   why its items cannot be stored, if that is so
    can_unroll      whether unrolling loops would avoid the storage
    is_argument     whether it is a list among the arguments, which is never pooled by a selection
    holds_snapshots whether objects are stored by value, which makes them read-only
    is_copied       whether a stored list holds the items of one of its lists by value
    shares_arrays   whether one array may be several items
    writes_arrays   whether an array among its items is changed in place
    parts           the sites of the lists that implement a set or a dict
    default_factory that of a defaultdict
    semantics       the rules by which the types of its items are joined, in whichever function
    """

    usage: Usage = Usage.NONE
    item_type: Any = None
    static_reason: str = ""
    can_unroll: bool = False
    is_global: bool = False
    is_argument: bool = False
    holds_snapshots: bool = False
    is_copied: bool = False
    shares_arrays: bool = False
    writes_arrays: bool = False
    parts: dict[str, Site] = field(default_factory=dict)
    default_factory: Any = None
    semantics: Semantics | None = None

    def require_usage(self, usage: Usage) -> None:
        """Restart the interpretation unless this site already supports `usage`."""
        if usage not in self.usage:
            self.usage |= usage
            raise ContainerRestart


@dataclass(eq=False)
class SiteTable:
    """The sites of one kernel, which persist across restarts."""

    is_enabled: bool = False
    # Whether enabling containers could change the outcome, and whether it has done so.
    is_relevant: bool = False
    is_used: bool = False
    restart_count: int = 0
    sites: dict[Hashable, Site] = field(default_factory=dict)

    def require_containers(self) -> None:
        """Record a use of containers, and restart the interpretation unless they are enabled."""
        self.is_used = True
        if not self.is_enabled:
            self.is_enabled = True
            raise ContainerRestart

    def count_restart(self) -> None:
        self.restart_count += 1
        if self.restart_count > _MAX_RESTART_COUNT:
            raise KernelError(
                f"the types of the kernel's containers still change after {_MAX_RESTART_COUNT} "
                "interpretations",
                hint="Use arrays in place of some lists, sets or dicts.",
            )

    def allow_optional_values(self) -> bool:
        """Return whether a value may be None on only some paths, and record the need for that."""
        self.is_relevant = True
        self.is_used |= self.is_enabled
        return self.is_enabled

    def forget_item_types(self, is_outdated: Callable[[Any], bool] = lambda _: True) -> None:
        for site in self.sites.values():
            for member in (site, *site.parts.values()):
                if member.item_type is not None and is_outdated(member.item_type):
                    member.item_type = None

    def require_common_pool(self, first: Site, second: Site) -> None:
        """Restart the interpretation unless `first` and `second` are the same pooled site."""
        self.is_used = True
        if first is second and Usage.POOLED in first.usage:
            return
        first.usage |= second.usage | Usage.STORED | Usage.RESIZED | Usage.POOLED
        first.can_unroll &= second.can_unroll
        self.sites = {key: first if site is second else site for key, site in self.sites.items()}
        self.forget_item_types()
        raise ContainerRestart


@dataclass(frozen=True, eq=False)
class ListIdentity:
    """One list that is not stored. It was created under the loops and conditions `control`."""

    site: Site
    control: tuple[tuple[Hashable, ...], ...]


@dataclass
class ContainerState:
    """The containers of one interpretation.

    path            the expressions that are being evaluated, outermost first
    contents        the current items of the lists that are not stored and have been changed
    frozen          the lists that a branch has selected by value, which must not change
    volatile        the buffers whose arrays may be replaced, so that a view must be copied
    iterations      for each active loop over containers: those containers, and whether the loop
                    follows changes of their length
    storages        the storage that was allocated last for each site
    printed         the `print` calls, and `print_order` the column that logs their indices
    """

    table: SiteTable = field(default_factory=SiteTable)
    path: list[Hashable] = field(default_factory=list)
    contents: dict[ListIdentity, tuple[Any, ...]] = field(default_factory=dict)
    frozen: frozenset[ListIdentity] = frozenset()
    volatile: set[Hashable] = field(default_factory=set)
    iterations: list[tuple[list[tuple[object, Any]], bool]] = field(default_factory=list)
    storages: dict[Site, Any] = field(default_factory=dict)
    printed: tuple[Any, ...] = ()
    print_order: Any = None
    list_read_count: int = 0
    is_defining_global: bool = False

    def get_site(self) -> Site:
        """Return the site of the expression that is being evaluated."""
        site = self.table.sites.setdefault(tuple(self.path), Site())
        site.is_global |= self.is_defining_global
        return site

    def create_checkpoint(self) -> Callable[[], None]:
        contents, frozen, printed = dict(self.contents), self.frozen, self.printed

        def restore() -> None:
            self.contents, self.frozen, self.printed = dict(contents), frozen, printed

        return restore

    @contextmanager
    def enter_path(self, key: Hashable) -> Iterator[None]:
        self.path.append(key)
        try:
            yield
        finally:
            self.path.pop()

    def enter_iteration(self, item: Any) -> AbstractContextManager[None]:
        """Give an iteration over names its own sites, since its containers may differ in type."""
        parts = item if isinstance(item, tuple) else (item,)
        return self.enter_path(tuple(part for part in parts if isinstance(part, str)))

    @contextmanager
    def define_global(self) -> Iterator[None]:
        """Mark the containers that the block creates as read-only for the kernel."""
        previous = self.is_defining_global, self.path
        self.is_defining_global, self.path = True, ["global"]
        try:
            yield
        finally:
            self.is_defining_global, self.path = previous

    @contextmanager
    def track_iteration(self, follows_length: bool = False) -> Iterator[None]:
        """Record the containers that `mark_iterated` reports in the block, until its end."""
        self.iterations.append(([], follows_length))
        try:
            yield
        finally:
            self.iterations.pop()

    def mark_iterated(self, identity: object, handle: Any = None) -> None:
        if self.iterations:
            self.iterations[-1][0].append((identity, handle))

    def get_iterated_handles(self, identity: object) -> list[Any]:
        """Return the handle, or None, for each active loop over `identity` with a fixed length."""
        handles = (
            handle
            for iterated, follows_length in self.iterations
            for other, handle in iterated
            if other is identity and not follows_length
        )
        return list(dict.fromkeys(handles))
