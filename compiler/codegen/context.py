"""The state in which printers record what their output depends on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from compiler.codegen.artifact import Requirement
from compiler.codegen.dialect import C_DIALECT, Dialect
from compiler.ir.nodes import CheckError


@dataclass
class SupportCode:
    """Fixed definitions, keyed by symbol, of which a file includes only those that it requires.

    `dependencies` maps a symbol to those that its definition references, which must precede it in
    `definitions`.
    """

    definitions: Mapping[str, str]
    dependencies: Mapping[str, Sequence[str]] = field(default_factory=dict)
    _required_symbols: set[str] = field(default_factory=set, init=False)

    def require_symbol(self, symbol: str) -> str:
        """Include the definition of `symbol` and of its dependencies, and return `symbol`."""
        self._required_symbols.add(symbol)
        for dependency in self.dependencies.get(symbol, ()):
            self.require_symbol(dependency)
        return symbol

    def get_required_definitions(self) -> list[str]:
        required_symbols = self._required_symbols
        return [text for symbol, text in self.definitions.items() if symbol in required_symbols]


@dataclass(frozen=True)
class CodegenContext:
    """The state that the printers of one translation unit share.

    `helper_functions` maps each name to its definition, with callees before their callers.
    `routines` are the manifest's entries of that name, in order.
    """

    support: SupportCode
    dialect: Dialect = C_DIALECT
    requirements: set[Requirement] = field(default_factory=set)
    helper_functions: dict[str, str] = field(default_factory=dict)
    failures: list[CheckError] = field(default_factory=list)
    routines: dict[str, None] = field(default_factory=dict)

    @property
    def libraries(self) -> tuple[str, ...]:
        """The names of the required libraries, as the manifest lists them."""
        libraries = (Requirement.OPENBLAS, Requirement.CUBLAS)
        return tuple(library.value for library in libraries if library in self.requirements)

    def register_failure(self, failure: CheckError) -> int:
        """Return the status code of `failure`: its index in `failures` plus one."""
        for status, registered in enumerate(self.failures, 1):
            if (registered, registered.position) == (failure, failure.position):
                return status
        self.failures.append(failure)
        return len(self.failures)


@dataclass
class FunctionEffects:
    """Counts of the constructs printed in one C function that affect the code around them."""

    jump_count: int = 0
    nontemporal_store_count: int = 0
    checked_gather_count: int = 0
