"""Translates a manifest into the table of instructions with which caller.c calls its kernel.

The call returns NotImplemented unless the arguments have the signature's types, have sizes that
the manifest accepts, and are non-overlapping base-class arrays of its layouts. The dispatcher has
already compared the compile-time constants.
"""

from collections.abc import Collection, Sequence
from enum import IntEnum, auto
from functools import reduce

import numpy as np

from tilewright.abi.manifest import (
    INTEGER_LIMIT,
    ArrayEntry,
    Manifest,
    ResultEntry,
    SizeExpression,
    ViewEntry,
    evaluate_size,
    get_builtin_exception,
    get_scalar_type,
    map_tree,
)
from tilewright.machine.memory import MIN_PAGE_ALIGNED_RESULT_BYTES
from tilewright.runtime.result_pool import MAX_CAPACITY_RATIO, create_pooled_allocator
from tilewright.runtime.strided_arguments import create_result_view


class _Opcode(IntEnum):
    """The enumeration `Opcode` of caller.c, which documents the operands."""

    CHECK_ARRAY = 0
    UNBOX_BOOLEAN = auto()
    UNBOX_INTEGER = auto()
    UNBOX_REAL = auto()
    UNBOX_COMPLEX = auto()
    UNBOX_BYTES = auto()
    CHECK_SHAPE = auto()
    CHECK_INTEGER = auto()
    CHECK_CONDITION = auto()
    CHECK_LAYOUT = auto()
    CHECK_STRIDE = auto()
    CHECK_NOT_EXCLUDED = auto()
    CHECK_DISJOINT = auto()
    END_CHECKS = auto()
    READ_SIZE = auto()
    READ_STRIDE = auto()
    READ_ELEMENT = auto()
    ADD = auto()
    MULTIPLY = auto()
    FLOOR_DIVIDE = auto()
    MINIMUM = auto()
    MAXIMUM = auto()
    BOX_INTEGER = auto()
    CREATE_SIZE_TUPLE = auto()
    CREATE_TUPLE = auto()
    SELECT_IF_LESS = auto()
    CALL = auto()
    GET_ELEMENT = auto()
    CREATE_ALLOCATION = auto()
    READ_SHAPE = auto()
    RUN = auto()
    RETURN = auto()


# The first matching base class applies.
_UNBOX_OPCODES = {
    bool: _Opcode.UNBOX_BOOLEAN,
    int: _Opcode.UNBOX_INTEGER,
    float: _Opcode.UNBOX_REAL,
    complex: _Opcode.UNBOX_COMPLEX,
    np.generic: _Opcode.UNBOX_BYTES,
}
_SIZE_OPCODES = {
    "+": _Opcode.ADD,
    "*": _Opcode.MULTIPLY,
    "//": _Opcode.FLOOR_DIVIDE,
    "min": _Opcode.MINIMUM,
    "max": _Opcode.MAXIMUM,
}
_INT64_RANGE = range(-(1 << 63), 1 << 63)


