"""A fit as one netCDF file, which holds arrays and JSON text and so can run no code."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bica.covariates import Regression
from bica.data.sensors import Gauges
from bica.data.writers import atomic_path
from bica.model.settings import Hyperparameters
from bica.model.spec import (
    Departure,
    ExactConstants,
    Findings,
    FittedRows,
    Inflation,
    MixtureConstants,
    ModelSpec,
    Pilot,
)

FORMAT_VERSION = 3
_REQUIRED = {"posterior", "sample_stats", "observed_data", "constant_data", "bica"}
_GAUGES = [f"gauge_{name}" for name in Gauges._fields]
STORED_DIMS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["pilot_centre", "pilot_scale", "pilot_sigma", "noise_group"], ("channel",)),
    **dict.fromkeys(_GAUGES, ("channel",)),
    **dict.fromkeys(["pilot_mixing", "pilot_unmixing", "A_bias"], ("source", "channel")),
    **dict.fromkeys(["raw_knots", "raw_bandwidth", "heights"], ("source", "knot")),
    **dict.fromkeys(["row_block", "row_stretch"], ("row",)),
    "observed": ("row", "channel"),
    "covariates": ("row", "covariate"),
    "restrictions": ("end", "source", "channel"),
}


def stored_arrays(spec: ModelSpec) -> dict[str, Any]:
    """ArviZ's `constant_data`. With the data and the findings, it gives the spec back."""
    arrays = {f"pilot_{name}": value for name, value in vars(spec.pilot).items()}
    arrays |= vars(spec.mixtures) | (vars(spec.exact) if spec.exact else {})
    if spec.noise_groups is not None:
        arrays["noise_group"] = spec.noise_groups
    if spec.rows.gauges:
        arrays |= dict(zip(_GAUGES, spec.rows.gauges, strict=True))
    if regression := spec.rows.regression:
        arrays |= {f"regression_{name}": value for name, value in vars(regression).items()}
        arrays["covariates"] = spec.rows.covariates
    if spec.restrictions is not None:
        arrays["restrictions"] = spec.restrictions
    if (missing := np.isnan(spec.rows.values)).any():
        arrays["observed"] = (~missing).astype("int8")
    return arrays | ({"row_block": spec.rows.block} if spec.rows.block.any() else {})


def findings_text(findings: Findings, unsettled: Sequence[int]) -> str:
    return _json(
        vars(findings) | {"evidence": [*findings.evidence.items()], "unsettled": unsettled}
    )


def read_spec(
    groups: Mapping[str, xr.Dataset], prior: str, hyper: Hyperparameters
) -> tuple[ModelSpec, list[int]]:
    """The spec of a saved fit, and the sources whose chains were given up on."""
    stored = {str(name): x.to_numpy() for name, x in groups["constant_data"].variables.items()}

    def part(kind: Any, prefix: str = "") -> Any:
        return kind(*(stored[prefix + item.name] for item in fields(kind)))

    values = groups["observed_data"]["X"].to_numpy()
    if "observed" in stored:
        cells, values = values, np.full(stored["observed"].shape, np.nan)
        values[stored["observed"] > 0] = cells
    found = json.loads(groups["posterior"].attrs["findings"])
    found["inflation"] = found["inflation"] and Inflation._make(map(np.array, found["inflation"]))
    found["evidence"], found["scatter"] = dict(found["evidence"]), np.array(found["scatter"])
    found["departures"] = {
        k: Departure(np.array(x), at) for k, (x, at) in found["departures"].items()
    }
    positions = stored.get("row", groups["observed_data"].get("row"))
    block = stored.get("row_block", np.zeros(len(values), int))
    gauges = Gauges(*(stored[name] for name in _GAUGES)) if _GAUGES[0] in stored else None
    channels = stored["channel"].tolist()
    rows = FittedRows(
        *(values, np.asarray(positions), channels, block),
        gauges=gauges,
        regression=part(Regression, "regression_") if "covariates" in stored else None,
        covariates=stored.get("covariates"),
    )
    spec = ModelSpec(
        *(rows, part(Pilot, "pilot_"), prior, hyper, part(MixtureConstants)),
        noise_groups=stored.get("noise_group"),
        exact=part(ExactConstants) if "to_white" in stored else None,
        findings=Findings(*(found[item.name] for item in fields(Findings))),
        restrictions=stored.get("restrictions"),
    )
    return spec, found["unsettled"]


