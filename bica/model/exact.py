"""The model with memory, or without noise, as a generative PyMC model. See docs/memory.md."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import linalg

from bica.model.graph import FittedRows, add_blocks, add_pilot, observe
from bica.model.memory import ExactConstants, RowOrder, draw_sources
from bica.model.mixtures import innovation_densities
from bica.model.priors import Prior, add_mixing, add_noise, scale_pull
from bica.model.settings import Hyperparameters
from bica.pilot.start import Pilot

_BY_KNOT = ("source", "knot")
_SOURCE_SIGNATURE = "(l,m,k),(l,m,k),(l,m,k),(m,p),(m)"
# The prior allows more noise than the record has variance. There the frame gives no density worth
# counting, and the sampler gives none, but a draw from the prior must still be a number.
_LEAST_VARIANCE = 1e-100


def assemble_exact(
    table: FittedRows,
    pilot: Pilot,
    constants: ExactConstants,
    groups: np.ndarray | None,
    prior: Prior,
    hyper: Hyperparameters,
) -> pm.Model:
    """`groups` says which channels share a noise sd, and is None if there is no noise."""
    (m, K), lags = constants.raw_knots.shape, len(constants.leftover_filter)
    coords = {"row": table.rows, "source": np.arange(m), "channel": table.channels}
    coords |= {"knot": np.arange(K), "tie": ["stretch", "scale"]}
    order = RowOrder(constants.row_stretch, table.block, lags)
    with pm.Model(coords=coords) as model:
        A = add_mixing("A", prior, pilot, hyper)
        add_pilot(pilot)
        for name, value in vars(constants).items():
            pm.Data(name, value, dims=ExactConstants.DIMS.get(name))
        mean = pm.Normal("mean", model["pilot_centre"], model["pilot_scale"], dims="channel")
        sigma = None if groups is None else add_noise(groups, pilot, hyper)
        theta = pm.Dirichlet("theta", np.full((m, K), constants.concentration), dims=_BY_KNOT)
        filters: Any = pt.zeros((m, 0))
        if lags:
            filters = pm.Normal("filter", 0, constants.filter_sd[:, None], dims=("source", "lag"))
        scale = pm.LogNormal("innovation_scale", 0, hyper.innovation_scale_sd, dims="source")
        blocks = add_blocks(table.block, constants.start_log_scale, hyper)
        raw = constants.raw_knots, constants.raw_bandwidth
        variables = innovation_densities(theta, *raw, scale, blocks)
        for name, variable in variables.items():
            pm.Deterministic(name, variable, dims=("block", *_BY_KNOT)[-variable.ndim :])
        names = ("theta", "knots", "bandwidth")
        mixture = [model[f"block_{name}"] if blocks else model[name][None] for name in names]

        variance = _tie_to_record(A, mean, sigma, theta, pilot, constants, hyper)
        sources = (*mixture, filters, variance)
        if sigma is None:
            _observe_exactly(table.values, A, sources, order, pilot, constants)
        else:
            S = pm.CustomDist(
                "S",
                *sources,
                pt.zeros(len(table.rows)),
                logp=lambda S, *given: _source_logp(order, S, *given[:5]),
                random=partial(_random, partial(draw_sources, order), (3, 3, 3, 2, 1)),
                signature=f"{_SOURCE_SIGNATURE},(t)->(t,m)",
                dims=("row", "source"),
            )
            observe(table.values, pilot.centre + S @ A, sigma)
            model.set_initval(S, pilot.sources(table.completed))

    starts = {"A": pilot.mixing, "mean": pilot.centre, "theta": constants.start_theta[0]}
    starts |= {"filter": pilot.filters[0], "innovation_scale": constants.start_scale[0]}
    starts["gaps"] = table.completed[np.isnan(table.values)]
    for name in starts.keys() & model.named_vars.keys():
        model.set_initval(model[name], starts[name])
    return model


def _tie_to_record(
    A: Any,
    mean: Any,
    sigma: Any,
    theta: Any,
    pilot: Pilot,
    constants: ExactConstants,
    hyper: Hyperparameters,
) -> Any:
    """Observe what the innovations say little about. Returns each source's variance on the record.

    The record's own moments measure the sources' scale, the mean, and without noise the mixing
    outside the principal components. The stretch holds the knots still against the data.
    """
    model, (m, n), to_white = pm.modelcontext(None), pilot.mixing.shape, constants.to_white
    white_A, signal = A @ to_white.T, constants.white_covariance
    if sigma is None:
        unmixing = pt.eye(n, m) @ linalg.inv(white_A[:, :m])
    else:
        Psi = (to_white * sigma) @ (to_white * sigma).T
        weighted = linalg.solve(Psi, white_A.T) if m < n else white_A.T
        unmixing, signal = weighted @ linalg.inv(white_A @ weighted), signal - Psi
    variance = pt.maximum(((signal @ unmixing) * unmixing).sum(axis=0), _LEAST_VARIANCE)
    ties = pt.stack([(theta * constants.heights).sum(axis=1), 0.5 * pt.log(variance)])
    # The likelihood is flat in a source's scale, so the prior would draw it off a variance of 1.
    seen = np.array([np.zeros(m), scale_pull(pilot, hyper) * constants.frame_sd[1] ** 2])
    pm.Normal("frame", ties, model["frame_sd"], observed=seen, dims=("tie", "source"))
    pm.Normal("level", to_white @ (mean - pilot.centre), model["level_sd"], observed=np.zeros(n))
    if sigma is None and m < n:
        outside = unmixing[:m] @ white_A[:, m:]
        pm.Normal("outside", outside, model["outside_sd"], observed=np.zeros((m, n - m)))
    return variance


def _observe_exactly(
    values: np.ndarray,
    A: Any,
    sources: tuple[Any, ...],
    order: RowOrder,
    pilot: Pilot,
    constants: ExactConstants,
) -> None:
    """Without noise the rows have a density of their own. Missing cells are the variable `gaps`."""
    model, seen, m = pm.modelcontext(None), ~np.isnan(values), len(pilot.mixing)
    to_white, basis = constants.to_white, np.linalg.inv(constants.to_white).T
    centre, scale = (np.broadcast_to(x, seen.shape)[~seen] for x in (pilot.centre, pilot.scale))
    dims: tuple[str, ...] = ("row", "channel")
    gaps, observed = pt.zeros(0), values
    if not seen.all():
        model.add_coord("cell", np.arange(seen.sum()))
        pm.Data("observed", seen.astype("int8"), dims=dims)
        gaps, observed, dims = pm.Normal("gaps", centre, scale), values[seen], ("cell",)

    def logp(X: Any, *given: Any) -> Any:
        A, gaps, total = given[5], given[6], 0.0
        if not seen.all():  # the joint density of the rows, less the stand-in prior of `gaps`
            X = pt.zeros(seen.shape)[np.nonzero(seen)].set(X)[np.nonzero(~seen)].set(gaps)
            total = -pm.logp(pm.Normal.dist(centre, scale), gaps).sum()
        white, mixing = (X - pilot.centre) @ to_white.T, A @ to_white[:m].T
        total += _source_logp(order, white[:, :m] @ linalg.inv(mixing), *given[:5])
        volume = np.linalg.slogdet(to_white).logabsdet - pt.log(pt.abs(linalg.det(mixing)))
        return total + len(seen) * volume + _leftover_logp(order, white[:, m:], constants)

    def draw(*given: Any) -> np.ndarray:
        theta, knots, bandwidth, filters, variance, A, rng = given
        S = draw_sources(order, theta, knots, bandwidth, filters, variance, rng)
        explained = S @ A @ to_white[:m].T
        X = pilot.centre + np.hstack([explained, constants.draw_leftover(order, rng)]) @ basis
        return X if seen.all() else X[seen]

    shape = "(t,n)" if seen.all() else "(c)"
    pm.CustomDist(
        "X",
        *sources,
        A,
        gaps,
        pt.zeros(observed.shape),
        logp=logp,
        random=partial(_random, draw, (3, 3, 3, 2, 1, 2)),
        signature=f"{_SOURCE_SIGNATURE},(m,n),(g),{shape}->{shape}",
        observed=observed,
        dims=dims,
    )


def _random(draw: Any, dimensions: tuple[int, ...], *given: Any, rng: Any, size: Any) -> np.ndarray:
    """Call `draw` on the leading parameters, without the axes that PyMC put before their own."""
    arrays = [
        np.reshape(x, np.shape(x)[-ndim:]) for x, ndim in zip(given, dimensions, strict=False)
    ]
    tables = [draw(*arrays, rng) for _ in np.ndindex(size or ())]
    return np.reshape(tables, (*(size or ()), *tables[0].shape))


def _innovations(order: RowOrder, series: Any, filters: Any) -> Any:
    past = (series[order.later - 1 - lag] * filters[..., lag] for lag in range(order.lags))
    return series[order.later] - sum(past)


def _source_logp(
    order: RowOrder, S: Any, theta: Any, knots: Any, bandwidth: Any, filters: Any, variance: Any
) -> Any:
    block = order.block[order.later]
    z = _innovations(order, S, filters)[:, :, None]
    terms = pt.log(theta)[block] + pm.logp(pm.Normal.dist(knots[block], bandwidth[block]), z)
    total = pt.logsumexp(terms, axis=2).sum()
    if order.lags:
        total += pm.logp(pm.Normal.dist(0, pt.sqrt(variance)), S[order.opening]).sum()
    return total


def _leftover_logp(order: RowOrder, leftover: Any, constants: ExactConstants) -> Any:
    root = constants.leftover_root
    if not root.size:
        return 0.0
    residuals = _innovations(order, leftover, constants.leftover_filter)
    first = leftover[order.opening] * constants.opening_weight**0.5
    white = pt.concatenate([residuals, first]) @ root
    volume = 0.5 * len(order.opening) * len(root) * np.log(constants.opening_weight)
    volume += len(order.block) * np.linalg.slogdet(root).logabsdet
    return pm.logp(pm.Normal.dist(), white).sum() + volume
