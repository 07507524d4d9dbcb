"""Bayesian independent component analysis."""

from importlib import import_module
from typing import Any

# Names resolve on first use, so that `import bica` loads neither PyMC nor matplotlib.
_HOMES = {
    "BICA": "bica.estimator",
    "BlockICA": "bica.blockica",
    "GroupBICA": "bica.group.estimator",
    "MICA": "bica.mica",
    "MixtureDensity": "bica.densities",
    "amari_error": "bica.studies.metrics",
    "build_model": "bica.pilot.build",
    "compare": "bica.studies.compare",
    "load": "bica.group.estimator",
    "sample": "bica.inference",
    "simulate": "bica.studies.simulate",
    "to_mne": "bica.mne_export",
}
__all__ = [*_HOMES, "plots"]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("bica.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'bica' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
