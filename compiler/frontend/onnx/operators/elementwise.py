"""Elementwise operators.

The targets of `for` statements are frozen: they name loops in stored keys and recipes.
"""

from typing import Any

import numpy as np
import scipy

from compiler.frontend.onnx.operators.annotations import Number, Typed


def Abs(x: Any) -> Any:
    return np.abs(x)


def Acos(x: Any) -> Any:
    return np.arccos(x)


def Acosh(x: Any) -> Any:
    return np.arccosh(x)


def Asin(x: Any) -> Any:
    return np.arcsin(x)


def Asinh(x: Any) -> Any:
    return np.arcsinh(x)


def Atan(x: Any) -> Any:
    return np.arctan(x)


def Atanh(x: Any) -> Any:
    return np.arctanh(x)


def BitwiseNot(x: Any) -> Any:
    return np.invert(x)


def Ceil(x: Any) -> Any:
    return np.ceil(x)


def Cos(x: Any) -> Any:
    return np.cos(x)


def Cosh(x: Any) -> Any:
    return np.cosh(x)


def Exp(x: Any) -> Any:
    return np.exp(x)


def Expm1(x: Any) -> Any:
    return np.expm1(x)


def Floor(x: Any) -> Any:
    return np.floor(x)


def IsNaN(x: Any) -> Any:
    return np.isnan(x)


def Log(x: Any) -> Any:
    return np.log(x)


def Log1p(x: Any) -> Any:
    return np.log1p(x)


def Neg(x: Any) -> Any:
    return np.negative(x)


def Not(x: Any) -> Any:
    return np.logical_not(x)


def Reciprocal(x: Any) -> Any:
    return np.reciprocal(x)


def Round(x: Any) -> Any:
    return np.rint(x)


def Sign(x: Any) -> Any:
    return np.sign(x)


def Sin(x: Any) -> Any:
    return np.sin(x)


def Sinh(x: Any) -> Any:
    return np.sinh(x)


def Sqrt(x: Any) -> Any:
    return np.sqrt(x)


def Tan(x: Any) -> Any:
    return np.tan(x)


def Tanh(x: Any) -> Any:
    return np.tanh(x)


def Erf(x: Any) -> Any:
    return scipy.special.erf(x).astype(x.dtype)


def Add(a: Any, b: Any) -> Any:
    return a + b


def Sub(a: Any, b: Any) -> Any:
    return a - b


def Mul(a: Any, b: Any) -> Any:
    return a * b


def And(a: Any, b: Any) -> Any:
    return a & b


def Or(a: Any, b: Any) -> Any:
    return a | b


def Xor(a: Any, b: Any) -> Any:
    return a ^ b


def BitwiseAnd(a: Any, b: Any) -> Any:
    return a & b


def BitwiseOr(a: Any, b: Any) -> Any:
    return a | b


def BitwiseXor(a: Any, b: Any) -> Any:
    return a ^ b


def Equal(a: Any, b: Any) -> Any:
    return a == b


def Greater(a: Any, b: Any) -> Any:
    return a > b


def GreaterOrEqual(a: Any, b: Any) -> Any:
    return a >= b


def Less(a: Any, b: Any) -> Any:
    return a < b


def LessOrEqual(a: Any, b: Any) -> Any:
    return a <= b


def Div(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def Mod(a: Any, b: Any, *, fmod: int = 0) -> Any:
    return np.fmod(a, b) if fmod else a % b


def Pow(x: Any, y: Any) -> Any:
    return (x ** (y.astype(x.dtype) if x.dtype.kind == "f" else y)).astype(x.dtype)


def BitShift(x: Any, y: Any, *, direction: str) -> Any:
    return x << y if direction == "LEFT" else x >> y


def IsInf(x: Any, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


def Where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, x, y)


def Cast(x: Any, *, to: Any, saturate: int = 1, round_mode: str = "up") -> Any:
    return x.astype(to)


def CastLike(x: Any, like: Typed, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return x.astype(like.dtype)


def _fold_operands(combine: Any, result: Any, *others: Any) -> Any:
    for other in others:
        result = combine(result, other)
    return result


def Max(*operands: Any) -> Any:
    return _fold_operands(np.maximum, *operands)


def Min(*operands: Any) -> Any:
    return _fold_operands(np.minimum, *operands)


def Sum(*operands: Any) -> Any:
    return _fold_operands(np.add, *operands)


def Mean(*operands: Any) -> Any:
    return Sum(*operands) / len(operands)


def Clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def Dropout(x: Any, ratio: Typed = None, training: Number = False, *, seed: int = 0) -> Any:
    if training:
        raise ValueError("Dropout in training mode is not supported")
    return x, np.ones(x.shape, np.bool_)


def Relu(x: Any) -> Any:
    return np.maximum(x, 0)


def LeakyRelu(x: Any, *, alpha: float = 0.01) -> Any:
    return np.where(x < 0, alpha * x, x)


def PRelu(x: Any, slope: Any) -> Any:
    return np.where(x < 0, slope * x, x)


def ThresholdedRelu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x > alpha, x, 0)


def Shrink(x: Any, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype)


def Elu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


def Celu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0)


def Selu(x: Any, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Any:
    return gamma * Elu(x, alpha=alpha)


def Sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def HardSigmoid(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return Clip(alpha * x + beta, 0, 1)


def Swish(x: Any, *, alpha: float = 1.0) -> Any:
    return x * Sigmoid(alpha * x)


def HardSwish(x: Any) -> Any:
    return x * HardSigmoid(x, alpha=1 / 6)


def Softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def Softsign(x: Any) -> Any:
    return x / (1 + np.abs(x))


def Mish(x: Any) -> Any:
    return x * np.tanh(Softplus(x))


def Gelu(x: Any, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + scipy.special.erf(x * 0.5**0.5))
