"""The noisy ICA of chapter 5 of Eloyan (2010), as a generative PyMC model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bica.data.screening import screen
from bica.densities import mixture_weights
from bica.model.pilot import Pilot, fit_pilot, noise_groups, place_knots
from bica.model.priors import Prior, add_mixing, add_noise, match_labels
from bica.model.settings import Hyperparameters
import os

def build_model(X, n_components=None, *, prior="normal", noise="auto", random_state=None, **hyperparameters):
    screened = screen(X, n_components)
    values = screened.values
    m = n_components or values.shape[1]
    groups = noise_groups(noise, values.std(axis=0), m)
    pilot = fit_pilot(values, m, groups, np.random.default_rng(random_state))
    return assemble(values, screened.kept_names, pilot, groups, prior, Hyperparameters(**hyperparameters))


def mixture_moments(theta: Any, knots: Any, variances: Any) -> tuple[Any, Any]:
    """The mean and sd of Gaussian mixtures along the last axis, in NumPy or PyTensor."""
    mean = (theta * knots).sum(axis=-1)
    return mean, ((theta * (knots**2 + variances)).sum(axis=-1) - mean**2) ** 0.5


def assemble(
    values: np.ndarray,
    channels: Sequence[str],
    pilot: Pilot,
    groups: np.ndarray,
    prior: Prior,
    hyper: Hyperparameters,
) -> pm.Model:
    """The model for checked data and a given pilot fit."""
    rows, m = len(values), len(pilot.mixing)
    coords = {"row": np.arange(rows), "source": np.arange(m), "channel": list(channels)}
    with pm.Model(coords=coords) as model:
        mixing = add_mixing("A" if hyper.standardize else "A_raw", prior, pilot, hyper)
        if callable(prior):
            pilot = match_labels(mixing, pilot)
        sigma = add_noise(groups, pilot, hyper)

        pilot_sources = pilot.sources(values)
        grid, widths = place_knots(pilot_sources, hyper)
        model.add_coord("knot", np.arange(grid.shape[1]))
        by_knot = ("source", "knot")
        raw_knots = pm.Data("raw_knots", grid, dims=by_knot)
        variances = pm.Data("raw_bandwidth", widths, dims=by_knot) ** 2
        alpha = pm.Data("concentration", float(hyper.concentration))
        theta = pm.Dirichlet("theta", alpha * pt.ones_like(raw_knots), dims=by_knot)
        if hyper.standardize:
            smoothing = pm.Exponential("smoothing", 1.0, dims="source")
            variances = variances + smoothing[:, None]
        location, spread = mixture_moments(theta, raw_knots, variances)
        knots = pm.Deterministic(
            "knots", (raw_knots - location[:, None]) / spread[:, None], dims=by_knot
        )
        bandwidth = pm.Deterministic("bandwidth", variances**0.5 / spread[:, None], dims=by_knot)

        centre = pm.Data("pilot_centre", pilot.centre, dims="channel")
        scale = pm.Data("pilot_scale", pilot.scale, dims="channel")
        unmixing = pm.Data("pilot_unmixing", pilot.unmixing.T, dims=("source", "channel")).T
        if hyper.standardize:
            A, mean = mixing, pm.Normal("mean", centre, scale, dims="channel")
        else:
            A = pm.Deterministic("A", spread[:, None] * mixing, dims=("source", "channel"))
            mean = pm.Deterministic("mean", location @ mixing, dims="channel")
        S = pm.NormalMixture("S", w=theta, mu=knots, sigma=bandwidth, dims=("row", "source"))
        pm.Normal("X", mean + S @ A, sigma, observed=values, dims=("row", "channel"))

        if hyper.standardize:
            # Standardising leaves a source free to slide and stretch along its knots. This ties
            # the knots to where the pilot saw the rows; it says next to nothing about A.
            raw = A / spread[:, None]
            stretch = 0.5 * pt.log(((raw @ unmixing) ** 2).sum(axis=1))
            shift = (mean - location @ raw - centre) @ unmixing
            model.add_coord("tie", ["stretch", "shift"])
            slack = pm.Data("frame_sd", float(os.environ.get("FR", 1)) * rows**-0.5)
            ties = pt.stack([stretch, shift])
            pm.Normal("frame", ties, slack, observed=np.zeros((2, m)), dims=("tie", "source"))

    blur = ((pilot.sigma[:, None] * pilot.unmixing) ** 2).sum(axis=0)
    extra = widths.min(axis=1) ** 2 * hyper.standardize
    blurred = np.sqrt(widths**2 + (blur + extra)[:, None])
    weights = np.array([*map(mixture_weights, pilot_sources.T, grid, blurred)]) + 0.5 / rows
    weights /= weights.sum(axis=1, keepdims=True)
    location, spread = mixture_moments(weights, grid, widths**2 + extra[:, None])
    model.set_initval(theta, weights)
    model.set_initval(S, (pilot_sources - location) / spread)
    if hyper.standardize:
        model.set_initval(A, pilot.mixing * spread[:, None])
        model.set_initval(mean, pilot.centre + location @ pilot.mixing)
        model.set_initval(smoothing, extra)
    else:
        model.set_initval(mixing, pilot.mixing)
    return model