def _json(values: Mapping[str, Any]) -> str:
    return json.dumps(values, default=lambda value: np.asarray(value).tolist())


def write_fit(
    path: str | os.PathLike[str], idata: xr.DataTree, table: xr.Dataset, settings: Mapping[str, Any]
) -> None:
    """Write ArviZ's groups, and a group "bica" with the user's table and the settings."""
    own = table.assign_attrs(format_version=FORMAT_VERSION, settings=_json(settings))
    # HDF5 can crash on a disk that fills under it, so it writes to memory.
    content = bytes(idata.assign(bica=xr.DataTree(own)).to_netcdf(engine="h5netcdf"))
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def read_fit(path: str | os.PathLike[str]) -> tuple[dict[str, xr.Dataset], xr.Dataset, Any]:
    """What `write_fit` was given."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"Cannot load {path}: there is no such file.")
    try:
        # xarray's default unit, the nanosecond, reaches only the years from 1677 to 2262.
        times = xr.coders.CFDatetimeCoder(time_unit="s")
        tree = xr.load_datatree(path, engine="h5netcdf", decode_times=times)
    except PermissionError as error:
        raise PermissionError(f"Cannot load {path}: you may not read it.") from error
    except (OSError, RuntimeError, KeyError) as error:  # HDF5's ways to report a broken file
        raise ValueError(
            f"Cannot load {path}: it is truncated, damaged or not a netCDF file ({error})."
        ) from error
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(
            f"Cannot load {path}: the file opens, but xarray cannot decode it ({error})."
        ) from error
    groups = {name: node.to_dataset() for name, node in tree.children.items()}
    if "bica_group" in groups:
        raise ValueError(f"{path} holds a group. Save one of its fits_ to use here.")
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
    if version <= 2:
        _upgrade_second_version(groups, settings)
    return groups, table, settings


def _upgrade_first_version(groups: dict[str, xr.Dataset], settings: dict[str, Any]) -> None:
    """Version 1 had only the noisy model of independent rows, and one start for all chains."""
    settings["parameters"]["lags"] = 0
    posterior, m = groups["posterior"], groups["posterior"].sizes["source"]
    findings = json.loads(posterior.attrs["findings"]) | {"unsettled": [], "reasons": []}
    groups["posterior"] = posterior.assign_attrs(findings=json.dumps(findings))
    constants, means = groups["constant_data"], posterior.mean(("chain", "draw"))
    groups["constant_data"] = constants.assign(
        pilot_searches=(("search", "searched_source", "source"), np.eye(m)[None]),
        pilot_filters=(("search", "source", "lag"), np.zeros((1, m, 0))),
        start_theta=means["theta"].expand_dims("search"),
        start_log_scale=means.get("block_log_scale", (("block", "source"), np.zeros((1, m)))),
    )


def _upgrade_second_version(groups: dict[str, xr.Dataset], settings: dict[str, Any]) -> None:
    """Up to version 2 noise sds were not pooled, and no assumption was checked. In place of refits
    there were restarts, with which a source had to correlate at 0.95."""
    settings["hyperparameters"]["pool_noise"] = False
    findings = json.loads(groups["posterior"].attrs["findings"])
    least = np.array(findings.pop("repeatability"))
    findings |= {"scatter": np.diag((1 - least**2) * (least < 0.95)), "departures": {}}
    attrs = {"findings": _json(findings), "corrected": int(bool(findings["inflation"]))}
    groups["posterior"] = groups["posterior"].assign_attrs(attrs)
