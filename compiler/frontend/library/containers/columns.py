"""The memory of a stored list: one array for each scalar or array within an item."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.containers.item_types import (
    ArrayItem,
    ItemType,
    OptionalItem,
    ReferenceItem,
    ScalarItem,
    TupleItem,
)
from compiler.frontend.tensors.branch_merge import get_type_tag
from compiler.frontend.tensors.casts import as_truth_value, coerce_value
from compiler.frontend.tensors.container_sites import ListIdentity, Site, Usage
from compiler.frontend.tensors.data_sizes import as_data_size
from compiler.frontend.tensors.heap_arrays import allocate_heap_array
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import as_expr, get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_view,
    fill_array,
    materialize_value,
)
from compiler.frontend.tensors.shapes import reindex_array, slice_axis
from compiler.frontend.tensors.values import (
    List,
    MaybeNone,
    Shape,
    Subscript,
    Tensor,
    Value,
    View,
    create_scalar,
)
from compiler.ir.affine import Affine, Size
from compiler.ir.nodes import Expr


class Column:
    """An array of rows of `shape`. Without a `row_count` it is on the heap, and can grow."""

    def __init__(self, scalar_type: type, shape: Shape = (), row_count: Size | None = None) -> None:
        self._storage = (
            allocate_heap_array(scalar_type, shape)
            if row_count is None
            else allocate_array((row_count, *shape), scalar_type)
        )

    def reserve_rows(self, row_count: Size | Expr) -> None:
        if not isinstance(self._storage, View):
            self._storage.resize(row_count)

    def get_rows(self, start: Size, row_count: Size) -> View:
        storage = self._storage
        rows = storage if isinstance(storage, View) else storage.get_view(start + row_count)
        return as_view(slice_axis(rows, 0, start, row_count))

    def get_row(self, index: Affine) -> View:
        rows = self.get_rows(index, 1)
        return as_view(reindex_array(rows, rows.shape[1:], (Affine(),).__add__))


class AppendOnlyColumn:
    """A column whose rows never move or change owner. It is empty where it is created."""

    def __init__(self, scalar_type: type, shape: Shape = ()) -> None:
        self.column = Column(scalar_type, shape)
        self._row_count = get_builder().allocate_scalar("int64")
        get_builder().emit_store(self._row_count, as_index_expr(0))
        self.column.reserve_rows(0)

    def allocate_rows(self, row_count: Size) -> Affine:
        """Add `row_count` uninitialised rows, and return the index of the first."""
        start = Affine.from_value(as_data_size(self._row_count))
        self.column.reserve_rows(start + row_count)
        get_builder().emit_store(self._row_count, as_index_expr(start + row_count))
        return start

    def get_all_rows(self) -> View:
        return self.column.get_rows(0, as_data_size(self._row_count))


class ItemColumns:
    """The columns for the items of `site`. A ragged array is an offset and a length."""

    def __init__(self, site: Site, row_count: Size | None) -> None:
        self._site, self._row_count = site, row_count
        self.item_type: ItemType | None = site.item_type
        self._columns: list[Column] = []
        self._ragged_rows: list[AppendOnlyColumn] = []
        self._allocate_columns(self.item_type)

    def _allocate_columns(self, item_type: ItemType | None) -> None:
        def add_column(scalar_type: type, shape: Shape = ()) -> None:
            self._columns.append(Column(scalar_type, shape, self._row_count))

        match item_type:
            case ScalarItem(scalar):
                add_column(scalar.scalar_type)
                if scalar.is_tagged:
                    add_column(np.bool_)
            case ArrayItem(scalar_type, shape, False):
                add_column(scalar_type, shape)
                if Usage.OVERWRITTEN in self._site.usage:
                    get_builder().containers.volatile |= self._columns[-1].get_rows(0, 0).buffers
            case ArrayItem(scalar_type, shape):
                add_column(np.int64)
                add_column(np.int64)
                self._ragged_rows.append(AppendOnlyColumn(scalar_type, shape))
            case TupleItem(_, items):
                for item in items:
                    self._allocate_columns(item)
            case ReferenceItem():
                add_column(np.int64)
            case OptionalItem(inner) if inner:
                add_column(np.bool_)
                self._allocate_columns(inner)

    def reserve_rows(self, row_count: Size | Expr) -> None:
        for column in self._columns:
            column.reserve_rows(row_count)

    def copy_row(self, target: Affine, source: Affine) -> None:
        """Copy the row `source` to the row `target`, which must be a different one."""
        for column in self._columns:
            target_row, source_row = column.get_row(target), column.get_row(source)
            with get_builder().enter_loop_nest(target_row.shape) as index:
                target_row.write(index, source_row.element(index))

    def load_item(self, index: Affine) -> Value:
        """Return the item in the row `index`. Its scalars are lazy, and its arrays are views."""
        if not self.item_type:
            get_builder().emit_raise("IndexError", "the list is empty")
        rows = (column.get_row(index) for column in self._columns)
        return self._load_part(self.item_type, rows, iter(self._ragged_rows))

    def _load_part(
        self, item_type: ItemType, rows: Iterator[View], ragged_rows: Iterator[AppendOnlyColumn]
    ) -> Value:
        match item_type:
            case ScalarItem(scalar):
                expr = next(rows).element(())
                return scalar.create_value(
                    expr, next(rows).element(()) if scalar.is_tagged else None
                )
            case ArrayItem(is_ragged=False):
                return self._guard_writes(next(rows))
            case ArrayItem():
                start, length = (as_data_size(next(rows).element(())) for _ in range(2))
                return self._guard_writes(next(ragged_rows).column.get_rows(start, length))
            case TupleItem(tuple_type, items, sites):
                result = tuple_type(self._load_part(item, rows, ragged_rows) for item in items)
                if isinstance(result, List) and sites:
                    result.identity = ListIdentity(next(iter(sites)), ())
                return result
            case ReferenceItem(container_type, kind, site):
                handle = materialize_value(create_scalar(next(rows).element(()), int))
                return container_type.from_handle(site, kind, handle)
        if not item_type.inner:
            return None
        is_set = create_scalar(next(rows).element(()), bool)
        return MaybeNone(self._load_part(item_type.inner, rows, ragged_rows), is_set)

    def _guard_writes(self, array: View) -> View:
        def write_element(index: Subscript, value: Expr) -> None:
            self._site.writes_arrays = True
            self._check_sharing()
            array.write(index, value)

        get_builder().aliases.check_read(array.buffers)
        return replace(array, write=write_element)

    def _check_sharing(self) -> None:
        if self._site.writes_arrays and self._site.shares_arrays:
            raise KernelError(
                "an array in this list is changed in place, and it may be several of the items",
                hint="Store a `.copy()` of each array in the list.",
            )

    def store_item(self, index: Affine, value: Value) -> None:
        """Store `value`, which must have the item type, in the row `index`."""
        assert self.item_type
        rows = (column.get_row(index) for column in self._columns)
        self._store_part(self.item_type, value, rows, iter(self._ragged_rows))

    def _store_part(
        self,
        item_type: ItemType,
        value: Value,
        rows: Iterator[View],
        ragged_rows: Iterator[AppendOnlyColumn],
    ) -> None:
        """Store `value`. Below an `OptionalItem`, None stores zeros in place of each part."""
        match item_type:
            case ScalarItem(scalar):
                value = scalar.scalar_type(0) if value is None else value
                next(rows).write((), coerce_value(value, scalar.scalar_type).element(()))
                if scalar.is_tagged:
                    next(rows).write((), get_type_tag(value))
            case ArrayItem(scalar_type, is_ragged=False):
                self._store_array(
                    next(rows), coerce_value(0, scalar_type) if value is None else value
                )
            case ArrayItem():
                length, storage = 0 if value is None else value.shape[0], next(ragged_rows)
                start = storage.allocate_rows(length)
                if value is not None:
                    self._store_array(storage.column.get_rows(start, length), value)
                next(rows).write((), as_index_expr(start))
                next(rows).write((), as_index_expr(length))
            case TupleItem(_, items):
                for item, part in zip(items, value or [None] * len(items), strict=True):
                    self._store_part(item, part, rows, ragged_rows)
            case ReferenceItem():
                next(rows).write((), value.handle.element(()) if value else as_index_expr(0))
            case OptionalItem(inner) if inner:
                is_set = value is not None
                if isinstance(value, MaybeNone):
                    value, is_set = value.value, value.is_set
                next(rows).write((), as_expr(as_truth_value(is_set)))
                self._store_part(inner, value, rows, ragged_rows)

    def _store_array(self, target: View, value: Tensor) -> None:
        """Copy `value`. Python would store a reference, so both are recorded as aliases."""
        fill_array(target, value)
        if not isinstance(value, View):
            return
        builder, aliases = get_builder(), get_builder().aliases
        originals = value.buffers | aliases.get_originals(value.buffers)
        self._site.shares_arrays |= len(originals) > 1 or any(
            buffer in target.buffers or builder.outlives_iteration(buffer) for buffer in originals
        )
        self._check_sharing()
        aliases.add_aliases(target.buffer, originals)
        for buffer in value.buffers:
            aliases.add_aliases(buffer, target.buffers)
