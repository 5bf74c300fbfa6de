"""The functions, methods and attributes that a kernel may use, each registered by name."""

from compiler.frontend.library import (
    concatenation,  # noqa: F401
    copies,  # noqa: F401
    creation,  # noqa: F401
    dace,  # noqa: F401
    elementwise,  # noqa: F401
    enumerations,  # noqa: F401
    fourier_transforms,  # noqa: F401
    iteration,  # noqa: F401
    linear_algebra,  # noqa: F401
    objects,  # noqa: F401
    python_builtins,  # noqa: F401
    quantiles,  # noqa: F401
    random_generators,  # noqa: F401
    reductions,  # noqa: F401
    shape_manipulation,  # noqa: F401
    sorting,  # noqa: F401
    statistics,  # noqa: F401
    vectorization,  # noqa: F401
)
from compiler.frontend.library.containers import (
    container_calls,  # noqa: F401
    list_methods,  # noqa: F401
    value_streams,  # noqa: F401
)
from compiler.frontend.library.matrices import factorizations, solvers  # noqa: F401
