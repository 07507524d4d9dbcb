"""All that the population needs to know of one recording's separate fit."""

from typing import NamedTuple

import numpy as np

from bica.data.rank import spread_sample
from bica.estimator import BICA
from bica.gaps.within_rows import gaussian_completion
from bica.posterior.labels import channel_units, gains, unshrinking

# Aligned draws of two sources lie within 45° of each other's places, so the variance of the share
# that one has of the other cannot pass this, however little the data say.
FOLDED = 0.5 - 1 / np.pi
UNKNOWN = 1e3  # a variance of that share which stands for no knowledge
_MOST_ROWS = 2000  # of the near-Gaussian sources
_RESCALING = (0.7, 1.3)  # beyond this, a source is too faint for its variance to be measured


class Sketch(NamedTuple):
    """A normal approximation to the likelihood of each source's map, in the data's units."""

    channels: np.ndarray  # the names of those that vary
    kept: np.ndarray  # marks the ones that were fitted; the others follow from them
    sd: np.ndarray  # of each channel
    referenced: bool  # whether the channels sum to a constant
    unnamed_width: int  # of the table, if it has no names for its channels, and otherwise 0
    maps: np.ndarray  # (source, channel): the posterior mean
    covariance: np.ndarray  # (source, channel, channel): the posterior's
    doubt: np.ndarray  # (source, source): further variance of a map, along each other map
    verdicts: np.ndarray
    gaussian: np.ndarray  # the numbers of the near-Gaussian sources
    series: np.ndarray  # (near-Gaussian source, row): some of their values, if rows are independent


def sketch_of(fit: BICA) -> Sketch:
    data, spec, m = fit.data_, fit.spec_, fit.n_components_
    A, units = fit.posterior_["A"].to_numpy().copy(), channel_units(fit.posterior_)
    if gaussian := spec.findings.near_gaussian:  # their draws were turned at random: turn them back
        left, _, right = np.linalg.svd(gains(A[:, :, gaussian], spec.pilot.mixing[gaussian], units))
        A[:, :, gaussian] = (left @ right).mT @ A[:, :, gaussian]
    reference = unshrinking(A, units, np.ones(m, bool)) @ A.mean(axis=(0, 1))
    squares = gains(A, reference, units) ** 2
    others = 1 - np.eye(m)
    drawn = (squares / squares.sum(axis=-1, keepdims=True)).mean(axis=(0, 1)) * others

    # Where refits to halves of the record deny a source its verdict, they give its error.
    refitted = 0 * drawn if spec.findings.scatter is None else spec.findings.scatter * others
    error = np.maximum(drawn, (refitted + refitted.T) / 2 * ~fit.identified_[:, None])
    doubt = error / (1 - (error / FOLDED) ** 2).clip(FOLDED / UNKNOWN) - drawn
    doubt[np.ix_(gaussian, gaussian)] = UNKNOWN

    if spec.exact is None:
        # The posterior allows for tails beyond the rows, so its mean makes a source too large. That
        # would not average out between recordings, as the variance in the rows themselves does.
        unmixing = np.linalg.pinv(A.mean(axis=(0, 1)) / units).T / units
        signal = gaussian_completion(spec.rows.values)[2] - np.diag(units**2)
        variances = np.vecdot(unmixing @ signal, unmixing)
        A *= np.sqrt(variances.clip(0)).clip(*_RESCALING)[:, None]
    series = np.zeros((len(gaussian), 0))
    if gaussian and not spec.lags and not spec.findings.inflation:
        rows = spec.rows.completed[spread_sample(np.arange(len(spec.rows.block)), _MOST_ROWS)]
        series = gains(rows - rows.mean(axis=0), A.mean(axis=(0, 1)), units).T[gaussian]

    varying = data.expansion.any(axis=0)
    expansion = data.expansion[:, varying]
    draws = data.expanded(A.reshape(-1, *A.shape[2:]).swapaxes(0, 1))[..., varying]
    deviations = draws - draws.mean(axis=1, keepdims=True)
    return Sketch(
        channels=np.array(data.channel_names)[varying],
        kept=np.isin(np.flatnonzero(varying), data.channels),
        sd=np.sqrt((draws**2).mean(axis=1).sum(axis=0) + fit.noise_variance_[varying]),
        referenced=bool((np.abs(expansion.sum(axis=1)) < 0.01).all()),
        unnamed_width=0 if data.named else len(data.channel_names),
        maps=draws.mean(axis=1),
        covariance=deviations.mT @ deviations / draws.shape[1],
        doubt=doubt * others,
        verdicts=fit.verdicts_["verdict"].to_numpy(str),
        gaussian=np.array(gaussian, int),
        series=series,
    )
