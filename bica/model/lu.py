"""The LU prior (5.5) as a density on A, so that it shares a sampler with every other prior."""

import math
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

# PyTensor's disk cache cannot see an edit to the kernel: raise this with any such edit.
_KERNEL_VERSION = 2


@numba.njit(cache=True, error_model="numpy")
def lu_log_density(A: np.ndarray, sd: float, shape: float, rate: float) -> tuple[float, np.ndarray]:
    """log p(L, U) - sum_j (m - j) log |u_jj| without its constant, and the gradient in A."""
    m, n = A.shape
    packed, gradient = np.empty((m, n)), np.empty((m, n))
    for i in range(m):
        for k in range(n):
            packed[i, k] = A[i, k]
    for j in range(m):
        for i in range(j + 1, m):
            packed[i, j] /= packed[j, j]
            for k in range(j + 1, n):
                packed[i, k] -= packed[i, j] * packed[j, k]
    value = 0.0
    for j in range(m):
        for k in range(n):
            entry = packed[j, k]
            if j == k:
                power = shape - m + j
                value += power * math.log(abs(entry)) - rate * abs(entry)
                gradient[j, j] = power / entry - math.copysign(rate, entry)
            else:
                gradient[j, k] = -entry / sd**2
                value += 0.5 * entry * gradient[j, k]
    for j in range(m - 1, -1, -1):  # the elimination, backwards
        for i in range(j + 1, m):
            for k in range(j + 1, n):
                gradient[i, j] -= gradient[i, k] * packed[j, k]
                gradient[j, k] -= gradient[i, k] * packed[i, j]
            gradient[i, j] /= packed[j, j]
            gradient[j, j] -= gradient[i, j] * packed[i, j]
    return value, gradient


@numba.njit(cache=True)
def _on_arrays(A: np.ndarray, sd: Any, shape: Any, rate: Any) -> tuple[np.ndarray, np.ndarray]:
    value, gradient = lu_log_density(A, sd.item(), shape.item(), rate.item())
    return np.asarray(value), gradient


class _LogDensity(Op):
    __props__ = ()
    itypes = [pt.dmatrix, pt.dscalar, pt.dscalar, pt.dscalar]  # noqa: RUF012
    otypes = [pt.dscalar, pt.dmatrix]  # noqa: RUF012

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = _on_arrays(*map(np.asarray, inputs))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[1], *(fixed.zeros_like() for fixed in inputs[1:])]

    L_op = pullback  # type: ignore[assignment]  # PyTensor 2's name for it


@register_funcify_default_op_cache_key(_LogDensity)
def _funcify(op: Op, **_: Any) -> tuple[Any, int]:
    return _on_arrays, _KERNEL_VERSION


def lu_logp(A: Any, scale: Any, rows: Any, columns: Any, sd: Any, shape: Any, rate: Any) -> Any:
    """The log density of A, where (A / scale)[rows][:, columns] = L U."""
    m, n = A.shape[0], A.shape[1]
    pivoted = (A / scale)[rows.astype("int64")][:, columns.astype("int64")]
    kernel: Any = _LogDensity()(pivoted, *(pt.cast(x, "float64") for x in (sd, shape, rate)))
    diagonal = shape * pt.log(rate) - pt.gammaln(shape) - np.log(2)
    off_diagonal = -pt.log(sd) - 0.5 * np.log(2 * np.pi)
    return kernel[0] + m * (diagonal + (n - 1) * off_diagonal - pt.log(scale).sum())


def lu_random(*parameters: Any, rng: np.random.Generator, size: tuple[int, ...] | None) -> Any:
    scale, rows, columns = (np.reshape(x, -1) for x in parameters[:3])
    sd, shape, rate = (np.asarray(x).item() for x in parameters[3:])
    batch, m, n = size or (), len(rows), len(columns)
    diagonal = rng.gamma(shape, 1 / rate, (*batch, m, 1)) * rng.choice([-1, 1], (*batch, m, 1))
    L = np.tril(rng.normal(0, sd, (*batch, m, m)), -1) + np.eye(m)
    U = np.triu(rng.normal(0, sd, (*batch, m, n)), 1) + diagonal * np.eye(m, n)
    return (L @ U)[..., np.argsort(rows), :][..., np.argsort(columns)] * scale


def complete_pivots(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row and column orders in which each step of elimination divides by the largest entry."""
    rest, rows, columns = A.copy(), [], []
    for _ in range(len(A)):
        row, column = np.unravel_index(np.abs(rest).argmax(), rest.shape)
        rest -= np.outer(rest[:, column] / rest[row, column], rest[row])
        rest[row], rest[:, column] = 0, 0
        rows.append(row)
        columns.append(column)
    return np.array(rows), np.array([*columns, *np.setdiff1d(range(A.shape[1]), columns)])
