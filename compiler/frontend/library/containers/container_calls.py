"""Built-in functions that create a container, or whose arguments may be one or may be None."""

from functools import partial

from compiler.errors import KernelError
from compiler.frontend.library import registry
from compiler.frontend.library.containers.hash_tables import HashTable, allow_any_order, create_dict
from compiler.frontend.library.containers.lists import call_source
from compiler.frontend.library.dicts import Dict, read_mapping
from compiler.frontend.library.iteration import unpack_iterable, visit_items
from compiler.frontend.tensors.container_identity import Container
from compiler.frontend.tensors.container_sites import Usage
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.optional_values import require_value
from compiler.frontend.tensors.values import Function, MaybeNone, Method, QualifiedName, Value

_ACCEPT_NONE = tuple(
    f"builtins.{name}" for name in ("print", "str", "repr", "format", "isinstance", "dict")
)


def call_library(
    call: registry.Handler, callee: Value, /, *args: Value, **keywords: Value
) -> Value:
    """Return `call(callee, ...)`, unless `callee` has a handler of its own for a container."""
    name = callee.name if isinstance(callee, QualifiedName | Function) else ""
    is_library = isinstance(callee, type | Method) or (name and not name.startswith("container."))
    if is_library and name not in _ACCEPT_NONE:
        args = tuple(map(_require_optional_value, args))
        keywords = {key: _require_optional_value(value) for key, value in keywords.items()}
    if args and isinstance(args[0], Container) and name in registry.CONTAINER_FUNCTIONS:
        return registry.call_handler(name, registry.CONTAINER_FUNCTIONS[name], *args, **keywords)
    if name in ("builtins.min", "builtins.max") and keywords:
        return registry.call_handler(
            name, partial(_find_extreme, name == "builtins.max"), *args, **keywords
        )
    return call(callee, *args, **keywords)


def _require_optional_value(value: Value) -> Value:
    return require_value(value) if isinstance(value, MaybeNone) else value


def _find_extreme(
    is_max: bool, first: Value, /, *others: Value, key: Value = None, **options: Value
) -> Value:
    if options.keys() - {"default"} or (options and others):
        raise KernelError("`min` and `max` take `key`, and `default` for one iterable")
    items = (first, *others) if others else first if key else allow_any_order(first)
    return call_source("find_extreme", items, key, is_max, tuple(options.values()))


@registry.register_function("builtins.dict")
def build_dict(source: Value = (), /, **keywords: Value) -> Value:
    """Return a hash table if the keys are integers, and else a dict with constant keys."""
    containers = get_builder().containers
    if isinstance(source, HashTable) or (
        not keywords and not isinstance(source, Dict) and _has_integer_keys(source)
    ):
        return create_dict(source)
    site = containers.get_site() if containers.table.is_enabled else None
    items = read_mapping(source) | keywords
    if site and Usage.STORED in site.usage and not items:
        return create_dict()
    result = Dict.from_items(items)
    result.site = None if items else site
    return result


def _has_integer_keys(pairs: Value) -> bool:
    restore, keys = get_builder().create_checkpoint(), list[Value]()
    visit_items(pairs, lambda pair: keys.extend(unpack_iterable(pair)[:1]))
    restore()
    return any(not isinstance(key, str) for key in keys) or (
        isinstance(pairs, Container) and not keys
    )
