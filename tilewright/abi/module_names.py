"""The names under which a request holds the modules that relative imports refer to."""

from pathlib import PurePath

# Followed by a count: 0 for the package of the kernel's file, 1 for its parent, and so on.
_ANCESTOR_PREFIX = "_tw_package"


def get_package_name(module_name: str | None, filename: str) -> str:
    """Return the `__package__` of the module `module_name`. None is the kernel's own file."""
    if module_name is None:
        return f"{_ANCESTOR_PREFIX}0"
    is_package = PurePath(filename).name == "__init__.py"
    return module_name if is_package else module_name.rpartition(".")[0]


def resolve_module_name(package: str, level: int, module: str | None) -> str:
    """Return the absolute name of `module`, imported with `level` leading dots in `package`."""
    if not level:
        return module or ""
    root, *subpackages = package.split(".")
    excess = level - 1 - len(subpackages)
    ancestor_level, _ = split_module_name(root)
    if not root or (excess > 0 and ancestor_level is None):
        # Python fails to import this, and no module has the name.
        return "." * level + (module or "")
    if excess > 0:
        root = f"{_ANCESTOR_PREFIX}{(ancestor_level or 0) + excess}"
    return ".".join([root, *subpackages[: max(0, -excess)], *filter(None, [module])])


def split_module_name(name: str) -> tuple[int | None, list[str]]:
    """Return the number of the ancestor package that contains `name`, if any, and its path."""
    root, *path = name.split(".")
    count = root.removeprefix(_ANCESTOR_PREFIX)
    is_ancestor = count != root and count.isdecimal() and len(count) < 4
    return (int(count), path) if is_ancestor else (None, [root, *path])
