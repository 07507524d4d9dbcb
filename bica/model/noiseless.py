"""The density of the rows without noise. Missing and clipped cells are `gaps`."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import linalg

from bica.autoregression import RowOrder
from bica.model import memory
from bica.model.spec import ExactConstants, ModelSpec


def observe_exactly(
    spec: ModelSpec, constants: ExactConstants, A: Any, trend: Any, law: Any
) -> None:
    values, pilot, order, m = spec.rows.values, spec.pilot, spec.order, len(spec.pilot.mixing)
    seen, to_white, root = ~np.isnan(values), constants.to_white, constants.leftover_root
    latent, (lower, upper), gauges = spec.rows.latent, spec.rows.bounds(), spec.rows.gauges
    centre, scale = (np.broadcast_to(x, seen.shape)[latent] for x in (pilot.centre, pilot.scale))
    gaps, (observed, shape) = (
        pt.zeros(0),
        (values, "(t,n)") if seen.all() else (values[seen], "(c)"),
    )
    # `gaps` needs a prior, which the rows' density then takes out again.
    law_of_gaps: Any = pm.Normal
    stand_in = {"mu": centre, "sigma": scale}
    if gauges:
        law_of_gaps, stand_in = pm.TruncatedNormal, stand_in | {"lower": lower, "upper": upper}
    if latent.any():
        start = (spec.rows.completed + spec.rows.trend)[latent]
        start = start.clip(lower + 1e-3 * scale, upper - 1e-3 * scale)
        gaps = law_of_gaps("gaps", **stand_in, initval=start)

    def logp(X: Any, *given: Any) -> Any:
        (A, trend, gaps), total = given[5:8], 0.0
        if latent.any():
            X = pt.zeros(seen.shape)[np.nonzero(seen)].set(X.ravel())[np.nonzero(latent)].set(gaps)
            total = -pm.logp(law_of_gaps.dist(**stand_in), gaps).sum()
        white, mixing = (X - trend - pilot.centre) @ to_white.T, A @ to_white[:m].T
        total += memory.series_logp(order, white[:, :m] @ linalg.inv(mixing), *given[:5])
        volume = np.linalg.slogdet(to_white).logabsdet - pt.log(pt.abs(linalg.det(mixing)))
        return total + len(seen) * volume + _leftover_logp(order, white[:, m:], constants)

    def draw(*given: Any) -> np.ndarray:
        *law, A, trend, rng = given
        explained = memory.draw_series(order, *law, rng) @ A @ to_white[:m].T
        leftover = rng.standard_normal((len(seen), len(root))) @ np.linalg.inv(root)
        leftover[order.opening] /= constants.opening_weight**0.5
        leftover = order.run_filter(leftover, np.tile(constants.leftover_filter, (len(root), 1)))
        X = pilot.centre + trend + np.hstack([explained, leftover]) @ np.linalg.inv(to_white).T
        X = X.clip(gauges.low, gauges.high) if gauges else X
        return X if seen.all() else X[seen]

    pm.CustomDist(
        "X",
        *(*law, A, trend, gaps, pt.zeros(observed.shape)),
        logp=logp,
        random=partial(memory.batched_draws, draw, (*memory.LAW_DIMENSIONS, 2, 2)),
        signature=f"{memory.LAW_SIGNATURE},(m,n),(t,n),(g),{shape}->{shape}",
        observed=observed,
        dims=("row", "channel") if seen.all() else "cell",
    )


def _leftover_logp(order: RowOrder, leftover: Any, constants: ExactConstants) -> Any:
    root = constants.leftover_root
    if not root.size:
        return 0.0
    residuals = memory.filtered(order, leftover, constants.leftover_filter)
    first = leftover[order.opening] * constants.opening_weight**0.5
    white = pt.concatenate([residuals, first]) @ root
    volume = 0.5 * len(order.opening) * len(root) * np.log(constants.opening_weight)
    volume += len(order.block) * np.linalg.slogdet(root).logabsdet
    return pm.logp(pm.Normal.dist(), white).sum() + volume