class _Assembler:
    """Appends instructions, and assigns the integer and object registers of caller.c.

    Constants have the registers -1, -2 and so on. Each method that computes a value returns its
    register.
    """

    def __init__(self, parameter_count: int) -> None:
        self.words: list[int] = []
        self.integer_constants: list[int] = []
        self.object_constants: list[object] = []
        self.integer_count, self.object_count = 0, parameter_count
        self._constant_registers: dict[int, int] = {}
        self._operation_registers: dict[tuple[str, int, int], int] = {}

    def emit_instruction(self, opcode: _Opcode, *operands: int) -> None:
        self.words += (opcode, len(operands), *operands)

    def emit_integer(self, opcode: _Opcode, *operands: int) -> int:
        self.emit_instruction(opcode, *operands)
        self.integer_count += 1
        return self.integer_count - 1

    def emit_object(self, opcode: _Opcode, *operands: int) -> int:
        self.emit_instruction(opcode, *operands)
        self.object_count += 1
        return self.object_count - 1

    def add_object(self, value: object) -> int:
        self.object_constants.append(value)
        return -len(self.object_constants)

    def emit_size(self, expression: SizeExpression) -> int:
        """Evaluate `expression`. The run-time sizes must be in the first integer registers."""
        if not isinstance(expression, int):
            name, *operands = expression
            if name == "size":
                return int(operands[0])
            registers = map(self.emit_size, operands)
            return reduce(lambda left, right: self._emit_operation(name, left, right), registers)
        if expression not in _INT64_RANGE:
            # No register can hold the constant, so an overflowing product represents it.
            return self.emit_size(("*", 2, _INT64_RANGE[-1]))
        if expression not in self._constant_registers:
            self.integer_constants.append(expression)
            self._constant_registers[expression] = -len(self.integer_constants)
        return self._constant_registers[expression]

    def _emit_operation(self, name: str, left: int, right: int) -> int:
        if left < 0 and right < 0:
            constants = self.integer_constants
            value = evaluate_size((name, constants[~left], constants[~right]), ())
            if value in _INT64_RANGE:
                return self.emit_size(value)
        if (key := (name, left, right)) not in self._operation_registers:
            self._operation_registers[key] = self.emit_integer(_SIZE_OPCODES[name], left, right)
        return self._operation_registers[key]

    def emit_size_tuple(self, sizes: Sequence[SizeExpression]) -> int:
        registers = [self.emit_size(size) for size in sizes]
        if all(register < 0 for register in registers):
            return self.add_object(tuple(evaluate_size(size, ()) for size in sizes))
        return self.emit_object(_Opcode.CREATE_SIZE_TUPLE, *registers)

    def emit_selection(self, size: SizeExpression, bound: int, if_less: int, otherwise: int) -> int:
        """Select the object in the register `if_less` if `size < bound`, or else in `otherwise`."""
        if (register := self.emit_size(size)) < 0:
            return if_less if self.integer_constants[~register] < bound else otherwise
        return self.emit_object(_Opcode.SELECT_IF_LESS, register, bound, if_less, otherwise)


