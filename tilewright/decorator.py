"""The `@tilewright.jit` decorator, and pickling of the functions that it returns."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial, update_wrapper
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any, NamedTuple, overload

from tilewright.dispatch.dispatcher import Dispatcher, VariantSets
from tilewright.errors import KernelError
from tilewright.kernel_handle import Kernel
from tilewright.sources.functions import SourceBundle
from tilewright.sources.revisions import Revision, receive_revisions, save_revision
from tilewright.sources.wrappers import get_kernel_function, unwrap_function


class _PickledState(NamedTuple):
    function: Callable[..., Any]
    target: str
    sizes: Mapping[str, int] | None
    identifier: bytes
    revisions: set[tuple[str, Revision]]
    dynamic: bool | None = None


class Jitted(Dispatcher):
    """A function that runs as compiled code. `py_func` is the original.

    It is pickled as a function of its name would be: by reference under `pickle`, and by value if
    cloudpickle finds it in `__main__`. `__reduce__` cannot tell which pickler calls it, so it
    returns two proxy functions that are named as attributes of this object. The pickler decides.
    """

    __qualname__: str

    def __init__(
        self,
        function: Callable[..., Any],
        target: str,
        sizes: Mapping[str, int] | None,
        dynamic: bool | None = None,
    ) -> None:
        if not callable(function):
            raise KernelError(f"`jit` takes a function, and options by keyword, not {function!r}")
        if not isinstance(dynamic, bool | None):
            raise KernelError(f"`dynamic` must be None, True or False, not {dynamic!r}")
        self._initialize(function, target, sizes, dynamic, os.urandom(16), {})
        if python_function := unwrap_function(function):
            save_revision(python_function.__code__)

    def _initialize(
        self,
        function: Callable[..., Any],
        target: str,
        sizes: Mapping[str, int] | None,
        dynamic: bool | None,
        identifier: bytes,
        variant_sets: VariantSets,
    ) -> None:
        # Source capture is deferred to the first call, when later globals are defined too.
        read_kernel = partial(Kernel.from_source, function, None, target, sizes, dynamic=dynamic)
        super().__init__(read_kernel, variant_sets)
        update_wrapper(self, function, updated=())
        self.py_func, self._options, self._identifier = function, (target, sizes), identifier
        self._dynamic = dynamic

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        """Bind `instance` as the first argument, as a function in a class does."""
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        if _find_attribute(self.__module__, getattr(self, "__qualname__", "")) is self:
            return _find_or_create, (self._identity_proxy,), self._state_proxy
        return _find_or_create, (None,), self._export_state()

    def __setstate__(self, state: _PickledState | Callable[[], _PickledState]) -> None:
        if "py_func" in vars(self):
            return
        state = state() if callable(state) else state
        function, target, sizes, identifier, revisions, dynamic = state
        receive_revisions(revisions)
        self._initialize(
            function, target, sizes, dynamic, identifier, _get_shared_variants(identifier)
        )

    def _export_state(self) -> _PickledState:
        """Return the state to pickle. It includes source files, which the receiver may lack."""
        revisions = set(self._resolver.revisions)
        # The unpickled copy raises the same error when it is called.
        with suppress(KernelError):
            revisions |= SourceBundle(get_kernel_function(self.py_func)).revisions
        return _PickledState(
            self.py_func, *self._options, self._identifier, revisions, self._dynamic
        )

    @cached_property
    def _identity_proxy(self) -> Callable[[], None]:
        """A proxy with no references, so that the state may include a caller of this function."""
        return self._name_proxy(lambda: None, "_identity_proxy")

    @cached_property
    def _state_proxy(self) -> Callable[[], object]:
        state = _DeferredState(self._export_state)
        return self._name_proxy(lambda: state, "_state_proxy")

    def _name_proxy[F: Callable[..., Any]](self, proxy: F, attribute: str) -> F:
        proxy.__module__, proxy.__qualname__ = self.__module__, f"{self.__qualname__}.{attribute}"
        return proxy

    def __repr__(self) -> str:
        return f"<tilewright.jit of {self.py_func!r}>"


class _DeferredState:
    """Unpickles as the state that `export_state` returned at pickling time."""

    def __init__(self, export_state: Callable[[], _PickledState]) -> None:
        self._export_state = export_state

    def __reduce__(self) -> tuple[Any, ...]:
        return _PickledState, tuple(self._export_state())


def _find_attribute(module: str, qualified_name: str) -> object:
    """Return `qualified_name` of `module`, or None if it is not imported or has no such name."""
    with suppress(AttributeError, KeyError):
        return attrgetter(qualified_name)(sys.modules[module])
    return None


def _find_or_create(proxy: FunctionType | None) -> object:
    """Return the owner of a `proxy` that was pickled by reference, or else an empty `Jitted`."""
    if proxy and _find_attribute(proxy.__module__, proxy.__qualname__) is proxy:
        return _find_attribute(proxy.__module__, proxy.__qualname__.rpartition(".")[0])
    return Jitted.__new__(Jitted)


@lru_cache(maxsize=32)
def _get_shared_variants(identifier: bytes) -> VariantSets:
    """Return the variants shared by all unpickled copies of the function `identifier`.

    A worker process unpickles the function once for each task, and must not rebuild it each time.
    """
    return {}


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    target: str = ...,
    sizes: Mapping[str, int] | None = ...,
    dynamic: bool | None = ...,
) -> Jitted: ...
@overload
def jit(
    *, target: str = ..., sizes: Mapping[str, int] | None = ..., dynamic: bool | None = ...
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    target: str = "cpu",
    sizes: Mapping[str, int] | None = None,
    dynamic: bool | None = None,
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Compile a function as `best` does, once for each signature that it is called with.

    By default, a size or a loop count that changes becomes a run-time value. With `dynamic=True`,
    all are from the first call, and with `dynamic=False`, none is.
    """
    decorate = partial(Jitted, target=target, sizes=sizes, dynamic=dynamic)
    return decorate if function is None else decorate(function)
