"""The noisy ICA of chapter 5 of Eloyan (2010), as a generative PyMC model."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bica.densities import mixture_weights
from bica.model.mixtures import centred_exp, place_knots, source_densities
from bica.model.priors import Prior, add_mixing, add_noise
from bica.model.settings import Hyperparameters
from bica.pilot.start import Pilot

_MATRIX, _BY_KNOT = ("source", "channel"), ("source", "knot")
_CONCENTRATION = 0.13  # docs/model.md says why the weights are sparse


@dataclass(frozen=True)
class FittedRows:
    """The rows that a model is fitted to."""

    values: np.ndarray  # NaN where a cell is missing
    completed: np.ndarray  # with the pilot's guess in each gap
    rows: np.ndarray  # positions in the user's table
    channels: list[str]
    block: np.ndarray  # each row's, numbered from 0


def assemble(
    table: FittedRows, pilot: Pilot, groups: np.ndarray, prior: Prior, hyper: Hyperparameters
) -> pm.Model:
    """The model for checked data and a given pilot fit. docs/model.md writes it out."""
    m = len(pilot.mixing)
    coords = {"row": table.rows, "source": np.arange(m), "channel": table.channels}
    with pm.Model(coords=coords) as model:
        mixing = add_mixing("A" if hyper.standardize else "A_raw", prior, pilot, hyper)
        given = add_pilot(pilot)
        sigma = add_noise(groups, pilot, hyper)

        pilot_sources = pilot.sources(table.completed)
        block = table.block
        shares = np.bincount(block) / len(block)
        log_scale = np.log([pilot_sources[block == at].std(axis=0) for at in range(len(shares))])
        levelled = pilot_sources / centred_exp(log_scale)[block]
        grid, widths = place_knots(levelled, hyper)
        model.add_coord("knot", np.arange(grid.shape[1]))
        raw_knots = pm.Data("raw_knots", grid, dims=_BY_KNOT)
        raw_bandwidth = pm.Data("raw_bandwidth", widths, dims=_BY_KNOT)
        alpha = pm.Data("concentration", float(hyper.concentration or _CONCENTRATION))
        theta = pm.Dirichlet("theta", pt.full_like(raw_knots, alpha), dims=_BY_KNOT)
        smoothing = pt.zeros(1)
        if hyper.standardize:
            smoothing = pm.Gamma("smoothing", hyper.smoothing_shape, 1.0, dims="source")
        blocks = add_blocks(block, log_scale, hyper)
        densities = source_densities(theta, raw_knots, raw_bandwidth, smoothing, blocks)
        location, spread = densities.location, densities.spread
        for name, variable in densities.variables.items():
            pm.Deterministic(name, variable, dims=("block", *_BY_KNOT)[-variable.ndim :])
        mixture = [model[name] for name in ("theta", "knots", "bandwidth")]
        if blocks:
            mixture = [model[f"block_{x.name}"][model["row_block"]] for x in mixture]

        if hyper.standardize:
            A, mean = mixing, pm.Normal("mean", given["centre"], given["scale"], dims="channel")
        else:
            A = pm.Deterministic("A", spread[:, None] * mixing, dims=_MATRIX)
            mean = pm.Deterministic("mean", location @ mixing, dims="channel")
        S = pm.NormalMixture("S", *mixture, dims=("row", "source"))
        observe(table.values, mean + S @ A, sigma)
        if hyper.standardize:
            raw = A / spread[:, None]
            _tie_knots(
                raw, mean - location @ raw - given["centre"], given["unmixing"], len(table.rows)
            )

    blur = ((pilot.sigma * pilot.unmixing) ** 2).sum(axis=1)
    extra = widths.min(axis=1) ** 2 * hyper.standardize
    blurred = np.sqrt(widths**2 + (blur + extra)[:, None])
    weights = np.array([*map(mixture_weights, levelled.T, grid, blurred)])
    weights += 0.1 / len(pilot_sources)
    weights /= weights.sum(axis=1, keepdims=True)
    start = blocks and (np.zeros((len(shares), *grid.shape)), log_scale, shares)
    _, location, spread, _ = source_densities(weights, grid, widths, extra, start)
    model.set_initval(theta, weights)
    model.set_initval(S, (pilot_sources - location) / spread)
    if hyper.standardize:
        model.set_initval(A, pilot.mixing * spread[:, None])
        model.set_initval(mean, pilot.centre + location @ pilot.mixing)
        model.set_initval(smoothing, extra)
    else:
        model.set_initval(mixing, pilot.mixing)
    return model


def add_pilot(pilot: Pilot) -> dict[str, Any]:
    """The pilot as the model's data, so that it is saved with the draws."""
    model, (searches, m, lags) = pm.modelcontext(None), pilot.filters.shape
    model.add_coords(
        {"search": range(searches), "searched_source": range(m), "lag": range(1, lags + 1)}
    )
    dims = {
        "searches": ("search", "searched_source", "source"),
        "filters": ("search", "source", "lag"),
    }
    return {
        name: pm.Data(f"pilot_{name}", value, dims=dims.get(name, _MATRIX[-value.ndim :]))
        for name, value in asdict(pilot).items()
    }


def add_blocks(block: np.ndarray, start: np.ndarray, hyper: Hyperparameters) -> Any:
    """Each block's tilt of the weights and log scale, for each source, and its share of rows."""
    if len(start) == 1:
        return None
    if not hyper.standardize:
        raise ValueError("Blocks need standardize=True, which makes A mean the same in each.")
    model = pm.modelcontext(None)
    model.add_coord("block", np.arange(len(start)))
    pm.Data("row_block", block, dims="row")
    shape = (*start.shape, len(model.coords["knot"]))
    tilt = pm.Normal("block_tilt", 0, hyper.block_tilt_sd, dims=("block", *_BY_KNOT))
    variance = pm.InverseGamma("block_variance", *hyper.block_variance, dims="source")
    log_scale = pm.Normal("block_log_scale", 0, pt.sqrt(variance), dims=("block", "source"))
    model.set_initval(tilt, np.zeros(shape))
    model.set_initval(variance, start.var(axis=0) + hyper.block_variance[1])
    model.set_initval(log_scale, start - start.mean(axis=0))
    return tilt, log_scale, pm.Data("block_share", np.bincount(block) / len(block), dims="block")


def observe(values: np.ndarray, expected: Any, sigma: Any) -> None:
    seen = ~np.isnan(values)
    if seen.all():
        pm.Normal("X", expected, sigma, observed=values, dims=("row", "channel"))
        return
    pm.modelcontext(None).add_coord("cell", np.arange(seen.sum()))
    cells = pm.Data("observed", seen.astype("int8"), dims=("row", "channel")).nonzero()
    sd = pt.broadcast_to(sigma, expected.shape)
    pm.Normal("X", expected[cells], sd[cells], observed=values[seen], dims="cell")


def _tie_knots(raw_mixing: Any, raw_offset: Any, unmixing: Any, rows: int) -> None:
    """Standardising leaves a source free to slide and stretch along its knots, which no sampler
    can follow. This ties the knots to where the pilot saw the rows, and leaves A free."""
    pm.modelcontext(None).add_coord("tie", ["stretch", "shift"])
    stretch = 0.5 * pt.log(((raw_mixing @ unmixing.T) ** 2).sum(axis=1))
    pm.Normal(
        "frame",
        pt.stack([stretch, unmixing @ raw_offset]),
        pm.Data("frame_sd", rows**-0.5),
        observed=np.zeros((2, len(unmixing.get_value()))),
        dims=("tie", "source"),
    )
