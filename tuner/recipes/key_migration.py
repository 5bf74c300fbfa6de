"""Keeps stored recipes findable when a new version gives their kernels or targets other keys."""

import logging
import re
from contextlib import suppress
from dataclasses import asdict
from threading import Event, Lock

from sqlalchemy.exc import NoResultFound, SQLAlchemyError

from compiler.errors import UserError
from compiler.frontend.interpreter.decorators import DECORATOR_VARIABLE
from compiler.target import Target
from storage import models
from storage.store import Store
from tuner.analysis.analyzed_kernel import AnalyzedKernel
from tuner.analysis.cache import AnalysisCache
from tuner.analysis.subprocess_runner import AnalysisLimitError
from tuner.recipes.repository import Incumbent, RecipeRepository
from tuner.requests import KernelSource, ModuleSource, SpaceRequest
from tuner.targets import create_target_row, parse_target_row
from workers.ray_backend.version import compute_code_version

_log = logging.getLogger(__name__)
_REKEY_LOCK = Lock()
_DECORATOR_LINE = re.compile(rf"^{DECORATOR_VARIABLE} = .*\n", re.MULTILINE)


def create_kernel_row(analyzed_kernel: AnalyzedKernel, request: dict[str, object]) -> models.Kernel:
    return models.Kernel(
        fingerprint=analyzed_kernel.fingerprint,
        request=request,
        version=compute_code_version(),
        **asdict(analyzed_kernel.structural_key),
    )


def rekey_targets(store: Store) -> None:
    """Rename each stored target whose description now gives another name."""
    for row in store.list_targets():
        if (target := parse_target_row(row)).name != row.name:
            store.rekey_target(row.name, create_target_row(target))


def rekey_kernels(store: Store, analysis_cache: AnalysisCache, closing: Event) -> None:
    """Recompute the fingerprints of the kernels that other versions stored.

    A kernel that fails, such as a model that is no longer uploaded, is retried at the next start.
    """
    for old_fingerprint in store.list_outdated_kernels(compute_code_version()):
        if closing.is_set():
            return
        _rekey_kernel(store, analysis_cache, old_fingerprint)


def _rekey_kernel(
    store: Store, analysis_cache: AnalysisCache, old_fingerprint: str, function: str | None = None
) -> None:
    """Recompute one fingerprint. With `function`, skip a kernel of another name."""
    try:
        request = store.get_kernel(old_fingerprint).request
        if function and request["kernel"].get("function") not in (function, None):
            return
        row = create_kernel_row(analysis_cache.analyze_stored_request(request), request)
        with _REKEY_LOCK:
            store.rekey_kernel(old_fingerprint, row)
    except NoResultFound:
        _log.debug(
            "a stored kernel was rekeyed by another thread", extra={"kernel": old_fingerprint}
        )
    except (UserError, SQLAlchemyError, AnalysisLimitError, ValueError) as error:
        _log.warning(
            "a stored kernel could not be rekeyed",
            extra={"kernel": old_fingerprint, "reason": str(error)},
        )


def find_older_incumbent(
    store: Store,
    analysis_cache: AnalysisCache,
    repository: RecipeRepository,
    analyzed_kernel: AnalyzedKernel,
    request: SpaceRequest,
    target: Target,
) -> Incumbent | None:
    """Return a recipe that an older version stored for the kernel under another key.

    `rekey_kernels` may not have reached it yet. Older clients also did not report that a function
    was Numba's or DaCe's, so its recipe is that of the plain function.
    """
    for old_fingerprint in store.list_outdated_kernels(compute_code_version()):
        _rekey_kernel(store, analysis_cache, old_fingerprint, analyzed_kernel.function)
    libraries = request.allowed_libraries
    if incumbent := repository.find_incumbent(analyzed_kernel, target, libraries=libraries):
        return incumbent
    if (kernel := _remove_decorators(request.kernel)) == request.kernel:
        return None
    with suppress(UserError, AnalysisLimitError):
        plain_kernel = analysis_cache.analyze_kernel(request.model_copy(update={"kernel": kernel}))
        if incumbent := repository.find_incumbent(plain_kernel, target, libraries=libraries):
            steps = incumbent.row.document
            recipe = analysis_cache.try_apply_recipe(analyzed_kernel, steps, target)
            return None if recipe is None else incumbent
    return None


def _remove_decorators(kernel: KernelSource) -> KernelSource:
    def remove_line[T: (KernelSource, ModuleSource)](module: T) -> T:
        source = module.source and _DECORATOR_LINE.sub("", module.source)
        return module.model_copy(update={"source": source})

    modules = {name: remove_line(module) for name, module in kernel.modules.items()}
    return remove_line(kernel).model_copy(update={"modules": modules})
