"""Fuzzes a parser with Atheris: `python -m tools.fuzz source|recipe [-max_total_time=600]`.

An input must produce code or a user error. Any other outcome, or a 30 s timeout, is saved.
"""

import json
import random
import re
import runpy
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import atheris
import numpy as np

with atheris.instrument_imports(include=["compiler"]):
    from compiler.errors import UserError
    from compiler.frontend.parsed_kernel import ParsedKernel
    from compiler.frontend.syntax.source_module import Source
    from compiler.ir.signature import ArrayType
    from compiler.pipeline import emit_kernel
    from compiler.scheduling.recipe import parse_recipe, serialize_recipe
    from compiler.target import ARCHITECTURES, Gpu, Target

from search_spaces.space import SearchSpace

KERNEL_PATHS = sorted((Path(__file__).parents[1] / "benchmarks").glob("[ku]*/*.py"))
TARGETS = Target(ARCHITECTURES["avx2"]), Target.from_gpu(90, Gpu())
# Random byte mutations seldom parse, so most mutations replace a token by one of its class.
TOKEN_PATTERN = re.compile(r'"[^"\n]*"|\w+|[-+*/@%<>=!&|^~]+|\s+|.')
BOUNDARY_VALUES = ["0", "1", "-1", "2147483648", "9223372036854775808", "1e999", "0.5"]


def build_program(source: str):
    kernel = ParsedKernel(Source(source, "kernel"))
    declared_ranks = dict(re.findall(r"(\w+)=(\d)", source.partition("\n")[0]))
    ranks = {name: int(declared_ranks.get(name, 2)) for name in kernel.parameters}
    argument_types = {
        name: ArrayType("float64", (24,) * rank) if rank else 3 for name, rank in ranks.items()
    }
    return kernel.build_program(*kernel.bind_arguments(argument_types, {}, {}))


def load_seed_sources() -> list[str]:
    """Return each benchmark kernel's source, after a comment with its parameters' ranks."""
    seeds = []
    for path in KERNEL_PATHS:
        text, module = path.read_text(), runpy.run_path(str(path))
        names, args = (
            module["kernel"].__code__.co_varnames,
            module["inputs"]("tiny", np.random.default_rng(0)),
        )
        ranks = " ".join(
            f"{name}={np.ndim(value)}" for name, value in zip(names, args, strict=False)
        )
        seeds.append(f"# {ranks}\n{text.partition('def inputs')[0]}")
    return seeds


def fuzz_source(data: bytes) -> None:
    with suppress(UserError):
        emit_kernel(build_program(data.decode(errors="replace")), [], TARGETS[0])


def create_recipe_fuzzer():
    """Return the seeds and the fuzz target. An input's first byte selects program and target."""
    cases, seeds = [], []
    for source in load_seed_sources():
        with suppress(UserError):
            program = build_program(source)
            for target in TARGETS:
                space = SearchSpace(program, target)
                seeds.append(
                    chr(len(cases))
                    + json.dumps(serialize_recipe(space.build_recipe(space.initial_points[0])))
                )
                cases.append((program, target))

    def fuzz_recipe(data: bytes) -> None:
        try:
            steps = json.loads(data[1:])
        except RecursionError, ValueError:
            return
        program, target = cases[data[0] % len(cases)]
        with suppress(UserError):
            emit_kernel(program, parse_recipe(steps), target)

    return seeds, fuzz_recipe


def classify_token(token: str) -> object:
    return (
        token[0] == '"',
        token[0].isdigit(),
        token[0].isalpha(),
        token.isspace(),
        token in "()[]{},:.",
    )


def create_mutator(seeds: list[str]):
    tokens_by_class: dict[object, list[str]] = {classify_token("0"): BOUNDARY_VALUES * 4}
    for token in sorted({match for seed in seeds for match in TOKEN_PATTERN.findall(seed)}):
        tokens_by_class.setdefault(classify_token(token), []).append(token)

    def mutate_input(data: bytes, max_size: int, seed: int) -> bytes:
        generator, tokens = (
            random.Random(seed),
            TOKEN_PATTERN.findall(data.decode(errors="replace")),
        )
        mutable_indices = [
            index for index, token in enumerate(tokens) if not any(classify_token(token)[3:])
        ]
        if not mutable_indices or generator.random() < 0.2:
            return atheris.Mutate(data, max_size)
        position = generator.choice(mutable_indices)
        similar_tokens = [
            token for token in tokens if classify_token(token) == classify_token(tokens[position])
        ]
        tokens[position] = generator.choice(
            generator.choice(
                [
                    similar_tokens,
                    tokens_by_class.get(classify_token(tokens[position]), similar_tokens),
                ]
            )
        )
        return "".join(tokens).encode()[:max_size]

    return mutate_input


def main() -> None:
    mode, *options = sys.argv[1:]
    seeds, fuzz_target = {
        "source": lambda: (load_seed_sources(), fuzz_source),
        "recipe": create_recipe_fuzzer,
    }[mode]()
    corpus = Path(mkdtemp(prefix=f"fuzz-{mode}-"))
    for index, seed in enumerate(seeds):
        (corpus / str(index)).write_text(seed)
    settings = ["-max_total_time=600", "-timeout=30", f"-artifact_prefix={corpus}/", *options]
    atheris.Setup(
        [sys.argv[0], str(corpus), *settings], fuzz_target, custom_mutator=create_mutator(seeds)
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
