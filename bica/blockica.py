"""ICA for sources that change between blocks of rows, or that are correlated in time."""

import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bica.arguments import check_choice, check_count
from bica.base import ICAEstimator
from bica.data.blocks import block_labels
from bica.data.principal import source_count
from bica.data.wording import listed
from bica.diagonalise import joint_diagonalise
from bica.identify import identifying_order, matching_order
from bica.mica.fit import whiten
from bica.scatter import covariance, inverse_fisher, lagged_spectra

METHODS = ("covariance", "fisher", "lagged")
GAMMA, LAGS = 1.5, 30  # docs/nonstationary.md gives the reasons
STABLE = 0.95  # a correlation; the two estimates are then 18 degrees apart


class SeparationWarning(UserWarning):
    """The two halves of the data disagree about some sources."""


@dataclass(frozen=True)
class _Method:
    name: str
    criterion: str = "likelihood"
    gamma: float = GAMMA
    bandwidth: float | None = None
    lags: int = LAGS

    def __post_init__(self) -> None:
        check_choice("method", self.name, METHODS)
        check_count("lags", self.lags, most=2000)
        if not (isinstance(self.gamma, Real) and 0 <= self.gamma <= 2):
            raise ValueError(f"gamma must be a number from 0 to 2, not {self.gamma!r}.")
        width = 1.0 if self.bandwidth is None else self.bandwidth
        if not (isinstance(width, Real) and 0 < width < np.inf):
            raise ValueError(f"bandwidth must be None or a positive number, not {width!r}.")

    def unmix(self, white: np.ndarray, labels: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The unmixing of whitened rows, for sources of unit variance."""
        if self.name == "lagged":
            matrices, weights = lagged_spectra(white, labels, times, self.lags), None
        else:
            stacks = [self._of_block(white[rows]) for rows in _members(labels)]
            matrices = np.concatenate(stacks)
            weights = np.repeat(np.unique(labels, return_counts=True)[1], len(stacks[0]))
        unmixing = np.linalg.inv(joint_diagonalise(matrices, weights, self.criterion))
        return unmixing / np.linalg.norm(unmixing, axis=1, keepdims=True)

    def _of_block(self, block: np.ndarray) -> np.ndarray:
        if self.name == "fisher":
            return inverse_fisher(block, self.gamma, self.bandwidth)
        return covariance(block)[None]

    def separate(
        self, values: np.ndarray, labels: np.ndarray, times: np.ndarray, n_components: int
    ) -> tuple[np.ndarray, np.ndarray]:
        white, whitener, dewhitener = whiten(values, n_components)
        unmixing = self.unmix(white.T, labels, times)
        mixing = dewhitener @ np.linalg.inv(unmixing)
        order, factors = identifying_order(mixing, (unmixing @ white).T)
        return mixing[:, order] / factors, factors[:, None] * unmixing[order] @ whitener

    def stability(self, sources: np.ndarray, labels: np.ndarray, times: np.ndarray) -> np.ndarray:
        """For each source, the correlation between its estimates from each half of every block."""
        halves = zip(*(np.array_split(rows, 2) for rows in _members(labels)), strict=True)
        white, whitener, _ = whiten(sources, sources.shape[1])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            first, second = (
                self.unmix(white.T[rows], labels[rows], times[rows])
                for rows in (np.sort(np.concatenate(half)) for half in halves)
            )
        fitted = np.linalg.inv(whitener)
        first, second = (half[matching_order(half @ fitted.T)[0]] for half in (first, second))
        return np.abs((first * second).sum(axis=1))


def _members(labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def fit_blocks(
    values: np.ndarray,
    labels: np.ndarray,
    n_components: int | None = None,
    method: str = "covariance",
) -> tuple[np.ndarray, np.ndarray]:
    """`BlockICA`'s mixing (channels, sources) and unmixing (sources, channels) matrices.

    `values` is (rows, channels), finite and of rank at least `n_components`; `labels` holds an
    integer for each row. The sources have unit variance and are in the identifying form.
    """
    count = n_components or values.shape[1]
    return _Method(method).separate(values, labels, np.arange(len(values)), count)


class BlockICA(ICAEstimator):
    """Separate sources, even Gaussian ones, by how they change over time.

    The methods of Reyhani and Bickel (2009). Each estimates several matrices that the mixing
    matrix diagonalises at once. Every pair of sources must differ in the way the method looks for.

    Parameters
    ----------
    n_components : int or float, optional
        By default the rank of the data. Fewer keeps the leading principal components, and a share
        such as 0.99 keeps as many as it takes to hold that share of the variance.
    picks : str, list or slice, optional
        The channels to fit, as in MNE: names, positions or, for a recording, types. By default
        they are a table's columns, or a recording's good data channels. `fit` also takes it.
    method : {"covariance", "fisher", "lagged"}
        "covariance" needs variances that change between blocks. "fisher" can also use changes of
        shape. "lagged" needs sources with different autocorrelations.
    blocks : int, optional
        The number of consecutive blocks, unless `fit` is given labels. By default blocks have
        2 sqrt(rows) rows, but at least 200 and 10 for each source. "lagged" takes one block by
        default, and uses blocks only to avoid pairing rows across them.
    criterion : {"likelihood", "least_squares"}
        The measure of diagonality: Pham and Cardoso's, or the Frobenius norm.
    gamma : float from 0 to 2
        "fisher" weights each row by its density to the power -gamma. 0 is the slides' estimate,
        and 2 the Fisher information.
    bandwidth : float, optional
        The kernel's sd for "fisher", in whitened units. By default two are chosen and both used.
    lags : int
        The longest lag for "lagged", in rows.

    Attributes
    ----------
    block_names_ : list
        The blocks' labels.
    stability_ : ndarray of shape (sources,)
        The correlation between a source as estimated from the first halves of the blocks and from
        the second halves. Below 0.95, `fit` gives a `SeparationWarning`.

    The other attributes are those of `bica.base.ICAEstimator`.

    Examples
    --------
    >>> from bica.studies.nonstationary import simulate_blocks
    >>> mixture = simulate_blocks("changing-variance", random_state=0)
    >>> BlockICA().fit(mixture.X, blocks=mixture.blocks).mixing_.shape
    (3, 3)
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        picks: Any = None,
        method: str = "covariance",
        blocks: int | None = None,
        criterion: str = "likelihood",
        gamma: float = GAMMA,
        bandwidth: float | None = None,
        lags: int = LAGS,
    ) -> None:
        self.n_components = n_components
        self.picks = picks
        self.method = method
        self.blocks = blocks
        self.criterion = criterion
        self.gamma = gamma
        self.bandwidth = bandwidth
        self.lags = lags

    def fit(self, X: Any, y: Any = None, *, blocks: Any = None, picks: Any = None) -> Self:
        """Fit to X, (rows, channels). `blocks` may label each row, as by its trial."""
        method = _Method(self.method, self.criterion, self.gamma, self.bandwidth, self.lags)
        if self.n_components == "auto":
            raise ValueError("BlockICA cannot count sources. Give n_components a number or None.")
        screened = self._screen(X, picks)
        values, kept = screened.values, screened.rows
        m = int(source_count(screened, self.n_components) or values.shape[1])
        lagged = self.method == "lagged"
        count = self.blocks
        if count is None:
            count = 1 if lagged else max(2, int(len(kept) / max(2 * len(kept) ** 0.5, 200, 10 * m)))
        labels, names = block_labels(
            count, blocks, len(screened.index), kept=kept, min_rows=4 if lagged else max(4, m + 1)
        )
        if lagged and not ((np.diff(labels) == 0) & (np.diff(kept) == 1)).any():
            raise ValueError("No two adjacent rows share a block. Sort the rows by block and time.")
        if not lagged and len(names) < 2:
            raise ValueError(
                f"method={self.method!r} compares blocks, so it needs at least 2. "
                "For data that does not change, use MICA or method='lagged'."
            )

        mixing, components = method.separate(values, labels, kept, m)
        self._set_solution(screened, mixing, components, values.mean(axis=0))
        self.block_names_ = names
        self.stability_ = method.stability(values @ components.T, labels, kept)
        if len(unstable := np.flatnonzero(self.stability_ < STABLE)):
            warnings.warn(
                f"Sources {listed(unstable, '{}')} are not reliably separated: the halves of the "
                f"data disagree about them (see stability_). They may not differ in the way that "
                f"method={self.method!r} needs. Try another method, other blocks or more rows.",
                SeparationWarning,
                stacklevel=2,
            )
        return self
