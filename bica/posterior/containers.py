"""The one place that knows ArviZ 0.23 (PyMC 5) from ArviZ 1 (PyMC 6)."""

import warnings
from collections.abc import Mapping
from typing import Any

import xarray as xr

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    import arviz as az


def to_arviz(groups: Mapping[str, xr.Dataset]) -> Any:
    """What `pm.sample` would return: InferenceData on ArviZ 0.23, a DataTree from ArviZ 1."""
    if hasattr(az, "from_datatree"):
        return az.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)


def fitted_rows(groups: Mapping[str, xr.Dataset]) -> Any:
    """The positions of the fitted rows in the user's table."""
    group = groups["observed_data" if "row" in groups["observed_data"].dims else "constant_data"]
    return group["row"].to_numpy()


def to_groups(idata: Any) -> dict[str, xr.Dataset]:
    """The reverse of `to_arviz`."""
    return {
        name: group.to_dataset() if isinstance(group, xr.DataTree) else group
        for name, group in idata.items()
    }
