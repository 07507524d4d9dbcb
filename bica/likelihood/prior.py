"""The built-in priors as a numba function, equal to what `prior.py` would compile from the model.

Compiling them from the model takes seconds in each process, several times a small fit.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
import pymc as pm

from bica.likelihood.added import BY_BLOCK, SIGNATURE, ModelPrior
from bica.matrices import Floats
from bica.model.lu import lu_log_density
from bica.model.settings import Hyperparameters
from bica.pilot.build import model_data

SCALAR_SETTINGS = 15


def builtin_prior(model: pm.Model, hyper: Hyperparameters) -> ModelPrior:
    data = model_data(model)
    names = [
        name
        for name in (*BY_BLOCK, "block_variance", "variance_a", "mu_a")
        if name in model.named_vars
    ]
    settings = [
        *hyper.mixing_mean,
        *hyper.mixing_variance,
        hyper.lu_sd,
        *hyper.lu_diagonal,
        *(hyper.noise_variance or (0, 0)),
        hyper.standardize,
        hyper.smoothing_shape,
        len(model.coords.get("block", ())),
        hyper.block_tilt_sd,
        *hyper.block_variance,
    ]
    vectors = ["channel_scale", "pilot_centre", "pilot_scale", "noise_scale"]
    vectors += ["pivot_source", "pivot_channel"]
    constants = np.hstack([settings, *(data.get(name, []) for name in vectors)], dtype=float)
    starts = {name: np.array(model.rvs_to_initial_values[model[name]]) for name in names}
    shapes = {name: start.shape for name, start in starts.items()}
    unconstrained = [np.log(x) if "variance" in name else x for name, x in starts.items()]
    return ModelPrior(
        _compiled(), constants, np.hstack([[], *map(np.ravel, unconstrained)]), shapes
    )


@cache
def _compiled() -> Any:
    dispatcher = numba.njit(SIGNATURE, cache=True, error_model="numpy")(_log_prior)
    return numba.types.CompileResultWAP(dispatcher.overloads[SIGNATURE.args])


def _log_prior(arguments: tuple[Floats, ...]) -> tuple[Floats]:
    """Up to a constant. See `likelihood.interface.LogPrior` for the layout."""
    A, mean, sigma, theta, smoothing, hyper, constants = arguments
    m, n = A.shape
    at_mean = 1 + m * n
    at_sigma = at_mean + n
    at_hyper = at_sigma + len(sigma) + theta.size + m
    at_values = at_hyper + len(hyper)
    out = np.zeros(at_values + len(hyper))
    mu_0, sd_0, shape_a, scale_a, lu_sd, lu_shape, lu_rate = constants[:7]
    shape_e, scale_e, standardize, shape_s = constants[7:11]
    blocks, tilt_sd, shape_b, scale_b = constants[11:SCALAR_SETTINGS]
    unit, rest = constants[SCALAR_SETTINGS : SCALAR_SETTINGS + n], constants[SCALAR_SETTINGS + n :]

    if standardize:
        for i in range(n):
            z = (mean[i] - rest[i]) / rest[n + i]
            out[0] -= 0.5 * z * z
            out[at_mean + i] = -z / rest[n + i]
        for j in range(m):
            out[0] += (shape_s - 1) * math.log(smoothing[j]) - smoothing[j]
            out[at_hyper - m + j] = (shape_s - 1) / smoothing[j] - 1
    for g in range(len(sigma)):
        if shape_e:
            out[0] -= (2 * shape_e + 1) * math.log(sigma[g]) + scale_e / sigma[g] ** 2
            out[at_sigma + g] = (2 * scale_e / sigma[g] ** 2 - 2 * shape_e - 1) / sigma[g]
        else:
            z = sigma[g] / rest[2 * n + g]
            out[0] -= 0.5 * z * z
            out[at_sigma + g] = -z / rest[2 * n + g]

    at = 0  # in `hyper`
    if blocks:
        at_scale = int(blocks) * theta.size
        at = at_scale + int(blocks) * m
        for i in range(at_scale):
            out[0] -= 0.5 * (hyper[i] / tilt_sd) ** 2
            out[at_hyper + i], out[at_values + i] = -hyper[i] / tilt_sd**2, hyper[i]
        for j in range(m):
            variance, shape, scale = math.exp(hyper[at + j]), shape_b + 0.5 * blocks, scale_b
            for i in range(at_scale + j, at, m):
                scale += 0.5 * hyper[i] * hyper[i]
                out[at_hyper + i], out[at_values + i] = -hyper[i] / variance, hyper[i]
            out[0] -= shape * hyper[at + j] + scale / variance
            out[at_hyper + at + j], out[at_values + at + j] = scale / variance - shape, variance
        at += m

    if len(hyper) == at:  # LU
        rows, columns, pivoted = rest[-m - n : -n], rest[-n:], np.empty((m, n))
        for j in range(m):
            for i in range(n):
                pivoted[j, i] = A[int(rows[j]), int(columns[i])] / unit[int(columns[i])]
        value, gradient = lu_log_density(pivoted, lu_sd, lu_shape, lu_rate)
        out[0] += value
        for j in range(m):
            for i in range(n):
                out[1 + int(rows[j]) * n + int(columns[i])] = gradient[j, i] / unit[int(columns[i])]
        return (out,)

    variance, mu = math.exp(hyper[at]), hyper[at + 1] if sd_0 else mu_0
    total, scale = 0.0, scale_a
    for j in range(m):
        for i in range(n):
            deviation = A[j, i] / unit[i] - mu
            total += deviation
            scale += 0.5 * deviation * deviation
            out[1 + j * n + i] = -deviation / (variance * unit[i])
    shape = shape_a + 0.5 * m * n
    out[0] -= shape * hyper[at] + scale / variance
    out[at_hyper + at], out[at_values + at] = scale / variance - shape, variance
    if sd_0:
        out[0] -= 0.5 * ((mu - mu_0) / sd_0) ** 2
        out[at_values - 1], out[-1] = total / variance - (mu - mu_0) / sd_0**2, mu
    return (out,)
