"""The climb of MICA's likelihood, in the unmixing matrix and the source densities by turns.

With white data z and sources s = W z, the loss is -log|det W| - sum_j mean log f_j(s_j). A step
is W <- (I + E) W, after which rows return to unit length, so sources keep unit variance. For
independent sources the Hessian in E is block-diagonal, 2 x 2 a pair. L-BFGS starts from that
and learns the rest, as in Picard (Ablin, Cardoso and Gramfort 2018).
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from bica.densities.table import TabulatedDensity

# A climb ends when no pair of sources has a Newton step above this many standard errors.
_TOLERANCES = (1.0, 0.3, 0.03)
_LEAST_CURVATURE = 0.02
_MEMORY = 10


def maximise_likelihood(
    white: np.ndarray, unmixing: np.ndarray, max_iter: int
) -> tuple[np.ndarray, int, bool]:
    """The unmixing of `white` (sources, rows), the steps taken, and whether it converged."""
    steps = 0
    # Knots are chosen afresh as the sources sharpen, but held during each climb, because a loss
    # that kept moving would never settle.
    for tolerance in _TOLERANCES:
        densities = [TabulatedDensity(source) for source in unmixing @ white]
        unmixing, taken, converged = _climb(white, unmixing, densities, tolerance, max_iter - steps)
        steps += taken
    return unmixing, steps, converged


def _climb(
    white: np.ndarray,
    unmixing: np.ndarray,
    densities: list[TabulatedDensity],
    tolerance: float,
    max_iter: int,
) -> tuple[np.ndarray, int, bool]:
    sources, scores = unmixing @ white, np.empty_like(white)
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    step = previous = np.zeros_like(unmixing)
    for taken in range(max_iter + 1):
        loss = _loss(unmixing, sources, densities, scores)
        gradient = _gradient(unmixing, sources, scores)
        curvature = _curvature(scores)
        decrement = gradient * _newton(curvature, gradient)
        if white.shape[1] * (decrement + decrement.T).max() < tolerance**2:
            return unmixing, taken, True
        if taken == max_iter:
            break
        if np.vdot(step, gradient - previous) > 0:
            history.append((step, gradient - previous))
        step, previous = -_quasi_newton(curvature, gradient, history), gradient
        step /= max(1.0, 2 * np.abs(step).max())
        for _ in range(20):
            trial = unmixing + step @ unmixing
            trial /= np.linalg.norm(trial, axis=1, keepdims=True)
            np.matmul(trial, white, out=sources)
            if _loss(trial, sources, densities, scores) < loss:
                break
            step /= 2
        else:
            # No descent that way. Stay, and try the plain Newton step unless that was it.
            if not history:
                break
            history.clear()
            trial, step = unmixing, np.zeros_like(step)
            np.matmul(trial, white, out=sources)
        unmixing = trial
        for density, source in zip(densities, sources, strict=True):
            density.update(source)
    return unmixing, taken, False


def _loss(
    unmixing: np.ndarray, sources: np.ndarray, densities: list[TabulatedDensity], scores: np.ndarray
) -> float:
    """The loss up to a constant. Writes each source's -f'/f into `scores`."""
    losses = map(TabulatedDensity.loss, densities, sources, scores)
    return sum(losses) - np.linalg.slogdet(unmixing).logabsdet


def _gradient(unmixing: np.ndarray, sources: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The loss's gradient in E. The second term is from the return to unit length."""
    free = scores @ sources.T / sources.shape[1] - np.eye(len(sources))
    gradient = free - np.diag(free)[:, None] * (unmixing @ unmixing.T)
    np.fill_diagonal(gradient, 0)
    return gradient


def _curvature(scores: np.ndarray) -> np.ndarray:
    """The h of each pair's Hessian [[h_ij, 1], [1, h_ji]], raised to make it positive definite.

    For independent sources h_ij is the Fisher information of source i.
    """
    h = np.einsum("st,st->s", scores, scores)[:, None] / scores.shape[1]
    least = (h + h.T - np.sqrt((h - h.T) ** 2 + 4)) / 2
    return h + np.maximum(_LEAST_CURVATURE - least, 0)


def _newton(h: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    return (h.T * gradient - gradient.T) / (h * h.T - 1)


def _quasi_newton(
    h: np.ndarray, gradient: np.ndarray, history: Sequence[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """L-BFGS's two loops over past (step, change in gradient) pairs, around the Newton solve."""
    shares = []
    for step, change in reversed(history):
        shares.append(np.vdot(step, gradient) / np.vdot(step, change))
        gradient = gradient - shares[-1] * change
    direction = _newton(h, gradient)
    for step, change in history:
        direction += (shares.pop() - np.vdot(change, direction) / np.vdot(step, change)) * step
    return direction
