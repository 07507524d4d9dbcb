"""The LU prior (5.5) as a density on A, so that it shares a sampler with every other prior."""

import math
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bica.matrices import Floats, entry_point


class LULaw(NamedTuple):
    """The law of A, where (A / unit)[rows][:, columns] = L U."""

    unit: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    sd: float  # of the factors' entries off the diagonal
    shape: float  # of the gamma law of the size of those on U's diagonal
    rate: float

    def logp(self, A: Any, *_: Any) -> Any:
        """log p(L, U) - sum_j (m - j) log |u_jj|, by Gaussian elimination."""
        rest, m = (A / self.unit)[self.rows][:, self.columns], len(self.rows)
        total = -m * (np.log(self.unit).sum() + np.log(2))
        for j in range(m):
            size, lower, upper = pt.abs(rest[0, 0]), rest[1:, 0] / rest[0, 0], rest[0, 1:]
            total += pm.logp(pm.Gamma.dist(self.shape, self.rate), size) - (m - 1 - j) * pt.log(
                size
            )
            total += pm.logp(pm.Normal.dist(0, self.sd), pt.concatenate([lower, upper])).sum()
            rest = rest[1:, 1:] - lower[:, None] * upper
        return total

    def random(self, *_: Any, rng: np.random.Generator, size: tuple[int, ...] | None) -> Any:
        each, n = (*(size or ()), len(self.rows)), len(self.columns)
        diagonal = rng.gamma(self.shape, 1 / self.rate, each) * rng.choice([-1, 1], each)
        L = np.tril(rng.normal(0, self.sd, (*each, each[-1])), -1) + np.eye(each[-1])
        U = np.triu(rng.normal(0, self.sd, (*each, n)), 1) + diagonal[..., None] * np.eye(
            each[-1], n
        )
        return (L @ U)[..., np.argsort(self.rows), :][..., np.argsort(self.columns)] * self.unit


@entry_point
def lu_kernel(B: Floats, constants: Floats, d_B: Floats) -> float:
    """`LULaw.logp` for B = A / unit. `constants` holds sd, shape, rate, rows and columns."""
    (m, n), (sd, shape, rate) = B.shape, constants[:3]
    rows, columns = constants[3:], constants[3 + m :]
    value, packed, gradient = 0.0, np.empty((m, n)), np.empty((m, n))
    for j in range(m):
        for k in range(n):
            packed[j, k] = B[int(rows[j]), int(columns[k])]
    for j in range(m):
        for i in range(j + 1, m):
            packed[i, j] /= packed[j, j]
            for k in range(j + 1, n):
                packed[i, k] -= packed[i, j] * packed[j, k]
        for k in range(n):
            entry, power = packed[j, k], shape - m + j
            if j == k:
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
    for j in range(m):
        for k in range(n):
            d_B[int(rows[j]), int(columns[k])] = gradient[j, k]
    return value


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
