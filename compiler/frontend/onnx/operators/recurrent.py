"""Recurrent layers. The input projections of all time steps are one product for each direction.

The targets of `for` statements are frozen: they name loops in stored keys and recipes.
"""

from typing import Any

import numpy as np

_WITH_BETA = ("affine", "scaledtanh", "hardsigmoid")
_WITH_ALPHA = (*_WITH_BETA, "leakyrelu", "thresholdedrelu", "elu")


def _apply_activation(x: Any, name: str, alpha: Any, beta: Any) -> Any:
    def get_default(value: Any, default: float) -> Any:
        return default if value is None else value

    if name == "sigmoid":
        return 1 / (1 + np.exp(-x))
    if name == "tanh":
        return np.tanh(x)
    if name == "relu":
        return np.maximum(x, 0)
    if name == "affine":
        return get_default(alpha, 1) * x + get_default(beta, 0)
    if name == "leakyrelu":
        return np.where(x < 0, get_default(alpha, 0.01) * x, x)
    if name == "thresholdedrelu":
        return np.where(x > get_default(alpha, 1), x, 0)
    if name == "scaledtanh":
        return get_default(alpha, 1) * np.tanh(get_default(beta, 1) * x)
    if name == "hardsigmoid":
        return np.clip(get_default(alpha, 0.2) * x + get_default(beta, 0.5), 0, 1)
    if name == "elu":
        return np.where(x < 0, get_default(alpha, 1) * np.expm1(x), x)
    if name == "softsign":
        return x / (1 + np.abs(x))
    if name == "softplus":
        return np.logaddexp(x, 0)
    raise ValueError("one of `activations` is not defined")


def _resolve_activations(names: Any, defaults: Any, alphas: Any, betas: Any, w: Any) -> Any:
    """Return for each direction the name, alpha and beta of each activation.

    Only the functions that have such a parameter consume an item of `alphas` or `betas`.
    """
    names, count = names or defaults * len(w), len(defaults)
    if len(names) < count * len(w):
        raise ValueError("`activations` has too few items")

    def get_parameter(values: Any, consumers: Any, n: int) -> Any:
        index = sum([name in consumers for name in names[:n]])
        return values[index] if index < len(values) else None

    activations = [
        (names[n], get_parameter(alphas, _WITH_ALPHA, n), get_parameter(betas, _WITH_BETA, n))
        for n in range(len(names))
    ]
    return [activations[d * count : (d + 1) * count] for d in range(len(w))]


def _activate_gate(x: Any, activation: Any, clip: Any) -> Any:
    return _apply_activation(x if clip is None else np.clip(x, -clip, clip), *activation)


def _split_gates(values: Any, count: int) -> Any:
    size = values.shape[-1] // count
    return [values[..., n * size : (n + 1) * size] for n in range(count)]


def _run_layer(
    compute_step: Any,
    gate_count: int,
    x: Any,
    w: Any,
    r: Any,
    bias: Any,
    lengths: Any,
    initial_states: Any,
    direction: str,
    hidden_size: Any,
    layout: int,
) -> Any:
    """Return the outputs of all time steps, followed by the final states.

    `compute_step(d, projection, recurrent_bias, *states)` returns the next states of direction `d`,
    of which the first is the output. A sequence that is shorter than `x` has outputs of zero.
    """
    if direction not in ("forward", "reverse", "bidirectional"):
        raise ValueError("this `direction` is not defined")
    direction_count, size = 1 + (direction == "bidirectional"), hidden_size or r.shape[-1]
    width = gate_count * size

    def swap_batch_axis(values: Any) -> Any:
        return np.swapaxes(values, 0, 1) if layout else values

    step_count, batch_size, input_size = swap_batch_axis(x).shape
    if (w.shape, r.shape) != ((direction_count, width, input_size), (direction_count, width, size)):
        raise ValueError("the weights do not fit the input, `direction` or `hidden_size`")
    bias = np.zeros((direction_count, 2 * width), x.dtype) if bias is None else bias
    shape = (direction_count, batch_size, size)
    states = [
        np.zeros(shape, x.dtype) if initial is None else swap_batch_axis(initial).copy()
        for initial in initial_states
    ]
    y = np.empty((step_count, *shape), x.dtype)

    def run_direction(d: int) -> None:
        projections = swap_batch_axis(x) @ w[d].T + bias[d, :width]
        for step in range(step_count):
            t = step_count - 1 - step if d or direction == "reverse" else step
            previous = [state[d] for state in states]
            updated = compute_step(d, projections[t], bias[d, width:], *previous)
            y[t, d] = _select_active(lengths, t, updated[0], 0)
            for state, values in tuple(zip(previous, updated, strict=True)):
                state[...] = _select_active(lengths, t, values, state)

    for d in tuple(range(direction_count)):
        run_direction(d)
    return (y.transpose(2, 0, 1, 3) if layout else y, *[swap_batch_axis(state) for state in states])


