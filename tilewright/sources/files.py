"""Reads a kernel file, and the modules that it imports from its directory or its package."""

import ast
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from tilewright.abi.module_names import get_package_name, resolve_module_name, split_module_name
from tilewright.errors import KernelError
from tilewright.json_types import Json
from tilewright.sources.definitions import MAX_MODULES, parse_source
from tilewright.sources.libraries import LIBRARIES


def read_file_source(path: Path, function: str | None) -> Json:
    """Return the `kernel` field of a request for the Python file `path`."""
    kernel = _read_source(path)
    modules: dict[str, Json] = {}
    worklist = list(_find_imports(kernel, None))
    for name in worklist:
        if name in modules or name.partition(".")[0] in LIBRARIES or len(modules) == MAX_MODULES:
            continue
        # An unreadable module may be unused. If it is used, the service rejects that line.
        with suppress(KernelError):
            ancestor_level, parts = split_module_name(name)
            directory = path.absolute().parent if ancestor_level else path.parent
            for _ in range(ancestor_level or 0):
                directory = directory.parent
            if module := _read_module(directory.joinpath(*parts), is_package=not parts):
                modules[name] = module
                worklist += _find_imports(module, name)
    return kernel | {"function": function, "modules": modules}


def _read_source(path: Path) -> Json:
    try:
        with tokenize.open(path) as file:
            return {"source": file.read(), "filename": str(path)}
    except OSError as error:
        raise KernelError(f"cannot read {path}: {error.strerror}") from error
    except (SyntaxError, UnicodeError) as error:
        raise KernelError(f"cannot read {path}: {error}. Save it as UTF-8.") from error


def _read_module(stem: Path, is_package: bool) -> Json | None:
    """Return the source of the package, module or namespace package at `stem`, or None."""
    for path in (stem / "__init__.py", *([] if is_package else [stem.with_suffix(".py")])):
        if path.is_file():
            return _read_source(path)
    is_namespace = is_package or (stem.is_dir() and any(stem.glob("*.py")))
    return {"source": "", "filename": str(stem)} if is_namespace else None


def _find_imports(module: Json, module_name: str | None) -> Iterator[str]:
    """Yield the imported dotted names that may be modules, each after its parent packages."""
    package = get_package_name(module_name, module["filename"])
    for node in ast.walk(parse_source(module["source"])):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = f"{resolve_module_name(package, node.level, node.module)}."
            for alias in () if prefix.startswith(".") else node.names:
                yield from accumulate((prefix + alias.name).split("."), "{}.{}".format)
