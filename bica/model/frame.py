"""The mean's prior, and the ties: normal observations of what the likelihood leaves free.

A source can slide and stretch along its knots and fit as well, which no sampler can follow. The
ties hold the knots where the pilot saw the rows, and leave A free.
"""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import linalg

from bica.matrices import Floats, kernel
from bica.model.mixing import mixing_prior
from bica.model.mixtures import RawMixtures
from bica.model.spec import ExactConstants, ModelSpec

# The prior allows more noise than the record has variance. There the frame gives no density worth
# counting, and the sampler gives none, but a draw from the prior must still be a number.
_LEAST_VARIANCE = 1e-100


def add_mean(spec: ModelSpec) -> None:
    pm.Normal(spec.average, spec.pilot.centre, spec.pilot.scale, dims="channel")
    if regression := spec.rows.regression:
        model, start = pm.modelcontext(None), regression.effects
        model.add_coords({"covariate": regression.names.tolist(), "effect": range(len(start))})
        pm.Normal("effects", 0, regression.effect_sd, dims=("effect", "channel"), initval=start)


@kernel
def normal_term(values: Floats, means: Floats, sds: Floats, slopes: Floats) -> float:
    """The kernel of the mean's prior, and of any tie that is a coordinate itself."""
    value = 0.0
    for i in range(len(values)):
        z = (values[i] - means[i]) / sds[i]
        value -= 0.5 * z * z
        slopes[i] -= z / sds[i]
    return value


def observed_ties(spec: ModelSpec) -> dict[str, np.ndarray]:
    m, n = spec.pilot.mixing.shape
    ties = {"frame": np.zeros((2, m)), "level": np.zeros(n), "outside": np.zeros((m, n - m))}
    if spec.exact is not None:
        # The likelihood is flat in a source's scale, so the prior would pull its variance off 1.
        ties["frame"][1] = mixing_prior(spec).scale_pull() * spec.exact.frame_sd[1] ** 2
    return ties


def tie_knots(spec: ModelSpec, raw: RawMixtures) -> None:
    """In the noisy model of independent rows: each raw source's stretch and shift."""
    model, unmixing = pm.modelcontext(None), spec.pilot.unmixing
    model.add_coord("tie", ["stretch", "shift"])
    mixing = model["A"] / raw.spread[:, None]
    stretch = 0.5 * pt.log(((mixing @ unmixing.T) ** 2).sum(axis=1))
    shift = (model[spec.average] - raw.location @ mixing - spec.pilot.centre) @ unmixing.T
    sd, seen = len(spec.rows.block) ** -0.5, observed_ties(spec)["frame"]
    pm.Normal("frame", pt.stack([stretch, shift]), sd, observed=seen, dims=("tie", "source"))


@kernel
def knot_ties(raw: Floats, seen: Floats, precision: float, d_raw: Floats) -> float:
    """The kernel of `tie_knots`. `raw` is the raw mixing matrix in the pilot's basis, with the
    offset as the next row."""
    value, m = 0.0, seen.shape[1]
    for j in range(m):
        squares = 0.0
        for k in range(m):
            squares += raw[j, k] ** 2
        stretch, shift = 0.5 * math.log(squares) - seen[0, j], raw[m, j] - seen[1, j]
        value -= 0.5 * precision * (stretch * stretch + shift * shift)
        d_raw[m, j] -= precision * shift
        for k in range(m):
            d_raw[j, k] -= precision * stretch * raw[j, k] / squares
    return value


def tie_to_record(spec: ModelSpec, constants: ExactConstants) -> Any:
    """With memory or without noise, the record's own moments measure the sources' scale, the mean,
    and without noise the mixing outside the principal components. The stretch holds the knots
    still against the data. Returns each source's variance on the record."""
    model, (m, n), to_white = pm.modelcontext(None), spec.pilot.mixing.shape, constants.to_white
    white_A, signal = model["A"] @ to_white.T, constants.white_covariance
    if spec.noise_groups is None:
        unmixing = pt.eye(n, m) @ linalg.inv(white_A[:, :m])
    else:
        Psi = (to_white * model["sigma"]) @ (to_white * model["sigma"]).T
        weighted = linalg.solve(Psi, white_A.T) if m < n else white_A.T
        unmixing, signal = weighted @ linalg.inv(white_A @ weighted), signal - Psi
    variance = pt.maximum(((signal @ unmixing) * unmixing).sum(axis=0), _LEAST_VARIANCE)
    ties = pt.stack([(model["theta"] * constants.heights).sum(axis=1), 0.5 * pt.log(variance)])
    level, seen = to_white @ (model[spec.average] - spec.pilot.centre), observed_ties(spec)
    model.add_coord("tie", ["stretch", "scale"])
    pm.Normal("frame", ties, constants.frame_sd, observed=seen["frame"], dims=("tie", "source"))
    pm.Normal("level", level, constants.level_sd, observed=seen["level"])
    if spec.noise_groups is None and m < n:
        outside = unmixing[:m] @ white_A[:, m:]
        pm.Normal("outside", outside, constants.outside_sd, observed=seen["outside"])
    return variance


@kernel
def stretch_ties(
    theta: Floats, heights: Floats, seen: Floats, sd: Floats, d_theta: Floats
) -> float:
    """The kernel of the stretch in `tie_to_record`. `d_theta` is flattened."""
    value, (m, K) = 0.0, theta.shape
    for j in range(m):
        stretch = -seen[j]
        for k in range(K):
            stretch += theta[j, k] * heights[j, k]
        value -= 0.5 * (stretch / sd[j]) ** 2
        for k in range(K):
            d_theta[j * K + k] -= stretch / sd[j] ** 2 * heights[j, k]
    return value