def _select_active(lengths: Any, t: int, active: Any, inactive: Any) -> Any:
    return active if lengths is None else np.where(t < lengths[:, None], active, inactive)


def RNN(
    x: Any,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    initial_h: Any = None,
    *,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    activations: Any = None,
    clip: Any = None,
    direction: str = "forward",
    hidden_size: Any = None,
    layout: int = 0,
) -> Any:
    functions = _resolve_activations(activations, ("tanh",), activation_alpha, activation_beta, w)

    def compute_step(d: int, projection: Any, recurrent_bias: Any, h: Any) -> Any:
        return (_activate_gate(h @ r[d].T + projection + recurrent_bias, functions[d][0], clip),)

    return _run_layer(
        compute_step, 1, x, w, r, bias, lengths, (initial_h,), direction, hidden_size, layout
    )


def GRU(
    x: Any,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    initial_h: Any = None,
    *,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    activations: Any = None,
    clip: Any = None,
    direction: str = "forward",
    hidden_size: Any = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> Any:
    defaults, size = ("sigmoid", "tanh"), r.shape[-1]
    functions = _resolve_activations(activations, defaults, activation_alpha, activation_beta, w)

    def compute_step(d: int, projection: Any, recurrent_bias: Any, h: Any) -> Any:
        f, g = functions[d]
        x_update, x_reset, x_candidate = _split_gates(projection, 3)
        b_update, b_reset, b_candidate = _split_gates(recurrent_bias, 3)
        gate_count = 3 if linear_before_reset else 2
        products = _split_gates(h @ r[d, : gate_count * size].T, gate_count)
        reset = _activate_gate(x_reset + products[1] + b_reset, f, clip)
        if linear_before_reset:
            recurrent = reset * (products[2] + b_candidate)
        else:
            recurrent = (reset * h) @ r[d, 2 * size :].T + b_candidate
        update = _activate_gate(x_update + products[0] + b_update, f, clip)
        return ((1 - update) * _activate_gate(x_candidate + recurrent, g, clip) + update * h,)

    return _run_layer(
        compute_step, 3, x, w, r, bias, lengths, (initial_h,), direction, hidden_size, layout
    )


def LSTM(
    x: Any,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    initial_h: Any = None,
    initial_c: Any = None,
    peepholes: Any = None,
    *,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    activations: Any = None,
    clip: Any = None,
    direction: str = "forward",
    hidden_size: Any = None,
    input_forget: int = 0,
    layout: int = 0,
) -> Any:
    defaults = ("sigmoid", "tanh", "tanh")
    functions = _resolve_activations(activations, defaults, activation_alpha, activation_beta, w)

    def compute_step(d: int, projection: Any, recurrent_bias: Any, h: Any, c: Any) -> Any:
        f, g, output_function = functions[d]
        parts = [_split_gates(part, 4) for part in (h @ r[d].T, projection, recurrent_bias)]

        def compute_gate(n: int, activation: Any, cell: Any) -> Any:
            total = parts[0][n] + parts[1][n] + parts[2][n]
            if peepholes is not None and cell is not None:
                total = total + _split_gates(peepholes[d], 3)[n] * cell
            return _activate_gate(total, activation, clip)

        input_gate = compute_gate(0, f, c)
        forget_gate = 1 - input_gate if input_forget else compute_gate(2, f, c)
        next_c = forget_gate * c + input_gate * compute_gate(3, g, None)
        return compute_gate(1, f, next_c) * _apply_activation(next_c, *output_function), next_c

    states = (initial_h, initial_c)
    return _run_layer(
        compute_step, 4, x, w, r, bias, lengths, states, direction, hidden_size, layout
    )
