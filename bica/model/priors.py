"""Priors on the mixing matrix and the noise, added to the model in context."""

from collections.abc import Callable
from itertools import combinations, product
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bica.model.lu import complete_pivots, lu_log_density, lu_logp, lu_random
from bica.model.settings import Hyperparameters
from bica.pilot.noise import group_scale
from bica.pilot.start import Pilot

# A user's prior: given a name and the shape (sources, channels), it makes a PyMC distribution.
Prior = str | Callable[[str, tuple[int, int]], Any]
_DIMS = ("source", "channel")


def add_mixing(name: str, prior: Prior, pilot: Pilot, hyper: Hyperparameters) -> Any:
    model = pm.modelcontext(None)
    if callable(prior):
        prior(name, pilot.mixing.shape)
        if name not in [variable.name for variable in model.free_RVs]:
            raise ValueError(
                "A prior function must make a PyMC distribution with the name that it is given, "
                "such as `lambda name, shape: pm.Laplace(name, 0, 1, shape=shape)`."
            )
        shape = tuple(model[name].shape.eval(mode="FAST_COMPILE"))
        if shape != pilot.mixing.shape:
            raise ValueError(
                f"The prior has shape {shape}, not (sources, channels) = {pilot.mixing.shape}."
            )
        model.named_vars_to_dims[name] = _DIMS
        return model[name]
    if prior not in ("normal", "lu"):
        raise ValueError(f"prior must be 'normal', 'lu' or a function, not {prior!r}.")

    default = pilot.scale / np.sqrt(len(pilot.mixing))
    unit = default if hyper.channel_scale is None else hyper.channel_scale * np.ones_like(default)
    scale = pm.Data("channel_scale", unit, dims="channel")
    if prior == "normal":
        centre, sd = hyper.mixing_mean
        mean = pm.Normal("mu_a", centre, sd, initval=float(centre)) if sd else centre
        variance = pm.InverseGamma("variance_a", *hyper.mixing_variance, initval=1.0)
        return pm.Normal(name, mean * scale, pt.sqrt(variance) * scale, dims=_DIMS)
    rows, columns = map(np.arange, pilot.mixing.shape)
    if hyper.pivot:
        rows, columns = complete_pivots(pilot.mixing / unit)
    return pm.CustomDist(
        name,
        scale,
        pm.Data("pivot_source", rows, dims="source"),
        pm.Data("pivot_channel", columns, dims="channel"),
        hyper.lu_sd,
        *hyper.lu_diagonal,
        logp=lu_logp,
        random=lu_random,
        signature="(n),(m),(n),(),(),()->(m,n)",
        dims=_DIMS,
    )


def scale_pull(pilot: Pilot, hyper: Hyperparameters) -> np.ndarray:
    """The slope of the built-in prior in the log length of each of the pilot's rows of A.

    It is zero for a user's prior, which may mean what it says about those lengths.
    """
    model, (m, n) = pm.modelcontext(None), pilot.mixing.shape
    given = {variable.name: variable.get_value() for variable in model.data_vars}
    if "channel_scale" not in given:
        return np.zeros(m)
    scaled = pilot.mixing / given["channel_scale"]
    if "pivot_source" in given:
        rows = given["pivot_source"]
        pivoted = np.ascontiguousarray(scaled[rows][:, given["pivot_channel"]])
        gradient = lu_log_density(pivoted, *map(float, (hyper.lu_sd, *hyper.lu_diagonal)))[1]
        return n + (gradient * pivoted).sum(axis=1)[np.argsort(rows)]
    squares, (shape, scale) = (scaled**2).sum(axis=1), hyper.mixing_variance
    return n - squares * (shape + m * n / 2) / (scale + squares.sum() / 2)


def add_noise(groups: np.ndarray, pilot: Pilot, hyper: Hyperparameters) -> Any:
    """The noise sd: one number, one for each channel, or one for each group of channels."""
    model = pm.modelcontext(None)
    unit = group_scale(pilot.scale, groups)
    start = group_scale(pilot.sigma, groups)
    membership = pm.Data("noise_group", groups, dims="channel")
    name, dims = "sigma", None
    if len(unit) == 1:
        unit, start = unit[0], start[0]
    elif np.array_equal(groups, np.arange(len(groups))):
        dims = "channel"
    else:
        name, dims = "group_sigma", "group"
        model.add_coord("group", range(len(unit)))
    if hyper.noise_variance is None:
        sigma = pm.HalfNormal(name, pm.Data("noise_scale", unit, dims=dims), dims=dims)
    else:
        sigma = pm.CustomDist(
            name,
            *hyper.noise_variance,
            dist=_root_inverse_gamma,
            default_transform=pm.distributions.transforms.log,
            dims=dims,
        )
    model.set_initval(sigma, start)
    if name == "sigma":
        return sigma
    return pm.Deterministic("sigma", sigma[membership], dims="channel")


def _root_inverse_gamma(shape: Any, scale: Any, size: Any) -> Any:
    return pt.sqrt(pm.InverseGamma.dist(shape, scale, size=size))


def match_labels(prior: Prior, pilot: Pilot, channels: list[str], hyper: Hyperparameters) -> Pilot:
    """Give the pilot the order and signs that a user's prior likes best."""
    with pm.Model(
        coords={"source": range(len(pilot.mixing)), "channel": channels}, model=None
    ) as model:
        mixing = add_mixing("A", prior, pilot, hyper)
    value = model.rvs_to_values[mixing]
    transform = model.rvs_to_transforms[mixing]
    point = model.initial_point()
    terms = model.logp([mixing, *model.potentials], jacobian=False, sum=False)
    outputs = [pt.concatenate([term.ravel() for term in terms])]
    log_prior = model.compile_fn(
        outputs, inputs=model.value_vars, on_unused_input="ignore", mode="FAST_COMPILE"
    )
    matrix = pt.dmatrix()
    unconstrain = matrix if transform is None else transform.forward(matrix, *mixing.owner.inputs)
    unconstrain = model.replace_rvs_by_values([unconstrain])[0]
    to_value = model.compile_fn(
        unconstrain,
        inputs=[matrix, *model.value_vars],
        point_fn=False,
        on_unused_input="ignore",
        mode="FAST_COMPILE",
    )

    def score(order: np.ndarray, signs: np.ndarray) -> tuple[int, float]:
        with np.errstate(all="ignore"):
            candidate = to_value(pilot.mixing[order] * signs[:, None], **point)
            (values,) = log_prior({**point, value.name: candidate})
        possible = np.isfinite(values)
        return possible.sum(), values[possible].sum()

    m = len(pilot.mixing)
    order, signs = np.arange(m), np.ones(m)
    best, improved = score(order, signs), True
    moves = [([j], [-1]) for j in range(m)]
    moves += product(map(list, combinations(range(m), 2)), product((1, -1), repeat=2))  # type: ignore[arg-type]
    while improved:
        improved = False
        for which, flips in moves:
            trial_order, trial_signs = order.copy(), signs.copy()
            trial_order[which], trial_signs[which] = order[which[::-1]], signs[which[::-1]] * flips
            trial = score(trial_order, trial_signs)
            if trial > (best[0], best[1] + 1e-6):
                order, signs, best, improved = trial_order, trial_signs, trial, True
    return pilot.relabelled(order, signs)
