"""The number of sources, by an approximation to each count's evidence."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from bica import autoregression as ar
from bica.data.limits import MAX_SOURCES
from bica.densities.em import em_steps
from bica.densities.kernels import kernel_matrix
from bica.densities.table import TabulatedDensity
from bica.model.spec import Pilot
from bica.pilot.factors import Sensors, fit_factors, noise_groups, possible_sensors
from bica.pilot.start import PilotFitter

# The log prior odds against each further source. It settles counts that all fit the covariance
# exactly, as two or three sources in three channels do.
_PRICE = 2.0
_MOST_WITH_OWN_PILOT = 8  # beyond this a pilot for every count would cost too much
_BINS_PER_SD = 100  # finer than the narrowest kernel


class _Gaussian(NamedTuple):
    """A fitted factor model."""

    evidence: float
    loadings: np.ndarray  # (source, channel)
    noise: np.ndarray  # its covariance
    sensors: Sensors


def source_evidence(fitter: PilotFitter, least: int = 1) -> dict[int, float]:
    """The log evidence, against the best, of the counts from `least` up that a climb visits.

    It is Schwarz's approximation, for a likelihood that is a Gaussian factor model's plus the gain
    over a Gaussian of each source that the same model unmixes. That gain is what tells two sources
    in two channels from one source and noise.
    """
    most = min(len(fitter.scale), MAX_SOURCES)
    if least >= most:
        return {most: 0.0}
    # A wide table's other channels follow from these because it was reduced, not by a reference.
    expansion = fitter.expansion if fitter.data.reduction is None else np.eye(len(fitter.scale))
    accounts = possible_sensors(fitter.covariance, expansion)

    @cache
    def gaussian(m: int) -> _Gaussian:
        return max((_fit_gaussian(fitter, m, x) for x in accounts), key=lambda fit: fit.evidence)

    @cache
    def gains(k: int) -> np.ndarray:
        return _gains(fitter, fitter.pilot(k))

    @cache
    def score(m: int, k: int) -> float:
        """The evidence for m sources, with the help of the pilot for k."""
        pilot, free = fitter.pilot(k), gaussian(m)
        value = free.evidence + _net_gain(fitter, free, pilot)
        if k > m:
            # The factor model's subspace ignores shape, so the spare pilot may know a better one.
            best = np.argsort(gains(k))[-m:]
            held = _fit_gaussian(fitter, m, free.sensors, pilot.unmixing[best] @ fitter.covariance)
            if fitter.lags:
                held = _seen_in_innovations(fitter, held, pilot, best)
            if held.evidence + gains(k)[best].clip(0).sum() > value:
                value = max(value, held.evidence + _net_gain(fitter, held, pilot))
        return value

    start = least
    for m in range(least + 1, most + 1):
        if gaussian(m).evidence > gaussian(start).evidence:
            start = m
        elif m > start + 2:
            break
    pilots: set[int] = set()
    visited = {start, most if most <= 2 * start + 2 else start}
    while True:
        for m in sorted(visited, reverse=True):
            if m <= _MOST_WITH_OWN_PILOT:
                pilots.add(m)
            elif m > max(pilots, default=0):  # large counts share a pilot with sources to spare
                pilots.add(min(most, m + m // 4))
        evidence = {m: max(score(m, k) for k in sorted(pilots) if k >= m) for m in sorted(visited)}
        leader = max(evidence, key=evidence.__getitem__)
        # The leader may have Gaussian sources only to reach a weak one that is not.
        shaped = int((gains(min(k for k in pilots if k >= leader)) > 0).sum())
        unseen = {m for m in (leader - 1, leader + 1, shaped) if least <= m <= most} - visited
        if not unseen:
            return {m: float(value - evidence[leader]) for m, value in evidence.items()}
        visited |= unseen


def _rows(fitter: PilotFitter) -> float:
    return float((1 - fitter.missing / len(fitter.scale)).sum())


def _gains(fitter: PilotFitter, pilot: Pilot) -> np.ndarray:
    fitted = len(fitter.fullest(len(pilot.mixing), slice(None)))
    return fitter.gains(pilot, slice(None)) * _rows(fitter) / fitted


def _fit_gaussian(
    fitter: PilotFitter, m: int, sensors: Sensors, maps: np.ndarray | None = None
) -> _Gaussian:
    n, rows = len(fitter.scale), _rows(fitter)
    # The sensors' own noise is independent, whatever the reference.
    groups = noise_groups(fitter.noise, len(sensors.scale), m, referenced=False)
    if m == n:
        loadings, variances = np.linalg.cholesky(fitter.covariance).T, np.zeros(len(groups))
        deviance = np.linalg.slogdet(fitter.covariance).logabsdet + n
    else:
        fit = fit_factors(fitter.covariance, m, groups, sensors.paths, maps)
        loadings, variances, deviance = fit
    parameters = min(m * n - m * (m - 1) / 2 + groups.max() + 1, n * (n + 1) / 2)
    parameters += m  # every source has a shape, even one that turns out Gaussian
    evidence = -0.5 * (rows * deviance + np.log(rows) * parameters) - _PRICE * m
    return _Gaussian(evidence, loadings, sensors.paths.T * variances @ sensors.paths, sensors)


def _seen_in_innovations(
    fitter: PilotFitter, model: _Gaussian, pilot: Pilot, best: np.ndarray
) -> _Gaussian:
    """The model for those sources of the pilot, with its noise measured after one filter for all
    channels. That leaves the noise's proportions as they are, and removes most of the signal."""
    channels = np.ascontiguousarray((fitter.completed - fitter.centre).T)
    spans = ar.spans_of(fitter.runs, fitter.lags)
    filtered, taps = ar.common_innovations(channels, fitter.autocovariances(pilot)[best], spans)
    covariance, paths = np.cov(filtered) / (1 + (taps**2).sum()), model.sensors.paths
    groups = noise_groups(fitter.noise, len(model.sensors.scale), len(best), referenced=False)
    variances = fit_factors(covariance, len(best), groups, paths, pilot.mixing[best])[1]
    return model._replace(loadings=pilot.mixing[best], noise=paths.T * variances @ paths)


