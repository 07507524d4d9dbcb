"""Lets what works on one density for each source work on a fit with blocks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from bica.posterior.containers import to_groups

MIXTURE = ("theta", "knots", "bandwidth")
_SHARED = ["A", "mean", "sigma"]


def block_posterior(idata: Any, block: int = -1, source: int | None = None) -> xr.Dataset:
    """The draws with that block's source densities, or for -1 those pooled over all the rows."""
    groups = to_groups(idata)
    posterior = groups["posterior"].isel(source=slice(None) if source is None else [source])
    if "block" not in posterior.dims:
        return posterior
    mixture = xr.Dataset({name: posterior[f"block_{name}"] for name in MIXTURE})
    if block >= 0:
        return posterior[_SHARED].merge(mixture.isel(block=block, drop=True))
    mixture["theta"] = mixture["theta"] * groups["constant_data"]["block_share"]
    pooled = mixture.drop_vars(["block", "knot"]).stack(
        kernel=("block", "knot"), create_index=False
    )
    return posterior[_SHARED].merge(pooled.rename(kernel="knot"))


def by_block(
    function: Callable[..., Any],
    idata: Any,
    X: np.ndarray,
    block: np.ndarray,
    *arguments: Any,
    **options: Any,
) -> np.ndarray:
    """Apply a function of `bica.posterior.sources` to each block's rows, and join the results."""
    if "block" not in idata["posterior"].dims:
        return np.asarray(function(block_posterior(idata), X, *arguments, **options))
    parts = [
        np.asarray(function(block_posterior(idata, at), X[block == at], *arguments, **options))
        for at in np.unique(block)
    ]
    axis = -1 if function.__name__.startswith("log_") else -2  # that of the rows
    places = np.argsort(np.argsort(block, kind="stable"))
    return np.concatenate(parts, axis).take(places, axis)
