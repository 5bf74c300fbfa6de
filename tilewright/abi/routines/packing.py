"""Routines that move one element to or from the buffer that holds a call's several outputs."""

from .bindings import CFunction, Routine

# The first operand is an offset in bytes.
ROUTINES: dict[str, Routine] = {
    "pack": CFunction(
        "{1.c_type} element = {1}; __builtin_memcpy((char *){2} + {0}, &element, sizeof element);",
        work=lambda *shapes: 1,
    ),
    "unpack": CFunction(
        "__builtin_memcpy({2}, (char *){1} + {0}, sizeof({2.c_type}));", work=lambda *shapes: 1
    ),
}
