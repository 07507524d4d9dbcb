"""Lets what works on one density for each source work on a fit with blocks."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from bica.model.spec import MIXTURE


class GivenRows(NamedTuple):
    """Rows of data that a fit is asked about."""

    values: np.ndarray  # of the fitted channels, with NaN for a missing cell
    block: np.ndarray  # each row's, or -1 if it is not known
    runs: np.ndarray  # (start, stop) of each stretch of consecutive rows
    design: np.ndarray  # see `covariates.Regression`; it has no columns without covariates


def levels(posterior: xr.Dataset) -> np.ndarray:
    """(..., level, channel): the mean at the covariates' own, and then any effects."""
    if "effects" not in posterior:
        return posterior["mean"].to_numpy()[..., None, :]
    average = posterior["average"].to_numpy()[..., None, :]
    return np.concatenate([average, posterior["effects"].to_numpy()], axis=-2)


def block_posterior(posterior: xr.Dataset, shares: np.ndarray, block: int = -1) -> xr.Dataset:
    """The draws with that block's source densities, or for -1 those pooled over all the rows."""
    if "block" not in posterior.dims:
        return posterior
    shared = [name for name in ("A", "mean", "sigma", "average", "effects") if name in posterior]
    mixture = xr.Dataset({name: posterior[f"block_{name}"] for name in MIXTURE})
    if block >= 0:
        return posterior[shared].merge(mixture.isel(block=block, drop=True))
    mixture["theta"] = mixture["theta"] * xr.DataArray(shares, dims="block")
    pooled = mixture.drop_vars(["block", "knot"]).stack(
        kernel=("block", "knot"), create_index=False
    )
    return posterior[shared].merge(pooled.rename(kernel="knot"))
