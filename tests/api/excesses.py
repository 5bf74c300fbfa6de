"""Requests that exceed a limit, each with a fragment of the expected error message."""

from tests.helpers.compilation import create_matmul_request


def create_request(source, shape="8", **fields):
    return {"kernel": {"source": source}, "arguments": {"a": f"float64[{shape}]"}} | fields


def create_function_request(*lines):
    return create_request("def f(a):\n" + "".join(f"    {line}\n" for line in lines))


def create_exponential_request(depth, body):
    """Return a request with `depth` helper functions, each calling the previous one twice."""
    helpers = [f"def g{n + 1}(a): return {body.format(g=f'g{n}')}" for n in range(depth)]
    source = "\n".join(["def g0(a): return a + 1", *helpers, f"def f(a): return g{depth}(a)"])
    return create_request(source) | {"kernel": {"source": source, "function": "f"}}


OVER_LIMIT_REQUESTS = {
    "source": (create_function_request("return a #" + "x" * (1 << 20)), "long"),
    "brackets": (create_function_request("return " + "(" * 500 + "a" + ")" * 500), "nested"),
    "operators": (create_function_request("return a" + " + a" * 100_000), "nested"),
    "loops": (
        create_function_request(
            *(" " * n + f"for i{n} in range(8):" for n in range(30)), " " * 30 + "a[0] += 1"
        ),
        "24",
    ),
    "recursion": (create_function_request("return f(a) + 1"), "24 deep"),
    "inlining": (create_exponential_request(22, "{g}({g}(a))"), "too long"),
    "inlining sums": (create_exponential_request(22, "{g}(a) + {g}(a * 2)"), "too long"),
    "inlining scalars": (create_exponential_request(22, "{g}(1) + {g}(2)"), "too long"),
    "statements": (create_function_request(*["a[1:] += a[0]"] * 50_000), "too long"),
    "shared terms": (
        create_function_request("x = a[0]", *["x = x * x + x"] * 50_000, "return x"),
        "too long",
    ),
    "power": (create_function_request("return a * 9 ** 9 ** 9"), "too large"),
    "shift": (create_function_request("return a * (1 << 10 ** 12)"), "too large"),
    "tuple": (create_function_request("t = (1,) * 10 ** 10", "return a"), "too long"),
    "doubled tuple": (
        create_function_request("t = (1,)", *["t = t + t"] * 60, "return a"),
        "too long",
    ),
    "arrays": (create_request("def f(a): return a * 2", "10**7, 10**7"), "GB"),
    "temporaries": (
        create_function_request(
            "t = np.ones((10**6, 10**6))", "t[3] = a[0]", "return t[int(a[1])].sum()"
        ),
        "GB",
    ),
    "sizes": (create_request("def f(a): return a * 2", "9**9**9"), "too large"),
    "seconds": (create_matmul_request(budget={"seconds": 1e9}), "budget.seconds"),
    "trials": (create_matmul_request(budget={"trials": 10**9}), "budget.trials"),
    "steps": (create_matmul_request(start=[{"step": "unroll", "loop": "i"}] * 30_000), "20000"),
    "unrolling": (
        create_matmul_request(
            999, 999, 999, start=[{"step": "unroll", "loop": loop} for loop in "ijk"]
        ),
        "2048",
    ),
    "constraints": (create_matmul_request(constraints=["tile_i < 9 ** 9 ** 9"]), "too large"),
}
