"""Small dense matrices inside numba, where a BLAS call costs more than a 2 x 2 product."""

import math
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from bica.compiling import Pipeline, cached_kernel

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Integers = NDArray[np.int64]

_OPTIONS: dict[str, Any] = dict(fastmath={"contract"}, error_model="numpy", no_cfunc_wrapper=True)
_compile = partial(numba.njit, pipeline_class=Pipeline, **_OPTIONS)
entry_point: Any = cached_kernel(nogil=True, **_OPTIONS)
kernel: Any = _compile(no_cpython_wrapper=True)
inline_kernel: Any = _compile(no_cpython_wrapper=True, forceinline=True)
_unordered: Any = _compile(no_cpython_wrapper=True, fastmath={"contract", "reassoc"})


@_unordered
def add_term(total: Any, term: Any) -> Any:
    """An addition that may be reordered, so that a sum over a loop can be vectorised.

    Nothing else has that freedom. With it, rounding would depend on where small arrays lie in
    memory, which decides between a loop's vector and scalar versions.
    """
    return total + term


@kernel
def product(left: Floats, right: Floats) -> Floats:
    rows, inner = left.shape
    columns = right.shape[1]
    result = np.empty((rows, columns))
    if rows * inner * columns > 150:
        return np.dot(left, right, result)
    for i in range(rows):
        for j in range(columns):
            total = 0.0
            for k in range(inner):
                total += left[i, k] * right[k, j]
            result[i, j] = total
    return result


@kernel
def transposed(matrix: Floats) -> Floats:
    """A contiguous transpose, so that `product` is compiled for one layout only."""
    result = np.empty((matrix.shape[1], matrix.shape[0]))
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            result[j, i] = matrix[i, j]
    return result


@kernel
def add_corner(total: np.ndarray, factor: float, matrix: np.ndarray) -> None:
    """Add a multiple of `matrix` to `total`, in the top left corner that they share."""
    for i in range(min(total.shape[0], matrix.shape[0])):
        for j in range(min(total.shape[1], matrix.shape[1])):
            total[i, j] += factor * matrix[i, j]


@kernel
def cholesky(matrix: Floats) -> tuple[Floats, Floats]:
    """The lower Cholesky factor and its inverse; NaN, not an exception, if there is none."""
    size = len(matrix)
    root = np.zeros((size, size))
    inverse = np.zeros((size, size))
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest = add_term(rest, -root[i, k] * root[j, k])
            root[i, j] = math.sqrt(rest) if i == j else rest * inverse[j, j]
        inverse[i, i] = 1 / root[i, i]
        for k in range(i):
            factor = root[i, k] * inverse[i, i]
            for j in range(k + 1):
                inverse[i, j] -= factor * inverse[k, j]
    return root, inverse


@kernel
def cholesky_gradient(root: Floats, inverse: Floats, d_transposed: Floats) -> Floats:
    """From a derivative in the transpose of what `cholesky` gave, to one in its matrix. Only the
    symmetric part of the result counts."""
    inner = transposed(product(d_transposed, root))
    for j in range(len(root)):
        inner[j, j] *= 0.5
        for k in range(j + 1, len(root)):
            inner[j, k] = 0
    return product(transposed(inverse), product(inner, inverse))


@kernel
def invert(matrix: Floats) -> tuple[Floats, float]:
    """The inverse and log determinant of a positive definite matrix."""
    root, inverse = cholesky(matrix)
    log_determinant = 0.0
    for i in range(len(root)):
        log_determinant += 2 * math.log(root[i, i])
    return product(transposed(inverse), inverse), log_determinant


@kernel
def softplus(x: float) -> tuple[float, float]:
    """log(1 + e^x), and the logarithm of its slope."""
    value = max(x, 0.0) + math.log1p(math.exp(-abs(x)))
    return value, x - value


def inverse_softplus(value: np.ndarray) -> np.ndarray:
    return value + np.log(-np.expm1(-value))