def _net_gain(fitter: PilotFitter, model: _Gaussian, pilot: Pilot) -> float:
    """What the model's sources gain, once they have paid for their rotation.

    They are the pilot's, projected on the series that the model unmixes by generalised least
    squares. All else in the data is Gaussian noise to this model, and may earn it nothing.
    """
    m, rows, covariance = len(model.loadings), _rows(fitter), fitter.covariance
    root = np.linalg.cholesky(model.loadings.T @ model.loadings + model.noise)
    series = np.linalg.solve(root.T, np.linalg.solve(root, model.loadings.T))
    root = np.linalg.cholesky(covariance)
    span = np.linalg.qr(root.T @ series).Q
    shadows = pilot.unmixing @ root @ span
    shadows = shadows[qr(shadows.T, mode="r", pivoting=True)[1][:m]]
    shadows /= np.linalg.norm(shadows, axis=1, keepdims=True)
    unmixing = np.linalg.solve(root.T, span @ shadows.T).T
    own = replace(pilot, mixing=np.linalg.solve(shadows.T, (root @ span).T), unmixing=unmixing)

    gains = _gains(fitter, own)
    sources = own.sources(fitter.completed[fitter.fullest(m, slice(None))])
    blur = np.sqrt((unmixing @ model.noise * unmixing).sum(axis=1))
    for j in np.flatnonzero((gains > 0) & (blur > 0)):
        gains[j] -= rows * _sharpness(sources[:, j], blur[j])
    order = np.argsort(-gains)
    # Each source pays for its angles with the later ones, and is not paid again for what it
    # shares with the earlier ones. The last few may do better to stay Gaussian.
    unshared = np.abs(np.diag(np.linalg.qr(shadows[order].T, mode="r")))
    net = gains[order] - 0.5 * np.log(rows) * np.arange(m)[::-1] + rows * np.log(unshared)
    return float(net.cumsum().max(initial=0))


def _sharpness(source: np.ndarray, blur: float) -> float:
    """The part of a row's gain that lies in detail which noise of sd `blur` would have erased."""
    standard = (source - source.mean()) / source.std()
    density = TabulatedDensity(standard)
    knots, bandwidths = density.mixture.knots, density.mixture.bandwidths
    if blur <= bandwidths.min():
        return 0.0
    bins, counts = np.unique(np.rint(standard * _BINS_PER_SD), return_counts=True)
    kernels = kernel_matrix(bins / _BINS_PER_SD, knots, np.maximum(bandwidths, blur))
    shares, weights = counts / len(source), np.full(len(knots), 1 / len(knots))
    em_steps(kernels, shares, weights, 200)
    return max(float(-shares @ np.log(kernels @ weights) - density.cost), 0)
