"""All that the population needs to know of one recording's separate fit."""

from typing import NamedTuple

import numpy as np

from bica.estimator import BICA
from bica.posterior.labels import channel_units, gains, unshrinking

# Aligned draws of two sources lie within 45° of each other's places, so the variance of the share
# that one has of the other cannot pass this, however little the data say.
_FOLDED = 0.5 - 1 / np.pi
_UNKNOWN = 1e3  # a variance of that share which stands for no knowledge


class Sketch(NamedTuple):
    """A normal approximation to the likelihood of each source's map, in the data's units."""

    channels: np.ndarray  # the names of those that vary
    kept: np.ndarray  # marks the ones that were fitted; the others follow from them
    sd: np.ndarray  # of each channel
    referenced: bool  # whether the channels sum to a constant
    unnamed_width: int  # of the table, if it has no names for its channels, and otherwise 0
    maps: np.ndarray  # (source, channel): the posterior mean
    covariance: np.ndarray  # (source, channel, channel): the posterior's
    leak: np.ndarray  # (source,): the share of its variance that the draws give to other sources
    doubt: np.ndarray  # (source, source): further variance of a map, along each other map
    verdicts: np.ndarray


def sketch_of(fit: BICA) -> Sketch:
    data, findings, m = fit.data_, fit.spec_.findings, fit.n_components_
    A, units = fit.posterior_["A"].to_numpy(), channel_units(fit.posterior_)
    reference = unshrinking(A, units, np.ones(m, bool)) @ A.mean(axis=(0, 1))
    squares = gains(A, reference, units) ** 2
    others = 1 - np.eye(m)
    drawn = (squares / squares.sum(axis=-1, keepdims=True)).mean(axis=(0, 1)) * others

    # Where refits to halves of the record deny a source its verdict, they give its error.
    refitted = 0 * drawn if findings.scatter is None else findings.scatter * others
    error = np.maximum(drawn, (refitted + refitted.T) / 2 * ~fit.identified_[:, None])
    doubt = error / (1 - (error / _FOLDED) ** 2).clip(_FOLDED / _UNKNOWN) - drawn
    doubt[np.ix_(findings.near_gaussian, findings.near_gaussian)] = _UNKNOWN

    varying = data.expansion.any(axis=0)
    expansion = data.expansion[:, varying]
    draws = A.reshape(-1, *A.shape[2:]).swapaxes(0, 1) @ expansion
    deviations = draws - draws.mean(axis=1, keepdims=True)
    return Sketch(
        channels=np.array(data.channel_names)[varying],
        kept=np.isin(np.flatnonzero(varying), data.channels),
        sd=np.sqrt((draws**2).mean(axis=1).sum(axis=0) + fit.noise_variance_[varying]),
        referenced=bool((np.abs(expansion.sum(axis=1)) < 0.01).all()),
        unnamed_width=0 if data.named else len(data.channel_names),
        maps=draws.mean(axis=1),
        covariance=deviations.mT @ deviations / draws.shape[1],
        leak=drawn.sum(axis=1),
        doubt=doubt * others,
        verdicts=fit.verdicts_["verdict"].to_numpy(str),
    )
