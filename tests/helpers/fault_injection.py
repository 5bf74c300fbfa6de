"""A runner that injects C code into each candidate."""

from dataclasses import replace
from functools import partial
from itertools import count

from workers.local_runner import LocalRunner

BUSY_LOOP = "for (volatile int n = 0; n < 3000000; n++);"


class InjectingRunner(LocalRunner):
    """Injects the C code `get_injected_code(index)` into each candidate. 0 is the baseline."""

    def __init__(self, get_injected_code):
        super().__init__()
        self.get_injected_code, self.counter, self.retime_calls = get_injected_code, count(), []

    def open(self, job_spec, initial_recipes=()):
        session, _ = super().open(job_spec)
        builder, self.index_by_source = session.builder, {}
        builder.build_module = partial(self.build_module, builder.build_module)
        session.retime_candidates = partial(self.retime_candidates, session.retime_candidates)
        # Serial builds give each recipe a deterministic index.
        session.build_candidates = lambda recipes: [
            builder.build_candidates([recipe])[0] for recipe in recipes
        ]
        return session, session.build_candidates(initial_recipes)

    def build_module(self, build, module):
        if module.source not in self.index_by_source:
            self.index_by_source[module.source] = next(self.counter)
        index = self.index_by_source[module.source]
        code = f"{self.get_injected_code(index)} /* {index} */"
        before, end, after = module.source.rpartition("return 0;")
        return build(replace(module, source=before + code + end + after, object_sources=()))

    def retime_candidates(self, retime, candidates, seconds):
        self.retime_calls.append(candidates)
        return retime(candidates, seconds)
