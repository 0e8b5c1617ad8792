"""Translates ATen operators to per-pixel expressions. Each takes and returns `Planes`."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from vsrnvfi.ops.jit.expressions import Expression, Grid, Planes

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "bitwise_and": "&&"}
PREDICATES = {*_COMPARISONS, "bitwise_not"}
"""The operators that return booleans."""

ELEMENTWISE_TEMPLATES = {
    **{name: f"{{self}} {symbol} {{other}}" for name, symbol in _COMPARISONS.items()},
    **{name: f"{name}f({{self}})" for name in ("cos", "exp", "log", "log1p", "log2", "rsqrt", "sin", "sqrt", "tanh")},
    "abs": "fabsf({self})",
    "add": "{self} + {alpha} * {other}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "bitwise_not": "!{self}",
    "clamp": "clamp({self}, {min}, {max})",
    "clone": "{self}",
    "copy": "{src}",
    "div": "{self} / {other}",
    "hardtanh": "clamp({self}, {min_val}, {max_val})",
    "hypot": "hypotf({self}, {other})",
    "lerp": "fabsf({weight}) < 0.5f ? {self} + {weight} * ({end} - {self}) : {end} - ({end} - {self}) * (1 - {weight})",
    "masked_fill": "{mask} ? {value} : {self}",
    "maximum": "fmaxf({self}, {other})",
    "minimum": "fminf({self}, {other})",
    "mul": "{self} * {other}",
    "neg": "-{self}",
    "pow": "{exponent} == 2 ? {self} * {self} : powf({self}, {exponent})",
    "reciprocal": "1 / {self}",
    "round": "rintf({self})",
    "rsub": "{other} - {alpha} * {self}",
    "sigmoid": "1 / (1 + expf(-{self}))",
    "sub": "{self} - {alpha} * {other}",
    "where": "{condition} ? {self} : {other}",
    "_to_copy": "{self}",
}
"""The fields are the names of the arguments in each operator's schema."""
_ABSENT_BOUNDS = {"min": -math.inf, "max": math.inf}
_MAX_FLOAT = float(np.finfo(np.float32).max)


def _format_number(number: float) -> str:
    return f"({min(max(number, -_MAX_FLOAT), _MAX_FLOAT):.9e}f)"


def apply_elementwise(name: str, arguments: Mapping[str, Any], grid: Grid) -> Planes:
    """Apply an operator to `arguments`, which are `Planes` or numbers, with broadcasting."""
    template, operands, fields = ELEMENTWISE_TEMPLATES[name], list[Planes](), {}
    for key, value in arguments.items():
        if isinstance(value, np.ndarray) and f"{{{key}}}" in template:
            fields[key] = f"{{{len(operands)}}}"
            operands.append(value)
        elif f"{{{key}}}" in template:
            fields[key] = _format_number(_ABSENT_BOUNDS[key] if value is None else value)
    if (template := template.format_map(fields)) == "{0}":
        return operands[0]
    planes: Planes = np.frompyfunc(lambda *items: Expression(template, items, grid), len(operands), 1)(*operands)
    return planes


def _reduce_channels(name: str, planes: Planes, grid: Grid) -> Planes:
    def combine_planes(first: Planes, second: Planes) -> Planes:
        return apply_elementwise(name, {"self": first, "other": second, "alpha": 1}, grid)

    return reduce(combine_planes, np.hsplit(planes, planes.shape[1]))


def _apply_softmax(planes: Planes, grid: Grid) -> Planes:
    peak = _reduce_channels("maximum", planes, grid)
    shifted = apply_elementwise("sub", {"self": planes, "other": peak, "alpha": 1}, grid)
    powers = apply_elementwise("exp", {"self": shifted}, grid)
    return apply_elementwise("div", {"self": powers, "other": _reduce_channels("add", powers, grid)}, grid)


CHANNEL_OPERATORS: dict[str, Callable[[Planes, Grid], Planes]] = {
    "amax": lambda planes, grid: _reduce_channels("maximum", planes, grid),
    "sum": lambda planes, grid: _reduce_channels("add", planes, grid),
    "_softmax": _apply_softmax,
}
"""The operators that are fused if they work along dimension 1."""


def resize_channels(planes: Planes, added_count: int, value: float, grid: Grid) -> Planes:
    """Append channels of `value`, or remove the last ones if `added_count` is negative."""
    padding = np.full((len(planes), max(added_count, 0)), Expression(_format_number(value), (), grid))
    return np.hstack([planes, padding])[:, : planes.shape[1] + added_count]
