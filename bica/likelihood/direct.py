"""Positions that hold A itself, for a prior that bounds A or derives it from other variables.

A position usually holds the mixing on the scale of the knots, where the posterior is simplest. A
direct one starts with A in the white basis, (source, coordinate), where a bound is a flat wall. If
A is derived, those coordinates stand still, and each evaluation fills them in.
"""

import numpy as np

from bica.likelihood.bias import Bias
from bica.likelihood.prior import PriorFunctions, Priors
from bica.likelihood.widening import Widening
from bica.matrices import Floats, entry_point, kernel, product, transposed


def walls_of(
    bounds: np.ndarray, widening: Widening, bias: Bias, coordinates: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The bounds on a draw's A as lower <= normals @ position <= upper. `coordinates` are the
    bias's, (source, coordinate)."""
    (m, n), (j, i) = bounds.shape[1:], np.nonzero(np.isfinite(bounds).any(axis=0))
    excess, centre = np.zeros((2, m, n))
    if widening.centre.size:
        excess, centre = widening.excess[:m], widening.centre[:m] @ widening.inverse
    normals = np.zeros((len(j), max(m * n, coordinates.max(initial=0) + 1)))
    np.put_along_axis(normals, n * j[:, None] + np.arange(n), (1 + excess[j]) * bias.basis.T[i], 1)
    if coordinates.size:
        np.put_along_axis(normals, coordinates[j], bias.sd[j] * bias.basis.T[i], 1)
    lower, upper = (bounds + excess * centre @ bias.basis)[:, j, i]
    return normals, lower, upper


@entry_point
def narrow(widening: Widening, white_A: Floats) -> None:
    """From a draw's A to the point at which the likelihood is read, in place."""
    if len(widening.centre):
        centre = product(widening.centre, widening.inverse)
        for j in range(white_A.shape[0]):
            for c in range(white_A.shape[1]):
                excess = widening.excess[j, c]
                white_A[j, c] = (white_A[j, c] + excess * centre[j, c]) / (1 + excess)


@kernel
def with_derived(position: Floats, priors: Priors, functions: PriorFunctions) -> Floats:
    """The position, with A filled in if it is derived."""
    size, n = priors.at.mean, len(priors.to_white)
    if not n:
        return position
    A = _derive(position, np.zeros(size), priors, functions)[-size:].reshape(size // n, n)
    white_A, filled = product(A, priors.to_white), position.copy()
    standard = position[len(position) - _added_count(priors) - priors.bias.sd.size :]
    for j in range(len(priors.bias.sd)):
        for c in range(n):
            white_A[j, c] -= priors.bias.sd[j, c] * standard[j * n + c]
    narrow(priors.widening, white_A)
    for i, entry in enumerate(white_A.reshape(-1)):
        filled[i] = entry
    return filled


@kernel
def pull_through_derived(
    position: Floats, gradient: Floats, draw: Floats, priors: Priors, functions: PriorFunctions
) -> None:
    """Move the slopes in a derived A on to the variables that it is derived from. The draw gets
    that A as it is, without the rounding of the white basis."""
    size, n = priors.at.mean, len(priors.to_white)
    if not n:
        return
    d_white, count = np.empty((size // n, n)), _added_count(priors)
    d_standard = gradient[len(gradient) - count - priors.bias.sd.size :]
    for j in range(size // n):
        for c in range(n):
            excess = priors.widening.excess[j, c] if len(priors.widening.centre) else 0.0
            d_white[j, c], gradient[j * n + c] = gradient[j * n + c] / (1 + excess), 0.0
            if len(priors.bias.sd):
                d_standard[j * n + c] -= priors.bias.sd[j, c] * d_white[j, c]
    d_A = product(d_white, transposed(priors.to_white)).reshape(-1)
    found = _derive(position, d_A, priors, functions)
    for i in range(count):
        gradient[len(gradient) - count + i] += found[1 + i]
    for i in range(size):
        draw[i] = found[1 + count + i]


@kernel
def _added_count(priors: Priors) -> int:
    count = 0
    for place in priors.used:
        count += place >= priors.at.added
    return count


@kernel
def _derive(position: Floats, weights: Floats, priors: Priors, functions: PriorFunctions) -> Floats:
    constants = np.empty(len(weights) + len(priors.added))
    for i in range(len(constants)):
        constants[i] = weights[i] if i < len(weights) else priors.added[i - len(weights)]
    return functions.derivation((position[len(position) - _added_count(priors) :], constants))[0]
