"""Simulation studies: every method on the same data sets, many times over."""

import time
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from rich.console import Console
from rich.progress import track
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from bica.arguments import check_choice, check_count
from bica.studies.coverage import interval_scores
from bica.studies.metrics import SCALINGS, amari_error, signal_to_interference
from bica.studies.rivals import METHODS
from bica.studies.simulate import Mixture, simulate

POINT_METHODS = ("MICA", "FastICA", "Picard", "JADE", "PearsonICA")


def default_methods() -> list[str]:
    return [*POINT_METHODS, *["jamica"] * bool(find_spec("jamica"))]


def compare(
    methods: Sequence[Any] | Mapping[str, Any] | None = None,
    cases: str | Sequence[str] | Mapping[str, Callable[..., Mixture]] = "thesis",
    *,
    runs: int = 20,
    rows: int | None = None,
    noise: ArrayLike | None = None,
    scaling: str = "variance",
    bootstrap: int = 20,
    n_jobs: int | None = None,
    random_state: int | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Fit each method to the same simulated data sets, and score it against the truth.

    Parameters
    ----------
    methods : list or dict
        Estimators with scikit-learn's ICA interface, or the names "BICA", "BICA-LU", "MICA",
        "FastICA", "Picard", "JADE", "PearsonICA" and "jamica". A dict's keys are labels. Each run
        fits a copy, with its `n_components` and `random_state` set. By default, all the names but
        BICA's, and "jamica" only if it is installed.
    cases : str, list or dict
        Names that `simulate` knows, or a dict from labels to functions that take `random_state`
        and return a `Mixture`, such as ``partial(simulate, ["laplace", "t5"], channels=4)``.
    runs : int
        Data sets for each case.
    rows, noise : optional
        Passed on to each case, if given.
    scaling : {"variance", "thesis"}
        See `amari_error`.
    bootstrap : int
        Refits to resampled rows, which give intervals to a method that has no posterior. They
        multiply its time by as much; 0 leaves them out.
    n_jobs : int, optional
        As in joblib, whose `parallel_config` can send the runs to a cluster.
    random_state : int, optional
        With the case's label and the run's number, it fixes each data set and fit. The other
        cases and methods, `n_jobs` and the backend change nothing but the times.
    progressbar : bool
        Show progress on a terminal.

    Returns
    -------
    DataFrame
        A row for each `case`, `run` and `method`, with the Amari `error`, the mean `sir`
        (signal-to-interference ratio, dB), whether it `converged` (NA if it does not say), the
        `seconds` of one fit, and the `coverage` and mean `width` of its 90% intervals for the
        entries of the mixing. A fit that raised has no scores, and its message in `failure`.
        `bica.studies.summaries` tabulates and plots this.

    Examples
    --------
    >>> compare(["MICA", "FastICA"], "I(c)", runs=3, bootstrap=2, random_state=0).shape
    (6, 10)
    """
    check_count("runs", runs)
    check_choice("scaling", scaling, SCALINGS)
    if bootstrap != 0:
        check_count("bootstrap", bootstrap, 2)
    estimators = _labelled_estimators(default_methods() if methods is None else methods)
    draws = _labelled_cases(cases, rows=rows, noise=noise)
    entropy = np.random.SeedSequence(random_state).entropy

    tasks = [
        delayed(_replicate)(estimators, label, draw, run, entropy, scaling, bootstrap)
        for (label, draw), run in product(draws.items(), range(runs))
    ]
    console = Console(stderr=True)
    # Runs in threads could restore each other's settings out of order; this restores the user's.
    with threadpool_limits(1), warnings.catch_warnings():
        finished = track(
            Parallel(n_jobs, return_as="generator")(tasks),
            "Comparing",
            total=len(tasks),
            console=console,
            transient=True,
            disable=not (progressbar and (console.is_terminal or console.is_jupyter)),
        )
        results = pd.DataFrame([record for records in finished for record in records])
    results["converged"] = results["converged"].astype("boolean")
    failed = results[results["failure"] != ""]
    for method, failures in failed.groupby("method")["failure"]:
        warnings.warn(
            f"{method} failed on {len(failures)} of {len(tasks)} data sets: {failures.iloc[0]}",
            stacklevel=2,
        )
    return results


def _labelled_estimators(methods: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) or hasattr(methods, "fit") else [*methods]
        methods = {m if isinstance(m, str) else type(m).__name__: m for m in listed}
        if len(methods) < len(listed):
            raise ValueError("Two methods have one name. Give a dict from labels to methods.")
    if not methods:
        raise ValueError("There are no methods to compare. Give at least one.")
    estimators = {}
    for label, method in methods.items():
        estimators[label] = METHODS[method]() if method in [*METHODS] else method
        if isinstance(method, type) or not hasattr(estimators[label], "fit"):
            raise ValueError(
                f"Unknown method {method!r}. Give an estimator instance or one of {[*METHODS]}."
            )
    return estimators


def _labelled_cases(
    cases: str | Sequence[str] | Mapping[str, Callable[..., Mixture]], **options: Any
) -> dict[str, Callable[..., Mixture]]:
    if not isinstance(cases, Mapping):
        names = [cases] if isinstance(cases, str) else cases
        cases = {str(name): partial(simulate, name) for name in names}
    if not cases:
        raise ValueError("There are no cases to compare on. Give at least one.")
    given = {name: value for name, value in options.items() if value is not None}
    draws: dict[str, Callable[..., Mixture]] = {
        label: partial(draw, **given) for label, draw in cases.items()
    }
    # A mistake in the last case should not wait for all the others to be run.
    for draw in draws.values():
        draw(random_state=0)
    return draws


def _replicate(
    estimators: dict[str, Any],
    case: str,
    draw: Callable[..., Mixture],
    run: int,
    entropy: Any,
    scaling: str,
    bootstrap: int,
) -> list[dict[str, Any]]:
    """One data set, and a record for each method."""
    seeds = np.random.SeedSequence(entropy, spawn_key=(zlib.crc32(str(case).encode()), run))
    data_seed, fit_seed = seeds.generate_state(2).tolist()
    # Rounding depends on the number of threads. Warnings would repeat for every run, and the
    # table records convergence.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        mixture = draw(random_state=data_seed)
        return [
            {"case": case, "run": run, "method": label}
            | _score(method, mixture, fit_seed, scaling, bootstrap)
            for label, method in estimators.items()
        ]


def _score(
    method: Any, mixture: Mixture, seed: int, scaling: str, bootstrap: int
) -> dict[str, Any]:
    estimator = clone(method, safe=False)
    for name, value in [("n_components", mixture.mixing.shape[1]), ("random_state", seed)]:
        if hasattr(estimator, name):
            setattr(estimator, name, value)
    truth = mixture.raw_mixing if scaling == "thesis" else mixture.mixing
    scores = dict[str, Any](error=np.nan, sir=np.nan, converged=False, seconds=np.nan, failure="")
    scores |= {"coverage": np.nan, "width": np.nan}

    def refit(X: np.ndarray) -> Any:
        (again := clone(estimator, safe=False)).fit(X)
        return again

    try:
        start = time.perf_counter()
        estimator.fit(mixture.X.copy())
        scores["seconds"] = time.perf_counter() - start
        scores["error"] = amari_error(estimator.mixing_, truth, scaling=scaling)
        scores["sir"] = signal_to_interference(estimator.mixing_, mixture.mixing).mean()
        scores["converged"] = _converged(estimator)
        scores |= interval_scores(estimator, refit, mixture, bootstrap, seed)
    except Exception as error:  # one bad fit must not lose hours of others
        scores["failure"] = f"{type(error).__name__}: {error}"
    return scores


def _converged(estimator: Any) -> bool | None:
    """The estimator's own verdict; failing that, whether it stopped before its limit."""
    if hasattr(estimator, "converged_"):
        return bool(estimator.converged_)
    if hasattr(estimator, "n_iter_") and hasattr(estimator, "max_iter"):
        return bool(estimator.n_iter_ < estimator.max_iter)
    return None
