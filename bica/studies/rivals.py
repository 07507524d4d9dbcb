"""The methods that `compare` knows by name, and the two that no kept library offers."""

from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
from sklearn.decomposition import FastICA

import bica
from bica.base import ICAEstimator
from bica.blockica import BlockICA
from bica.diagonalise import joint_diagonalise
from bica.mica.fit import whiten
from bica.studies.series import BLOCKS

_ROTATION_WEIGHT = 100.0


class _WhiteICA(ICAEstimator):
    """An estimator that whitens the data, and then finds the mixing that is left."""

    def __init__(self, n_components: int | None = None, *, random_state: Any = None) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Separate X, of shape (rows, channels)."""
        screened = self._screen(X)
        values = screened.values
        white, whitener, dewhitener = whiten(values, self.n_components or values.shape[1])
        mixing = self._mixing(white)
        mixing *= np.linalg.norm(np.linalg.inv(mixing), axis=1)
        components = np.linalg.solve(mixing, whitener)
        self._set_solution(screened, dewhitener @ mixing, components, values.mean(axis=0))
        return self

    def _mixing(self, white: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class JADE(_WhiteICA):
    """Joint diagonalisation of the fourth-order cumulants (Cardoso and Souloumiac 1993)."""

    def _mixing(self, white: np.ndarray) -> np.ndarray:
        identity = np.eye(len(white))
        matrices = []
        for i, j in combinations_with_replacement(range(len(white)), 2):
            pair = np.outer(identity[i], identity[j])
            moments = (white * (white[i] * white[j])) @ white.T / white.shape[1]
            cumulants = moments - identity[i, j] * identity - pair - pair.T
            matrices.append(cumulants * (1 if i == j else np.sqrt(2)))
        # JADE seeks a rotation. A heavy weight on the identity holds the solver to one.
        heavy = np.sqrt(_ROTATION_WEIGHT * np.square(matrices).sum() / len(white)) * identity
        return joint_diagonalise(np.array([heavy, *matrices]), criterion="least_squares")


class PearsonICA(_WhiteICA):
    """FastICA's iteration with Pearson-system scores (Karvanen, Eriksson and Koivunen 2000)."""

    def _mixing(self, white: np.ndarray) -> np.ndarray:
        ica = FastICA(whiten=False, fun=_pearson_scores, random_state=self.random_state)
        ica.fit(white.T)
        self.converged_ = ica.n_iter_ < ica.max_iter
        return ica.mixing_


def _pearson_scores(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """-f'/f for the Pearson density with each row's four moments, and its mean derivative."""
    squares = sources**2
    skewness = np.mean(squares * sources, axis=1, keepdims=True)
    kurtosis = np.mean(squares**2, axis=1, keepdims=True)
    b0, b1 = 4 * kurtosis - 3 * skewness**2, skewness * (kurtosis + 3)
    b2, slope = 2 * kurtosis - 3 * skewness**2 - 6, 10 * kurtosis - 12 * skewness**2 - 18
    quadratic = b0 + b1 * sources + b2 * squares
    # A bounded Pearson density has poles at its ends, and the sample may reach them.
    divisor = np.maximum(quadratic, 0.1 * b0)
    score = (slope * sources + b1) / divisor
    derivative = (slope - score * (b1 + 2 * b2 * sources) * (quadratic == divisor)) / divisor
    # Far from the Gaussian, moments describe a density badly and tanh takes over.
    near = (kurtosis > 2.6) & (kurtosis < 4 + skewness**2)
    tanh = np.tanh(2 * sources)
    return np.where(near, score, tanh), np.where(near, derivative, 2 - 2 * tanh**2).mean(axis=1)


class Jamica(_WhiteICA):
    """AMICA, from the `jamica` package at its defaults."""

    def _mixing(self, white: np.ndarray) -> np.ndarray:
        import jamica

        whitener, unmixing, _ = jamica.amica(white, whiten=True, random_state=self.random_state)
        return np.linalg.inv(unmixing @ whitener)


def _picard() -> Any:
    from picard import Picard

    return Picard(ortho=False, extended=True)


# Each is built on request, so that a study without BICA does not import PyMC.
METHODS: dict[str, Callable[[], Any]] = {
    "BICA": lambda: bica.BICA(prior="normal", n_jobs=1, progressbar=False),
    "BICA-LU": lambda: bica.BICA(prior="lu", n_jobs=1, progressbar=False),
    "BICA-blocks": lambda: bica.BICA(blocks=BLOCKS, n_jobs=1, progressbar=False),
    "MICA": lambda: bica.MICA(),
    **{
        f"BlockICA-{method}": partial(BlockICA, method=method, blocks=blocks)
        for method, blocks in [("covariance", BLOCKS), ("fisher", BLOCKS), ("lagged", None)]
    },
    "FastICA": FastICA,
    "Picard": _picard,
    "jamica": Jamica,
    "JADE": JADE,
    "PearsonICA": PearsonICA,
}
