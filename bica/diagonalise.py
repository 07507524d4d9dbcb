"""Joint diagonalisation: one matrix A with C_l close to A diag(powers_l) A' for every l."""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bica.arguments import check_choice
from bica.lbfgs import LBFGS, solve_pairs

MAX_STEPS = 1000  # only ends a search that has no optimum to settle on
TOLERANCE = 1e-10  # on the fall in the loss that a step promises


class _Misfit(NamedTuple):
    """A loss and its local model, a weighted sum of squares of the off-diagonal residuals.

    Under A -> A (I + E), residual (i, j) of matrix l falls by E_ij powers_lj + E_ji powers_li.
    """

    loss: float
    descent: np.ndarray  # minus the gradient in E
    own: np.ndarray  # the curvature in E_ij
    cross: np.ndarray  # the curvature between E_ij and E_ji


def _likelihood(mixing: np.ndarray, matrices: np.ndarray, weights: np.ndarray) -> _Misfit:
    """Pham and Cardoso's loss: the mean of log det diag(B C B') - log det B B', halved."""
    unmixing = np.linalg.inv(mixing)
    unmixed = unmixing @ matrices @ unmixing.T
    powers = np.diagonal(unmixed, axis1=1, axis2=2)
    loss = 0.5 * weights @ np.log(powers).sum(axis=1) + np.linalg.slogdet(mixing)[1]
    scaled = weights[:, None] / powers
    return _Misfit(
        loss, np.einsum("li,lij->ij", scaled, unmixed), scaled.T @ powers, np.ones_like(mixing)
    )


def _least_squares(mixing: np.ndarray, matrices: np.ndarray, weights: np.ndarray) -> _Misfit:
    """The mean of |C - A diag(powers) A'|^2 / 4, at the best powers. A has unit columns."""
    overlap = mixing.T @ mixing
    projected = np.einsum("ci,lci->il", mixing, matrices @ mixing)
    powers = np.linalg.lstsq(overlap**2, projected)[0].T
    residuals = matrices - mixing * powers[:, None, :] @ mixing.T
    weighted = weights[:, None] * powers
    return _Misfit(
        0.25 * weights @ (residuals**2).sum(axis=(1, 2)),
        np.einsum("lij,lj->ij", mixing.T @ residuals @ mixing, weighted),
        np.broadcast_to((weighted * powers).sum(axis=0), mixing.shape),
        weighted.T @ powers,
    )


CRITERIA = {"likelihood": _likelihood, "least_squares": _least_squares}


def joint_diagonalise(
    matrices: np.ndarray, weights: np.ndarray | None = None, criterion: str = "likelihood"
) -> np.ndarray:
    """Find the matrix A that brings every C_l closest to the form A diag(powers_l) A'.

    Parameters
    ----------
    matrices : ndarray of shape (count, m, m)
        Symmetric. They must be positive definite for the likelihood.
    weights : ndarray of shape (count,), optional
    criterion : {"likelihood", "least_squares"}
        The likelihood does not depend on the basis or on a matrix's scale. Least squares depends
        on both, and converges slowly unless the data were whitened.

    Returns
    -------
    ndarray of shape (m, m)
        A, with columns of unit length in no particular order.
    """
    check_choice("criterion", criterion, CRITERIA)
    weights = np.ones(len(matrices)) if weights is None else np.asarray(weights, dtype=float)
    weights = weights / weights.sum()
    matrices = matrices / np.sqrt(weights @ (matrices**2).mean(axis=(1, 2)))
    measure = CRITERIA[criterion]

    mixing = _start(matrices, weights)
    misfit = measure(mixing, matrices, weights)
    lbfgs = LBFGS()
    for _ in range(MAX_STEPS):
        step = _step(misfit, lbfgs)
        while (promised := np.vdot(step, misfit.descent)) > TOLERANCE:
            trial = mixing + mixing @ step
            trial /= np.linalg.norm(trial, axis=0)
            found = measure(trial, matrices, weights)
            if found.loss < misfit.loss - 0.1 * promised:
                break
            step /= 2
        else:
            if not lbfgs.history:
                return mixing
            lbfgs.history.clear()
            continue
        lbfgs.remember(step, misfit.descent - found.descent)
        mixing, misfit = trial, found
    warnings.warn(
        f"Joint diagonalisation did not settle in {MAX_STEPS} steps, so some sources are poorly "
        "determined. Ask for fewer components.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return mixing


def _start(matrices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The eigenvectors of the combination of the matrices that is least like the identity."""
    m = matrices.shape[1]
    levels = np.trace(matrices, axis1=1, axis2=2) / m
    contrasts = (matrices - levels[:, None, None] * np.eye(m)).reshape(len(matrices), -1)
    leading = np.linalg.svd(np.sqrt(weights)[:, None] * contrasts, full_matrices=False)[2][0]
    return np.linalg.eigh(leading.reshape(m, m))[1]


def _step(misfit: _Misfit, lbfgs: LBFGS) -> np.ndarray:
    own = misfit.own * (1 + 1e-6) + 1e-12  # a pair that nothing tells apart has a singular system
    step = lbfgs.step(-misfit.descent, partial(solve_pairs, own, misfit.cross))
    np.fill_diagonal(step, 0.0)
    # Shortening a pair's two entries together, to at most 1/2, keeps the Newton step downhill.
    return step / np.maximum(1.0, 2 * np.hypot(step, step.T))
