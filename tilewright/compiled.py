"""A compiled kernel that is called like its source function."""

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import tilewright
from tilewright.abi.manifest import parse_manifest
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.dispatch.variants import Variant, VariantSet
from tilewright.errors import TilewrightError
from tilewright.json_types import Json
from tilewright.kernel_handle import Kernel
from tilewright.runtime.device_arrays import copy_to_host
from tilewright.sources.captures import Captures
from tilewright.sources.revisions import Revision, receive_revisions

if TYPE_CHECKING:
    import optuna

type VariantsByTemplate = Sequence[tuple[str, Variant]]


class Compiled(Dispatcher):
    """A callable with the same results and side effects as the kernel.

    A call with a different signature fetches a build for it, in which the sizes that have changed
    are run-time sizes.
    """

    def __init__(self, kernel: Kernel, build: Json, variants: VariantsByTemplate = ()) -> None:
        """If `variants` is empty, `build` must match the captured values of `kernel`."""
        if not variants:
            values = {name: copy_to_host(value) for name, value in kernel.captures.values.items()}
            names = list(kernel.structure.leaves) if kernel.structure else None
            variants = [(kernel.template_key, Variant.load(build, values, names))]
        variant_sets = {
            template_key: VariantSet([variant for key, variant in variants if key == template_key])
            for template_key in dict(variants)
        }
        self._kernel, self._build, self._first_variant = kernel.drop_values(), build, variants[0]
        super().__init__(self._kernel.refresh, variant_sets)
        self._resolver.activate(kernel)
        # Compile the dispatcher now if it is not cached, so the first call is as fast as the rest.
        self._create_native_call()
        self.recipe: list[Json] = build["recipe"]
        self.source: str = build["source"]
        self.match: str = build["match"]
        self.job: str | None = build["job"]
        self.ms: float | None = build["ms"]
        self.verified: bool = build["verified"]

    @cached_property
    def trials(self) -> list[Json]:
        """The trials of the job that found the recipe."""
        if not self.job:
            return []
        with tilewright.Client() as client:
            return client.all_trials(self.job)

    def study(self) -> optuna.Study:
        """Return the job's trials as an Optuna study."""
        if not self.job:
            raise TilewrightError("no job has searched for this recipe: `tune` runs one")
        with tilewright.Client() as client:
            return client.study(self.job)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the current captured values, and the first, general and newest variants.

        For structured arguments, the receiver reads the function and their classes again instead.
        """
        kernel = self._kernel if self._kernel.structure else self._kernel.refresh()
        variant_set = self._resolver.variant_sets.get(kernel.template_key, VariantSet())
        current = [
            (kernel.template_key, variant)
            for variant in (*variant_set.general_variants, *variant_set.variants[-1:])
        ]
        variants = list(dict.fromkeys([self._first_variant, *current]))
        if kernel.generic:
            generic = replace(kernel.generic, captures=Captures(), classes={})
            return _restore_structured, (generic, kernel.revisions, self._build, variants)
        return Compiled, (kernel.freeze(), self._build, variants)

    def __repr__(self) -> str:
        time_suffix = f", {self.ms:.3g} ms" if self.ms else ""
        return f"<Compiled {self._signature_text}, match={self.match}{time_suffix}>"

    def _repr_html_(self) -> str:
        from tilewright.formatting import format_html

        return format_html(self._signature_text, self._build)

    @property
    def _signature_text(self) -> str:
        parameters = parse_manifest(self._build["manifest"]).parameters
        signature = ", ".join(
            f"{parameter.name}: {parameter.type}"
            + f" = {parameter.value}" * (parameter.value is not None)
            for parameter in parameters
            if parameter.name not in self._kernel.captures.variables
        )
        return f"{self._kernel.name}({signature})"


def _restore_structured(
    kernel: Kernel, revisions: Set[tuple[str, Revision]], build: Json, variants: VariantsByTemplate
) -> Compiled:
    receive_revisions(revisions)
    return Compiled(kernel.refresh(), build, variants)
