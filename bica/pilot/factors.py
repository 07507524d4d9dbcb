"""Gaussian factor analysis: the sources' subspace and the noise, when channels exceed sources."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space, qr

from bica.model.spec import group_scale

# As a share of what the other channels cannot predict. The maximum is often at zero noise in one
# channel, which is a poor place to start from.
_LEAST_NOISE = 0.05


class Factors(NamedTuple):
    loadings: np.ndarray  # (source, channel)
    noise_variance: np.ndarray  # of each sensor
    deviance: float  # -2 log-likelihood of a row, less its constant


class Sensors(NamedTuple):
    """The places where independent noise enters. Usually they are the channels."""

    paths: np.ndarray  # (sensor, channel): what one unit of a sensor's noise adds to the channels
    scale: np.ndarray  # the sd of each sensor's own column in the user's table


def noise_groups(noise: str, channels: int, sources: int, referenced: bool) -> np.ndarray:
    """For each channel, the number of the noise sd that it uses."""
    # An average reference correlates the noise. Within Ledermann's bound the covariance holds
    # each channel's sd in place; beyond it, one sd would swell to mimic that correlation.
    held = not referenced or (channels - sources) ** 2 >= channels + sources
    return np.arange(channels) * (noise == "channel" or (noise == "auto" and held))


def possible_sensors(covariance: np.ndarray, expansion: np.ndarray) -> list[Sensors]:
    """Accounts of the noise in the kept channels, given the `Screened.expansion` to all of them.

    A linear dependence does not say how it arose. The channels set aside may have been derived
    from the kept ones. Or others were interpolated, and so have the most weight in a dependence.
    Or, besides that, a reference was subtracted from all.
    """
    n = len(covariance)
    accounts = [Sensors(np.eye(n), np.sqrt(np.diag(covariance)))]
    expansion = expansion[:, expansion.any(axis=0)]
    if expansion.shape[1] == n:
        return accounts
    scale = np.sqrt((covariance @ expansion * expansion).sum(axis=0))
    bases = [expansion]
    # A reference is a weighted mean: a dependence whose weights sum to no less than their norm.
    if np.linalg.norm(null_space(expansion).sum(axis=0)) >= 1:
        bases.append(np.vstack([expansion, np.ones(len(scale))]))
    for basis in bases:
        measured = np.arange(len(scale))
        if (derived := len(scale) - len(basis)) > 0:
            measured = qr(null_space(basis).T, mode="r", pivoting=True)[1][derived:]
        accounts.append(Sensors(np.linalg.inv(basis[:, measured])[:, :n], scale[measured]))
    return accounts


def fit_factors(
    covariance: np.ndarray,
    count: int,
    groups: np.ndarray,
    paths: np.ndarray | None = None,
    maps: np.ndarray | None = None,
) -> Factors:
    """Maximum likelihood, with one noise variance for each group of sensors.

    It works on the covariance alone, unlike scikit-learn's, which also cannot tie variances.
    `paths` is that of `Sensors`. Given `maps` (source, channel), the loadings keep to their span.
    """
    n, sd = len(covariance), np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(sd, sd)
    paths = (np.eye(n) if paths is None else paths) / sd

    def pooled(values: np.ndarray) -> np.ndarray:
        return (np.bincount(groups, values) / np.bincount(groups))[groups]

    # What the other channels cannot predict bounds each sensor's noise from above.
    unpredictable = 1 / (paths @ np.linalg.inv(correlation) * paths).sum(axis=1)
    # Given maps start no chain, so their noise may be as small as it likes.
    least = _LEAST_NOISE * group_scale(unpredictable, groups)[groups] * (maps is None)
    noise = pooled(unpredictable) * (1 - 0.5 * count / n)
    previous = np.inf
    for _ in range(200):
        root = np.linalg.cholesky(paths.T * noise @ paths)
        whitener = np.linalg.inv(root).T
        white = whitener.T @ correlation @ whitener
        if maps is None:
            values, vectors = (x[..., -count:] for x in np.linalg.eigh(white))
        else:
            span = np.linalg.qr((maps / sd @ whitener).T).Q
            values, vectors = np.linalg.eigh(span.T @ white @ span)
            vectors = span @ vectors
        strengths = np.maximum(values, 1 + 1e-3)
        loadings = (root @ vectors * np.sqrt(strengths - 1)).T * sd
        deviance = 2 * np.log(np.diag(root) * sd).sum() + np.trace(white) - values.sum()
        deviance += (np.log(strengths) + values / strengths).sum()
        if previous - deviance < 1e-6:
            break
        previous = deviance
        # An EM step, with the sensors' noise as the hidden variable.
        reach = noise[:, None] * paths @ whitener
        estimator = reach - reach @ vectors * (1 - 1 / strengths) @ vectors.T
        expected = noise + ((estimator @ white - reach) * estimator).sum(axis=1)
        noise = np.maximum(pooled(expected), least)
    return Factors(loadings, noise, float(deviance))
