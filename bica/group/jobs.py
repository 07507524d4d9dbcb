"""The two fits of one recording. They need nothing but their arguments, so they run anywhere."""

import warnings
from contextlib import suppress
from numbers import Integral
from typing import Any

from threadpoolctl import threadpool_limits

from bica.data.screening import screen
from bica.estimator import BICA
from bica.group.sketch import Sketch, sketch_of

_SKETCH_DRAWS = 200  # in each chain: a sketch needs a mean and a covariance, and no tails


def sketch_recording(X: Any, settings: dict[str, Any]) -> Sketch:
    """From a short separate fit, with half of the chains."""
    draws = min(settings["draws"] or settings["max_draws"] or _SKETCH_DRAWS, _SKETCH_DRAWS)
    short = {"chains": -(-settings["chains"] // 2), "draws": None, "max_draws": draws}
    return sketch_of(fit_recording(X, settings | short))


def fit_recording(X: Any, settings: dict[str, Any]) -> BICA:
    """`settings` are BICA's parameters. With one seed, both fits have the same pilot."""
    # BLAS rounds by its number of threads, which differs from one kind of worker to another.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        if isinstance(count := settings["n_components"], Integral):
            with suppress(ValueError):  # the fit will say what is wrong, if anything is
                rank = len(screen(X, "auto", picks=settings["picks"], allow_missing=True).channels)
                settings = settings | {"n_components": min(int(count), rank)}
        fit = BICA(**settings).fit(X)
    if fit.posterior_.attrs["stopped"] == "interrupted":
        raise KeyboardInterrupt
    return fit
