"""Lists and deques whose items are in memory, so that loops and branches can change them."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NoReturn, Self

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.containers.columns import AppendOnlyColumn, ItemColumns
from compiler.frontend.library.containers.item_types import (
    ItemTypeMismatch,
    get_item_type,
    has_ragged_items,
    join_item_types,
)
from compiler.frontend.tensors.casts import as_integer_expr
from compiler.frontend.tensors.container_identity import Container
from compiler.frontend.tensors.container_sites import (
    ContainerRestart,
    ItemTypeRestart,
    Site,
    Usage,
)
from compiler.frontend.tensors.data_sizes import as_data_size
from compiler.frontend.tensors.heap import take_snapshots
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.indexing import normalize_index
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.ufuncs import build_ufunc_expr
from compiler.frontend.tensors.values import (
    IterationRange,
    NotStaticError,
    Tensor,
    TruthValue,
    Value,
    create_scalar,
    from_affine,
)
from compiler.ir.affine import Affine, Size
from compiler.ir.nodes import MAX_DATA_SIZE, Call, Expr, Load
from compiler.ir.operations import Operation

STORABLE_ITEMS_HINT = (
    "A list that a loop or a branch changes holds numbers, arrays or structures of one type."
)
_HEADER_FIELDS = ("length", "start", "capacity")
_MIN_POOLED_CAPACITY = 4


def widen_item_type(site: Site, values: Iterable[Value]) -> None:
    """Widen the item type of `site` to hold `values`."""
    site.semantics = site.semantics or get_builder().semantics
    values = map(take_snapshots, values) if site.holds_snapshots else values
    try:
        with get_builder().use_semantics(site.semantics):
            joined = reduce(join_item_types, map(get_item_type, values), site.item_type)
        if site.can_unroll and has_ragged_items(joined):
            raise ItemTypeMismatch("its arrays differ in shape")
    except ItemTypeMismatch as mismatch:
        require_static_site(site, str(mismatch))
    site.item_type = joined


def require_static_site(site: Site, reason: str) -> NoReturn:
    """Restart with lists of `site` that are not stored, or reject them if that has been tried."""
    if site.static_reason:
        raise create_static_error(site)
    site.static_reason, site.usage = reason, Usage.NONE
    get_builder().containers.table.forget_item_types()
    raise ContainerRestart


def create_static_error(site: Site) -> NotStaticError:
    return NotStaticError(
        f"the items of this container depend on a loop or on data, but {site.static_reason}",
        hint=STORABLE_ITEMS_HINT,
    )


def check_not_global(site: Site, description: str) -> None:
    if site.is_global and not get_builder().containers.is_defining_global:
        raise KernelError(
            f"{description} from outside the kernel cannot be changed",
            hint="Work on a `.copy()`, and return that.",
        )


class _SingleStorage:
    """The storage of one list. A list that is never resized has a `fixed_length`."""

    def __init__(self, site: Site, length: Size) -> None:
        builder = get_builder()
        self.fixed_length = None if Usage.RESIZED in site.usage else length
        is_bounded = self.fixed_length is not None and not Affine.from_value(length).opaques
        self.items = ItemColumns(site, length if is_bounded else None)
        self.items.reserve_rows(length)
        self.header = {name: builder.allocate_scalar("int64") for name in ("length", "start")}
        builder.emit_store(self.header["length"], as_index_expr(length))
        builder.emit_store(self.header["start"], as_index_expr(0))


class _PooledStorage:
    """The storage of all lists of a site. Each has a header, and a block of rows that may move."""

    fixed_length = None

    def __init__(self, site: Site) -> None:
        builder = get_builder()
        position = builder.position
        with builder.enter_prologue():
            builder.position = position
            self.items = ItemColumns(site, None)
            self.items.reserve_rows(0)
            self.headers = AppendOnlyColumn(np.int64, (len(_HEADER_FIELDS),))
            self._row_count = builder.allocate_scalar("int64")
            builder.emit_store(self._row_count, as_index_expr(0))

    def allocate_block(self, row_count: Size) -> Affine:
        start = Affine.from_value(as_data_size(self._row_count))
        self.items.reserve_rows(start + row_count)
        get_builder().emit_store(self._row_count, as_index_expr(start + row_count))
        return start


@dataclass(frozen=True, eq=False)
class ListStorage(Container):
    """The memory operations of a list or a deque. An index here is in range and non-negative."""

    site: Site
    kind: Hashable
    handle: Tensor | None
    storage: _SingleStorage | _PooledStorage

    @classmethod
    def allocate(cls, site: Site, length: Size = 0, kind: Hashable = "list") -> Self:
        """Return a new list of `length` uninitialised items."""
        containers = get_builder().containers
        containers.table.require_containers()
        if site.static_reason:
            raise create_static_error(site)
        site.usage |= Usage.STORED
        site.semantics = site.semantics or get_builder().semantics
        if Usage.POOLED not in site.usage:
            containers.storages[site] = storage = _SingleStorage(site, length)
            return cls(site, kind, None, storage)
        pool = cls._get_pool(site)
        handle = get_builder().materialize_expr(as_index_expr(pool.headers.allocate_rows(1)))
        result = cls(site, kind, create_scalar(handle, int), pool)
        result._write_fields(length=length, start=pool.allocate_block(length), capacity=length)
        return result

    @classmethod
    def from_handle(cls, site: Site, kind: Hashable, handle: Tensor) -> Self:
        return cls(site, kind, handle, cls._get_pool(site))

    @staticmethod
    def _get_pool(site: Site) -> _PooledStorage:
        storages = get_builder().containers.storages
        pool: _PooledStorage = storages.get(site) or storages.setdefault(site, _PooledStorage(site))
        return pool

    def _get_field(self, name: str) -> Load:
        if isinstance(self.storage, _SingleStorage):
            return self.storage.header[name]
        assert self.handle
        row = self.storage.headers.column.get_row(_as_index(self.handle.element(())))
        load = row.element((Affine(_HEADER_FIELDS.index(name)),))
        assert isinstance(load, Load)
        return load

    def _write_fields(self, **values: Size) -> None:
        for name, value in values.items():
            get_builder().emit_store(self._get_field(name), as_index_expr(value))

    def read_length(self) -> Affine:
        """Return a snapshot of the length."""
        length = self.storage.fixed_length
        return _as_index(self._get_field("length")) if length is None else Affine.from_value(length)

    def get_length(self) -> Value:
        if (length := self.storage.fixed_length) is not None:
            return from_affine(length)
        return create_scalar(self._get_field("length"), int, limits=(0, MAX_DATA_SIZE))

    def get_truth_value(self) -> TruthValue:
        if (length := self.storage.fixed_length) is not None:
            return get_builder().simplify_condition(Affine.from_value(length) - 1)
        return build_ufunc_expr("greater", self._get_field("length"), as_index_expr(0))

    def _read_start(self) -> Affine:
        has_offset = self.site.usage & (Usage.POOLED | Usage.POPS_FRONT)
        return _as_index(self._get_field("start")) if has_offset else Affine()

    def resolve_index(self, key: Value, message: str) -> Affine:
        """Return `key` as an index, with a check that raises IndexError with `message`."""
        builder = get_builder()
        if self.storage.fixed_length is not None:
            return normalize_index(key, self.storage.fixed_length)
        operands = (as_integer_expr(key, "an index"), self._get_field("length"))
        failure = builder.create_check_error("IndexError", message)
        return _as_index(Call(Operation.ASSERT_INDEX, operands, "int64", failure))

    def load_item(self, index: Affine) -> Value:
        return self.storage.items.load_item(self._read_start() + index)

    def prepare_change(self, usage: Usage, *new_items: Value) -> None:
        """Restart unless the storage supports `usage` and holds `new_items`."""
        check_not_global(self.site, self.describe())
        if Usage.RESIZED in usage and get_builder().containers.get_iterated_handles(self.storage):
            reason = f"the length of {self.describe()} changes while this loop iterates over it"
            hint = "Loop over a copy, such as `list(items)`, or use a `while` loop."
            if Usage.RESIZED_WHILE_ITERATED in self.site.usage and not self.handle:
                raise KernelError(reason, hint=hint)
            if self.handle:
                self.check_not_iterated(self.storage, f"{reason}. {hint}")
            usage |= Usage.RESIZED_WHILE_ITERATED
        widen_item_type(self.site, new_items)
        self.site.require_usage(usage)
        if self.site.item_type != self.storage.items.item_type:
            raise ItemTypeRestart(self.site)

    def store_item(self, index: Affine, value: Value) -> None:
        self.prepare_change(Usage.NONE, value)
        value = take_snapshots(value) if self.site.holds_snapshots else value
        self.storage.items.store_item(self._read_start() + index, value)

    def append_item(self, value: Value) -> None:
        self.prepare_change(Usage.RESIZED, value)
        length = self.read_length()
        self.reserve_items(length + 1)
        self.store_item(length, value)
        self.write_length(length + 1)

    def write_length(self, length: Size) -> None:
        self._write_fields(length=length)

    def reserve_items(self, item_count: Affine) -> None:
        """Make room for `item_count` items, and keep the present ones."""
        if isinstance(self.storage, _SingleStorage):
            return self.storage.items.reserve_rows(self._read_start() + item_count)
        builder, required = get_builder(), as_index_expr(item_count)
        is_full = build_ufunc_expr("greater", required, self._get_field("capacity"))
        with builder.enter_guard(builder.materialize_expr(is_full)):
            capacity = _as_index(as_index_expr(item_count * 2 + _MIN_POOLED_CAPACITY))
            start = self.storage.allocate_block(capacity)
            self._copy_rows(start, self._read_start(), self.read_length())
            self._write_fields(start=start, capacity=capacity)

    def copy_item(self, target: Affine, source: Affine) -> None:
        start = self._read_start()
        self.storage.items.copy_row(start + target, start + source)

    def move_items(self, target: Affine, source: Affine, item_count: Affine) -> None:
        """Move `item_count` items. The indices `target` and `source` must differ by a constant."""
        start = self._read_start()
        self._copy_rows(start + target, start + source, item_count, (target - source).constant > 0)

    def _copy_rows(
        self, target: Affine, source: Affine, row_count: Affine, is_descending: bool = False
    ) -> None:
        with get_builder().enter_loop("item", Affine(), row_count) as counter:
            offset = row_count - 1 - counter if is_descending else counter
            self.storage.items.copy_row(target + offset, source + offset)

    def drop_first_item(self) -> None:
        """Remove the first item in amortised constant time."""
        builder, start, length = get_builder(), self._read_start() + 1, self.read_length() - 1
        self._write_fields(start=start, length=length)
        if isinstance(self.storage, _PooledStorage):
            return self._write_fields(capacity=_as_index(self._get_field("capacity")) - 1)
        is_sparse = build_ufunc_expr("greater", as_index_expr(start), as_index_expr(length * 4))
        with builder.enter_guard(builder.materialize_expr(is_sparse)):
            self._copy_rows(Affine(), start, length)
            self._write_fields(start=0)

    def get_iterable(self) -> IterationRange:
        def get_item(index: Affine) -> Value:
            get_builder().containers.mark_iterated(self.storage, self.handle)
            return self.load_item(index)

        def has_item(index: Affine) -> Expr:
            return build_ufunc_expr("less", as_index_expr(index), self._get_field("length"))

        follows_length = Usage.RESIZED_WHILE_ITERATED in self.site.usage and self.kind == "list"
        return IterationRange(
            Affine(), self.read_length(), get_item, has_item=has_item if follows_length else None
        )


def _as_index(expr: Expr) -> Affine:
    return Affine.from_value(as_data_size(expr))
