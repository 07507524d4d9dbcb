"""A fit as one netCDF file, which holds arrays and JSON text and so can run no code."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bica.data.writers import atomic_path

FORMAT_VERSION = 2
_REQUIRED = {"posterior", "sample_stats", "observed_data", "constant_data", "bica"}


def write_fit(
    path: str | os.PathLike[str],
    groups: Mapping[str, xr.Dataset],
    table: xr.Dataset,
    settings: Mapping[str, Any],
) -> None:
    """Write ArviZ's groups, and a group "bica" with the user's table and the settings."""
    text = json.dumps(settings, default=lambda value: np.asarray(value).tolist())
    own = table.assign_attrs(format_version=FORMAT_VERSION, settings=text)
    # HDF5 can crash on a disk that fills under it, so it writes to memory.
    content = bytes(xr.DataTree.from_dict({**groups, "bica": own}).to_netcdf(engine="h5netcdf"))
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def read_fit(path: str | os.PathLike[str]) -> tuple[dict[str, xr.Dataset], xr.Dataset, Any]:
    """What `write_fit` was given."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"Cannot load {path}: there is no such file.")
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
    except Exception as error:
        raise ValueError(
            f"Cannot load {path}: it is truncated, damaged or not a netCDF file ({error})."
        ) from error
    groups = {name: node.to_dataset() for name, node in tree.children.items()}
    version = groups["bica"].attrs.get("format_version") if "bica" in groups else None
    if version is not None and version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"Cannot load {path}: it has format version {version}, and this bica reads up to "
            f"{FORMAT_VERSION}. Upgrade bica."
        )
    if version is None or not groups.keys() >= _REQUIRED:
        raise ValueError(f"Cannot load {path}: it is a netCDF file, but not a whole fit of bica's.")
    table = groups.pop("bica")
    settings = json.loads(table.attrs["settings"])
    if version == 1:
        _upgrade_first_version(groups, settings)
    return groups, table, settings


def _upgrade_first_version(groups: dict[str, xr.Dataset], settings: dict[str, Any]) -> None:
    """Version 1 had only the noisy model of independent rows, and one start for all chains."""
    settings["parameters"]["lags"] = 0
    posterior, m = groups["posterior"], groups["posterior"].sizes["source"]
    findings = json.loads(posterior.attrs["findings"]) | {"unsettled": [], "reasons": []}
    groups["posterior"] = posterior.assign_attrs(findings=json.dumps(findings))
    searches = (("search", "searched_source", "source"), np.eye(m)[None])
    filters = (("search", "source", "lag"), np.zeros((1, m, 0)))
    groups["constant_data"] = groups["constant_data"].assign(
        pilot_searches=searches, pilot_filters=filters
    )
