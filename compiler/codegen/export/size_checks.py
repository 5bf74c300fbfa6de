"""Generates the C code with which an export checks its run-time sizes."""

from tilewright.abi.manifest import Manifest, SizeExpression

_FUNCTION_NAMES = {"//": "floor_divide", "min": "minimum", "max": "maximum"}
_DEFINITIONS = """\

/* Products of sizes may exceed 64 bits. */
__extension__ typedef __int128 wide_size;
static inline wide_size floor_divide(wide_size a, wide_size b) { return a / b - (a % b < 0); }
static inline wide_size minimum(wide_size a, wide_size b) { return a < b ? a : b; }
static inline wide_size maximum(wide_size a, wide_size b) { return a > b ? a : b; }
"""


def print_size(expression: SizeExpression) -> str:
    """Return `expression` in C, where the run-time sizes are `size0`, `size1` and so on."""
    if isinstance(expression, int):
        return str(expression)
    name, *operands = expression
    if name == "size":
        return f"size{operands[0]}"
    text, *others = map(print_size, operands)
    if name not in _FUNCTION_NAMES:
        return f"({f' {name} '.join([text, *others])})"
    for other in others:
        text = f"{_FUNCTION_NAMES[name]}({text}, {other})"
    return text


class SizeChecks:
    """The conditions of the run-time sizes of `manifest`, which follow `scalar_count` scalars."""

    def __init__(self, manifest: Manifest, scalar_count: int) -> None:
        self._manifest, self._scalar_count = manifest, scalar_count
        self.conditions = [
            f"size{index} >= {entry.minimum} && size{index} <= {entry.maximum}"
            for index, entry in enumerate(manifest.sizes)
        ]
        self.conditions += [f"{print_size(value)} >= 0" for value in manifest.size_conditions]

    def format_definitions(self) -> str:
        return _DEFINITIONS if self._manifest.sizes else ""

    def format_checks(self) -> str:
        """Return statements that check the sizes in `scalars`, and reserve their scratch memory."""
        if not self._manifest.sizes:
            return ""
        first_index = self._scalar_count
        lines = [
            f"const wide_size size{index} = *(const int64_t *)scalars[{first_index + index}];"
            for index in range(len(self._manifest.sizes))
        ]
        lines += [f"if (!({condition})) return WRONG_SIZES;" for condition in self.conditions]
        lines += [
            f"const wide_size scratch_bytes = {print_size(self._manifest.scratch_bytes)};",
            "if (scratch_bytes > PTRDIFF_MAX) return NO_MEMORY;",
            "if (!reserve_scratch(state, scratch_bytes)) return NO_MEMORY;",
        ]
        return "".join(f"  {line}\n" for line in lines)
