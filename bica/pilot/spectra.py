"""What a record's second moments say about memory and noise."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import minimize
from scipy.signal.windows import hann, tukey
from scipy.stats import chi2

from bica import autoregression as ar

_BANDS, _LEAST_PER_BAND = 128, 16  # frequencies in a band, for a spectrum good to a quarter
_FLOOR = 1e-4  # of a unit-variance source's spectrum: keeps the log of an empty band finite
_LEVEL = 1e-4  # strict, since a false alarm would drop a noise term that is real
# A line stands this far above the median of this many frequencies around it. The steepest smooth
# spectrum that is common, a random walk's, stands about a hundred times above that median.
_LINE_HEIGHT, _LINE_NEIGHBOURS = 300.0, 33


class NoiseFit(NamedTuple):
    evidence: float  # against the model with no noise
    lags: int
    variance: float  # as a multiple of the covariance given
    swamping: float  # the greatest ratio of the noise's spectrum to a source's


def directions_with_memory(white: np.ndarray, runs: np.ndarray, lags: int) -> int:
    """The rank of white series' covariances with their own past, to which noise adds nothing.

    Chance alone gives singular values up to the edge of Marchenko and Pastur's law. Memory in
    the past rows can raise that, by at most the root of their covariance's largest eigenvalue.
    """
    n, rows = white.shape
    lags = min(lags, 2)
    lagged = np.hstack(list(ar.lagged_covariances(white, runs, lags)[1:]))
    edge = (n**0.5 + (n * lags) ** 0.5 + 3) * (lags / rows) ** 0.5
    return int((np.linalg.svd(lagged, compute_uv=False) > edge).sum())


def _bands(sources: np.ndarray, most: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The tapered Fourier coefficients (source, frequency) in each band, and its frequency."""
    rows = sources.shape[1]
    taper = tukey(rows, 0.1)
    coefficients = np.fft.rfft(sources * taper)[:, 1:] / np.sqrt(taper @ taper)
    count = int(np.clip(rows // (2 * _LEAST_PER_BAND), 1, most))
    places = np.array_split(np.arange(coefficients.shape[1]), count)
    middles = np.array([2 * np.pi * (at.mean() + 1) / rows for at in places])
    return [coefficients[:, at] for at in places], middles


def leads_and_lags(sources: np.ndarray) -> bool:
    """Whether some sources run ahead of others, by twice as much as chance would give.

    Independent sources and white noise have real cross-spectra, whatever their mixing. Where they
    are not real, a noise term would only soak up a misfit of another kind.
    """
    if len(sources) < 2:
        return False
    pairs, squares = np.triu_indices(len(sources), 1), []
    for band in _bands(sources, _BANDS // 8)[0]:
        real, imaginary = band.real, band.imag
        total = imaginary @ real.T - real @ imaginary.T
        mixed = real * imaginary
        spread = imaginary**2 @ (real**2).T + real**2 @ (imaginary**2).T - 2 * mixed @ mixed.T
        squares.append(total[pairs] ** 2 / spread[pairs].clip(1e-300))
    count = np.size(squares)
    return bool(np.sum(squares) > max(2 * count, chi2.isf(_LEVEL, count)))


def tones(sources: np.ndarray) -> np.ndarray:
    """Which sources have most of their variance in spectral lines, which have no innovations."""
    power = np.abs(np.fft.rfft(sources * hann(sources.shape[1]))[:, 1:]) ** 2
    lines = power > _LINE_HEIGHT * np.array([median_filter(x, _LINE_NEIGHBOURS) for x in power])
    return (power * lines).sum(axis=1) > 0.5 * power.sum(axis=1)


def _floors(sources: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The most white noise that each source can hold: the least variance that a filter leaves."""
    autocovariance = ar.own_autocovariances(sources, runs, ar.most_automatic_lags(runs))
    return np.linalg.eigvalsh(ar.toeplitz(autocovariance))[:, 0]


def floor_shares(sources: np.ndarray, runs: np.ndarray, lags: int) -> np.ndarray:
    """For each source that is a tone in white noise, that noise's greatest share of its variance
    after another source's filter. A model without noise is biased by about this much."""
    lagged = ar.toeplitz(autocovariance := ar.own_autocovariances(sources, runs, lags))
    taps = np.c_[np.ones(len(sources)), -ar.yule_walker(autocovariance)[0]]
    passed = ((taps @ lagged) * taps).sum(axis=2) / (taps**2).sum(axis=1)  # (source, filter)
    np.fill_diagonal(passed, np.inf)
    return _floors(sources, runs) / passed.min(axis=1)


def predictable(sources: np.ndarray, runs: np.ndarray, filters: np.ndarray) -> list[int]:
    """The sources that have no innovations: pure tones, and any that `filters` all but erase."""
    left = ar.innovations(sources, filters, ar.spans_of(runs, filters.shape[1])).var(axis=1)
    left = np.where(tones(sources), np.minimum(left, _floors(sources, runs)), left)
    return np.flatnonzero(left < ar.EXACT).tolist()


def fit_noise(
    sources: np.ndarray, runs: np.ndarray, noise: np.ndarray, lags: int, fewest: int
) -> NoiseFit:
    """Whittle's fit of the pilot's sources as autoregressions, plus white noise whose covariance
    is a multiple of `noise`. Lags that only stood in for the noise go, down to `fewest`."""
    m, rows = sources.shape
    bands, frequencies = _bands(sources, _BANDS)
    spectra = np.array([(band @ band.conj().T).real / band.shape[1] for band in bands])
    weights = np.array([band.shape[1] for band in bands]) / rows
    autocovariance = ar.own_autocovariances(sources, runs, lags)
    unit = np.diag(noise).max()
    floor, shape = _FLOOR * np.eye(m), noise / unit

    def fit(count: int, most_noise: float) -> NoiseFit:
        waves = np.exp(-1j * np.outer(frequencies, np.arange(1, count + 1)))
        filters, variances = ar.yule_walker(autocovariance[:, : count + 1])
        sd = variances**0.5

        def parts(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            response = 1 - waves @ x[m * m : -1].reshape(m, count).T
            return sd[:, None] * x[: m * m].reshape(m, m), response, np.abs(response) ** -2

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            mixing, response, power = parts(x)
            model = mixing.T * power[:, None] @ mixing + x[-1] * shape + floor
            inverse = np.linalg.inv(model)
            ratio = inverse @ (spectra + floor)
            value = weights @ (np.linalg.slogdet(model).logabsdet + np.einsum("bii->b", ratio))
            d_model = weights[:, None, None] * (inverse - ratio @ inverse)
            pulled = mixing @ d_model
            d_mixing = 2 * sd[:, None] * (power[:, :, None] * pulled).sum(axis=0)
            d_power = (pulled * mixing).sum(axis=2)
            d_filters = 2 * ((d_power * power**2 * response.conj()).T @ waves).real
            return value, np.r_[d_mixing.ravel(), d_filters.ravel(), (d_model * shape).sum()]

        start = np.r_[np.eye(m).ravel(), filters.ravel(), 0]
        bounds = [(None, None)] * (len(start) - 1) + [(0, most_noise)]
        options = {"maxiter": 150, "ftol": 0.003 / rows / m}
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        mixing, _, power = parts(found.x)
        seen = np.linalg.inv(mixing)
        swamping = (found.x[-1] * ((shape @ seen) * seen).sum(axis=0) / power).max()
        evidence = -rows * found.fun - 0.5 * np.log(rows) * (m * count + (most_noise > 0))
        return NoiseFit(evidence, count, found.x[-1] / unit, swamping)

    best = fit(fewest, 1.0)
    while best.lags < lags:
        longer = fit(min(best.lags + max(1, best.lags // 2), lags), 1.0)
        if longer.evidence < best.evidence:
            break
        best = longer
    return best._replace(evidence=best.evidence - fit(lags, 0.0).evidence)
