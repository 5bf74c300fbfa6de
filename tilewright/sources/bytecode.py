"""Compares code objects by their instructions, ignoring filenames and line numbers."""

import dis
import inspect
import re
from bisect import bisect_left
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import Any

# These depend on source formatting. Whether `module.function()` has a PUSH_NULL depends on
# whether the import was compiled together with it, which it is not in a notebook.
_IGNORED_OPERATIONS = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
# Two accesses on one line are one instruction, such as STORE_FAST_LOAD_FAST.
_LOCAL_ACCESS = re.compile("(?:LOAD|STORE)_FAST")
_JUMP_OPCODES = frozenset((*dis.hasjrel, *dis.hasjabs))
_VARIADIC_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object that is nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def compute_code_key(code: CodeType) -> Hashable:
    """Return a key that is equal only for code with equal parameters and instructions."""
    operations = list(_read_operations(code))
    offsets = [offset for offset, _, _ in operations]
    instructions = tuple(
        (name, bisect_left(offsets, operand) if dis.opmap[name] in _JUMP_OPCODES else operand)
        for _, name, operand in operations
    )
    variadic_flags = code.co_flags & _VARIADIC_FLAGS
    parameter_count = code.co_argcount + code.co_kwonlyargcount + variadic_flags.bit_count()
    parameters = code.co_varnames[:parameter_count], code.co_posonlyargcount, code.co_argcount
    return parameters, variadic_flags, instructions


def _read_operations(code: CodeType) -> Iterator[tuple[int, str, Any]]:
    """Yield the offset, the name and the operand of each operation."""
    for instruction in dis.get_instructions(code):
        name, operand = instruction.opname, instruction.argval
        if accesses := _LOCAL_ACCESS.findall(name):
            variables = operand if isinstance(operand, tuple) else (operand,)
            for access, variable in zip(accesses, variables, strict=True):
                yield instruction.offset, access, variable
        elif instruction.opcode in dis.hasconst:
            yield instruction.offset, name, _compute_constant_key(operand)
        elif name not in _IGNORED_OPERATIONS:
            yield instruction.offset, name, operand


def _compute_constant_key(constant: object) -> Hashable:
    """Unlike `==`, the key distinguishes 1 from 1.0 and True, and 0.0 from -0.0."""
    if isinstance(constant, CodeType):
        return compute_code_key(constant)
    if isinstance(constant, tuple | frozenset):
        return type(constant)(map(_compute_constant_key, constant))
    return constant if type(constant) is int else repr(constant)
