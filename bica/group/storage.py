"""A group as one netCDF file, which holds arrays and JSON text and so can run no code.

Each recording's fit is kept as the bytes of its own file, so that they are written and read one at
a time, and old ones are upgraded by the same code as any other.
"""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from bica.data.writers import atomic_path
from bica.estimator import BICA, load
from bica.group.matching import Chance, Cluster
from bica.group.population import Population
from bica.group.sketch import Sketch

FORMAT_VERSION = 1
_OWN = "bica_group"
_SPARE_BYTES = 2**20  # for HDF5's own records


class StoredFits(Sequence[BICA | None]):
    """Fits that stay on disk until they are asked for. Only the last one is kept in memory."""

    def __init__(self, loaders: list[Callable[[], BICA] | None]) -> None:
        self._loaders = loaders
        self._last: tuple[Any, BICA | None] = None, None

    def __len__(self) -> int:
        return len(self._loaders)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return StoredFits(self._loaders[at])
        if (loader := self._loaders[at]) is not self._last[0]:
            self._last = loader, loader() if loader else None
        return self._last[1]


def write_group(
    path: str | os.PathLike[str],
    idata: xr.DataTree,
    population: Population,
    fits: Sequence[BICA | None],
    described: dict[str, Any],
) -> None:
    tree = {name: node.to_dataset() for name, node in idata.children.items()}
    for r, view in enumerate(population.views):
        arrays = {name: np.asarray(value) for name, value in view.sketch._asdict().items()}
        dims = {name: [f"{name}_{at}" for at in range(x.ndim)] for name, x in arrays.items()}
        tree[f"{_OWN}/sketch_{r}"] = xr.Dataset({k: (dims[k], x) for k, x in arrays.items()})
    found = {"chance": population.matcher.chance, "clusters": population.clusters}
    tree[_OWN] = xr.Dataset(attrs={"format_version": FORMAT_VERSION})
    with atomic_path(path) as temporary, TemporaryDirectory() as scratch:
        temporary.write_bytes(bytes(xr.DataTree.from_dict(tree).to_netcdf(engine="h5netcdf")))
        digests: list[str | None] = [None] * len(fits)
        for r, fit in enumerate(fits):
            if fit is not None:
                fit.save(own := Path(scratch, "fit.nc"))
                digests[r] = _append(temporary, f"fits/fit_{r}", own.read_bytes())
        text = json.dumps(
            described | found | {"digests": digests}, default=lambda x: np.asarray(x).tolist()
        )
        _append(temporary, "description", text.encode())


def _append(path: Path, name: str, content: bytes) -> str:
    # HDF5 can crash on a disk that fills under it.
    if shutil.disk_usage(path).free < len(content) + _SPARE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with h5netcdf.File(path, "a") as file:
        group = file.create_group(name)
        group.dimensions = {"byte": len(content)}
        group.create_variable("content", ("byte",), data=np.frombuffer(content, np.uint8))
    return hashlib.sha256(content).hexdigest()


def is_group_file(path: str | os.PathLike[str]) -> bool:
    with (
        suppress(Exception),
        h5netcdf.File(path) as file,
    ):  # `bica.estimator.load` says what is wrong
        return _OWN in file.groups
    return False


def read_group(path: str | os.PathLike[str]) -> tuple[xr.DataTree, Population, dict[str, Any]]:
    """What `write_group` was given, but for the fits. The last has their "digests"."""
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            if (version := tree[_OWN].attrs["format_version"]) != FORMAT_VERSION:
                raise ValueError(
                    f"it has group format {version}, and this bica reads {FORMAT_VERSION}"
                )
            described = json.loads(tree["description/content"].to_numpy().tobytes())
            idata = xr.DataTree.from_dict({"posterior": tree["posterior"].to_dataset().load()})
            nodes = [tree[f"{_OWN}/sketch_{r}"] for r in range(len(tree[_OWN].children))]
            sketches = [
                Sketch._make(x[name].to_numpy()[()] for name in Sketch._fields) for x in nodes
            ]
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise ValueError(f"Cannot load {path}: it is damaged, or too new ({error}).") from error
    clusters = [
        Cluster(np.array(members), np.array(centre), *rest)
        for members, centre, *rest in described["clusters"]
    ]
    return idata, Population(sketches, (Chance(*described["chance"]), clusters)), described


def read_member(path: Path, r: int, digest: str) -> BICA:
    """Recording r's fit, from a group's file."""
    content = b""
    with suppress(OSError, KeyError), h5netcdf.File(path) as file:
        content = file[f"fits/fit_{r}/content"][:].tobytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise ValueError(
            f"Cannot load fit {r} from {path}: the file has been moved, replaced or damaged since "
            "the group was loaded from it. Load it again."
        )
    with TemporaryDirectory() as scratch:
        (own := Path(scratch, "fit.nc")).write_bytes(content)
        return load(own)