class CallTable:
    """The `table` for a manifest, and the Python `objects` that it refers to, as `bind` takes them.

    The bound function declines a call whose run-time sizes are one of `excluded_sizes`.
    """

    def __init__(self, manifest: Manifest, excluded_sizes: Collection[Sequence[int]]) -> None:
        self._manifest = manifest
        self._assembler = assembler = _Assembler(len(manifest.parameters))
        self._none = assembler.add_object(None)
        # The object register of each array, by its index in the manifest.
        self._array_registers = {
            parameter.array: index
            for index, parameter in enumerate(manifest.parameters)
            if parameter.array is not None
        }
        self._emit_argument_checks()
        self._emit_size_checks()
        stride_registers = self._emit_layout_checks()
        if manifest.sizes and excluded_sizes:
            keys = frozenset(np.array(sizes, np.int64).tobytes() for sizes in excluded_sizes)
            assembler.emit_instruction(
                _Opcode.CHECK_NOT_EXCLUDED, assembler.add_object(keys), len(manifest.sizes)
            )
        self._emit_overlap_checks()
        self._emit_run([*range(len(manifest.sizes)), *stride_registers])
        result = map_tree(manifest.result, self._emit_result_entry, self._emit_result_tuple)
        assembler.emit_instruction(_Opcode.RETURN, self._none if result is None else result)
        header = (
            len(manifest.parameters),
            assembler.integer_count,
            assembler.object_count,
            len(assembler.integer_constants),
        )
        words = [*header, *reversed(assembler.integer_constants), *assembler.words]
        self.table = np.array(words, np.int64).tobytes()
        self.objects = tuple(reversed(assembler.object_constants))

    def _emit_argument_checks(self) -> None:
        assembler = self._assembler
        array_type = assembler.add_object(np.ndarray)
        for index, parameter in enumerate(self._manifest.parameters):
            if parameter.array is not None:
                array = self._manifest.arrays[parameter.array]
                dtype = np.dtype(array.dtype)
                type_code = ord(dtype.kind) if dtype.num < np.dtype(object).num else dtype.num
                layout = (type_code, dtype.itemsize, len(array.shape), not array.axes)
                assembler.emit_instruction(
                    _Opcode.CHECK_ARRAY, index, array_type, *layout, array.written
                )
            elif parameter.scalar is not None:
                scalar_class = get_scalar_type(parameter.type)
                base = next(base for base in _UNBOX_OPCODES if issubclass(scalar_class, base))
                operands = (index, assembler.add_object(scalar_class), parameter.scalar)
                limits = [INTEGER_LIMIT] if base is int else []
                assembler.emit_instruction(_UNBOX_OPCODES[base], *operands, *limits)

    def _emit_size_checks(self) -> None:
        """Read the run-time sizes, and check them as `Manifest.read_sizes` does."""
        assembler, manifest = self._assembler, self._manifest
        for entry in manifest.sizes:
            axis = -1 if entry.axis is None else entry.axis
            assembler.emit_integer(
                _Opcode.READ_SIZE, entry.parameter, axis, entry.minimum, entry.maximum
            )
        for index, parameter in enumerate(manifest.parameters):
            if parameter.array is not None:
                shape = map(assembler.emit_size, manifest.arrays[parameter.array].shape)
                assembler.emit_instruction(_Opcode.CHECK_SHAPE, index, *shape)
            elif parameter.size is not None:
                size = assembler.emit_size(parameter.size)
                assembler.emit_instruction(_Opcode.CHECK_INTEGER, index, size)
        for condition in manifest.size_conditions:
            assembler.emit_instruction(_Opcode.CHECK_CONDITION, assembler.emit_size(condition))

    def _emit_layout_checks(self) -> list[int]:
        """Check the arrays with a layout, and return the registers of their run-time strides."""
        assembler, stride_registers = self._assembler, []
        for index, array in enumerate(self._manifest.arrays):
            if not array.axes:
                continue
            register = self._array_registers[index]
            assembler.emit_instruction(
                _Opcode.CHECK_LAYOUT, register, bool(array.strides), array.written
            )
            for position, axis in enumerate(array.axes):
                if not array.strides:
                    inner_sizes = (array.shape[inner] for inner in array.axes[position + 1 :])
                    stride = assembler.emit_size(("*", 1, *inner_sizes))
                elif array.strides[position] is None:
                    stride = assembler.emit_integer(_Opcode.READ_STRIDE, register, axis)
                    stride_registers.append(stride)
                else:
                    stride = assembler.emit_size(array.strides[position])
                assembler.emit_instruction(_Opcode.CHECK_STRIDE, register, axis, stride)
        return stride_registers

    def _emit_overlap_checks(self) -> None:
        """Check each written argument against each other array argument, once for each pair."""
        unchecked = dict(self._array_registers)
        for index, register in self._array_registers.items():
            if self._manifest.arrays[index].written:
                del unchecked[index]
                self._assembler.emit_instruction(
                    _Opcode.CHECK_DISJOINT, register, *unchecked.values()
                )

    def _emit_run(self, size_registers: Sequence[int]) -> None:
        """Allocate the result arrays, and run the kernel."""
        assembler, manifest = self._assembler, self._manifest
        byte_counts = {
            index: ("*", np.dtype(array.dtype).itemsize, *array.shape)
            for index, array in enumerate(manifest.arrays)
            if not (array.is_argument or array.is_allocated_by_kernel)
        }
        # END_CHECKS reports an overflow in any byte count before the first allocation.
        for byte_count in byte_counts.values():
            assembler.emit_size(byte_count)
        scratch_bytes = assembler.emit_size(manifest.scratch_bytes)
        assembler.emit_instruction(_Opcode.END_CHECKS, scratch_bytes)
        for index, byte_count in byte_counts.items():
            self._array_registers[index] = self._emit_allocation(manifest.arrays[index], byte_count)
        allocations = {
            index: self._emit_descriptor(index)
            for index, array in enumerate(manifest.arrays)
            if array.is_allocated_by_kernel
        }
        failures = tuple(
            (get_builtin_exception(failure.error), failure.message) for failure in manifest.failures
        )
        assembler.emit_instruction(
            _Opcode.RUN,
            scratch_bytes,
            MAX_CAPACITY_RATIO,
            assembler.add_object(failures),
            sum(parameter.scalar is not None for parameter in manifest.parameters),
            len(manifest.arrays),
            *(self._array_registers[index] for index in range(len(manifest.arrays))),
            *size_registers,
        )
        for index, allocation in allocations.items():
            shape = assembler.emit_object(_Opcode.READ_SHAPE, self._array_registers[index])
            dtype = assembler.add_object(np.dtype(manifest.arrays[index].dtype))
            self._array_registers[index] = assembler.emit_object(
                _Opcode.CALL, assembler.add_object(np.ndarray), shape, dtype, allocation
            )

    def _emit_descriptor(self, index: int) -> int:
        """Pass a descriptor for the array at `index`, and return the owner of its memory."""
        assembler, array = self._assembler, self._manifest.arrays[index]
        shape, dtype = array.passed_layout
        operands = map(assembler.add_object, (np.zeros, shape, np.dtype(dtype)))
        descriptor = self._array_registers[index] = assembler.emit_object(_Opcode.CALL, *operands)
        item_size = np.dtype(array.dtype).itemsize
        return assembler.emit_object(_Opcode.CREATE_ALLOCATION, descriptor, item_size)

    def _emit_allocation(self, array: ArrayEntry, byte_count: SizeExpression) -> int:
        assembler = self._assembler
        allocate_small, allocate_large, dtype = map(
            assembler.add_object, (np.empty, create_pooled_allocator(), np.dtype(array.dtype))
        )
        allocate = assembler.emit_selection(
            byte_count, MIN_PAGE_ALIGNED_RESULT_BYTES, allocate_small, allocate_large
        )
        shape = assembler.emit_size_tuple(array.shape)
        return assembler.emit_object(_Opcode.CALL, allocate, shape, dtype)

    def _emit_result_entry(self, entry: ResultEntry) -> int:
        assembler = self._assembler
        array, register = self._manifest.arrays[entry.array], self._array_registers[entry.array]
        if entry.scalar:
            index, scalar_class = map(assembler.add_object, ((), get_scalar_type(entry.scalar)))
            return assembler.emit_object(_Opcode.GET_ELEMENT, register, index, scalar_class)
        if not (view := entry.window):
            return register
        if view.extents_array is not None:
            extents = self._array_registers[view.extents_array]
            # Like a run-time size, each is named by its integer register.
            start, *sizes = (
                ("size", assembler.emit_integer(_Opcode.READ_ELEMENT, extents, position))
                for position in range(1 + len(view.shape))
            )
            view = ViewEntry(tuple(sizes), start, view.strides)
        dtype = np.dtype(array.dtype)
        # `create_result_view` counts elements, and `np.ndarray` counts bytes.
        unit = 1 if array.axes else dtype.itemsize
        shape = assembler.emit_size_tuple(view.shape)
        offset_size = assembler.emit_size(("*", unit, view.offset))
        offset = assembler.emit_object(_Opcode.BOX_INTEGER, offset_size)
        strides = assembler.emit_size_tuple([("*", unit, stride) for stride in view.strides])
        if array.axes:
            create_view = assembler.add_object(create_result_view)
            return assembler.emit_object(
                _Opcode.CALL, create_view, register, shape, offset, strides
            )
        # The offset of an empty view may be outside its array.
        min_size = ("min", 1, *view.shape)
        offset = assembler.emit_selection(min_size, 1, assembler.add_object(0), offset)
        strides = assembler.emit_selection(min_size, 1, self._none, strides)
        array_type, view_dtype = map(assembler.add_object, (np.ndarray, dtype))
        return assembler.emit_object(
            _Opcode.CALL, array_type, shape, view_dtype, register, offset, strides
        )

    def _emit_result_tuple(self, items: Sequence[int | None]) -> int:
        registers = (self._none if item is None else item for item in items)
        return self._assembler.emit_object(_Opcode.CREATE_TUPLE, *registers)
