"""GroupBICA: many recordings, in two stages."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from bica import estimator
from bica.base import DataWarning
from bica.data.wording import counted, listed
from bica.estimator import BICA
from bica.group import jobs
from bica.group.channels import unmatchable
from bica.group.population import Population, labels_of
from bica.group.stages import Checkpoints, Stages, read_recording, seeded
from bica.group.storage import StoredFits, is_group_file, read_group, read_member, write_group
from bica.group.summary import GroupSummary, summarise_group

_COLUMNS = ["rows", "channels", "sources", "converged", "failure"]


class RecordingFit(NamedTuple):
    """A new recording's `fit`, with its row of `presence_` and of `labels_`."""

    fit: BICA
    presence: np.ndarray
    labels: np.ndarray


class GroupBICA(BaseEstimator):
    """Bayesian ICA of several recordings, whose sources vary about a population's.

    Each recording is fitted alone, the sources that recur are found and pooled, and each recording
    is fitted again under the prior that the others give it. docs/group.md has the model.

    Parameters
    ----------
    n_components : int, float, None or "auto"
        The sources in each recording, its own included, as in `bica.BICA`. A recording of lower
        rank gets that many. How many sources the population has is learned.
    picks, lags, noise, blocks, thin, hyperparameters, draws, max_draws, tune, chains, correction
        As in `bica.BICA`, for each recording.
    folder : path, optional
        Keep each recording's results there and not in memory. A stopped run then resumes, and
        redoes only what changed data or settings affect.
    n_jobs : int, optional
        Recordings to fit at once, as in joblib, whose backends all serve. By default they go one at
        a time, with a thread for each core. It has no effect on the draws.
    random_state : int or numpy.random.Generator, optional
    progressbar : bool

    Attributes
    ----------
    mixing_ : ndarray of shape (channels, sources)
        The population's maps, in the data's units at the recordings' typical gain.
    n_components_ : int
        The number of population sources. It is 0 if the recordings share none.
    idata_ : xarray.DataTree
        The population's draws: `A`, `map`, `log_size`, `spread` and `prevalence`.
    verdicts_ : pandas.DataFrame
        For each population source: its verdict, how many recordings hold it, and its spread.
    identified_ : ndarray of bool, one for each source
    presence_ : ndarray of shape (recordings, sources)
        The chance that the source is among that recording's. A failed recording has NaN.
    fits_ : sequence of BICA
        One for each recording, or None if it failed.
    labels_ : ndarray of int, of shape (recordings, sources)
        The source's number in that fit, or -1 if it is absent. It is the population's number,
        unless the fit has too few sources to have one of that number.
    recordings_ : pandas.DataFrame
        For each recording by name: its size, its sources, and whether its chains converged.
    failures_ : dict
        The reason for each recording, by name, that could not be fitted.
    checkpoints_ : list of Path
        The files in `folder` that this fit made or used. `fits_` reads from them.
    channel_names_ : list of str
        Those of any recording. `channel_variance_` holds their typical variances.
    """

    def __init__(
        self,
        n_components: float | str | None = "auto",
        *,
        picks: Any = None,
        lags: int | str = "auto",
        noise: str = "auto",
        blocks: int | None = None,
        thin: int | str = "auto",
        hyperparameters: dict[str, Any] | None = None,
        draws: int | None = None,
        max_draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        correction: bool = True,
        folder: str | os.PathLike[str] | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        progressbar: bool = True,
    ) -> None:
        self.n_components = n_components
        self.picks = picks
        self.lags = lags
        self.noise = noise
        self.blocks = blocks
        self.thin = thin
        self.hyperparameters = hyperparameters
        self.draws = draws
        self.max_draws = max_draws
        self.tune = tune
        self.chains = chains
        self.correction = correction
        self.folder = folder
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progressbar = progressbar

    def fit(self, recordings: Sequence[Any] | Mapping[Any, Any], y: None = None) -> Self:
        """Fit a list of recordings, or a dict of them by name.

        Each is whatever `BICA.fit` takes, the path of a file, or a function of no arguments that
        returns the data. The last two are read when they are needed, once in each stage.
        """
        from bica.inference import check_counts  # which needs PyMC, as a saved group does not

        check_counts(**{x: getattr(self, x) for x in ("draws", "max_draws", "tune", "chains")})
        named = _by_name(recordings)
        checkpoints = None if self.folder is None else Checkpoints(self.folder)
        seed = int(np.random.default_rng(self.random_state).integers(2**63))
        seed = checkpoints.seed(seed) if checkpoints and self.random_state is None else seed
        stages = Stages(named, self._settings(seed), checkpoints, self.progressbar)

        sketches = dict(sorted(stages.run("sketch", jobs.sketch_recording)))
        stages.failures |= unmatchable(sketches)
        pooled = [r for r in sketches if r not in stages.failures]
        if len(pooled) < 2:
            raise ValueError(
                "A population needs two recordings, and fewer could be fitted. "
                + _failure_text({stages.names[r]: x for r, x in sorted(stages.failures.items())})
            )
        with threadpool_limits(1):
            population = Population([sketches[r] for r in pooled])
            posterior = population.draw(np.random.default_rng(seed))
        identified = (population.verdicts(posterior)["verdict"] == "identified").to_numpy()
        priors = {r: partial(population.own_prior, at, identified) for at, r in enumerate(pooled)}

        fits: list[Any] = [None] * len(named)
        rows: list[dict[str, Any]] = [{} for _ in named]
        for r, fit in stages.run("fit", jobs.fit_recording, lambda r: priors[r]()):
            rows[r] = {"rows": len(fit.kept_rows_), "sources": fit.n_components_}
            rows[r]["channels"] = fit.n_features_in_
            rows[r]["converged"] = bool(fit.convergence_.converged)
            fits[r] = fit
            if checkpoints:
                fits[r] = partial(_with_prior, partial(estimator.load, stages.paths[r]), priors[r])
        for r, reason in stages.failures.items():
            rows[r] = {"failure": reason}
        described = {"names": list(named), "pooled": pooled, "rows": rows, "seed": seed}
        described["data"] = {stages.digests[r]: stages.names[r] for r in pooled}
        self._file: Path | None = None  # from which `fits_` reads, after `load`
        self._set_results(xr.DataTree.from_dict({"posterior": posterior}), population, described)
        self.fits_: Sequence[BICA | None] = StoredFits(fits) if checkpoints else fits
        self.checkpoints_ = checkpoints.used if checkpoints else []
        self._warn()
        return self

    def _settings(self, seed: int) -> dict[str, Any]:
        """BICA's parameters for a recording."""
        settings = self.get_params() | {"random_state": seed, "progressbar": False}
        del settings["folder"]
        return settings

    def _set_results(
        self, idata: xr.DataTree, population: Population, described: dict[str, Any]
    ) -> None:
        self.idata_, self._population, self._described = idata, population, described
        names, pooled = pd.Index(described["names"], name="recording"), described["pooled"]
        self.mixing_ = self.posterior_["A"].to_numpy().mean(axis=(0, 1)).T
        self.n_components_ = self.mixing_.shape[1]
        self.channel_names_ = population.channels.names.tolist()
        self.channel_variance_ = np.exp(2 * population.channels.log_sd)
        self.verdicts_ = population.verdicts(self.posterior_)
        self.identified_ = (self.verdicts_["verdict"] == "identified").to_numpy()
        self.presence_ = np.full((len(names), self.n_components_), np.nan)
        self.presence_[pooled] = population.presence
        self.labels_ = np.full(self.presence_.shape, -1)
        for r, view, members in zip(pooled, population.views, population.members, strict=True):
            self.labels_[r] = labels_of(members, len(view.maps))
        table = pd.DataFrame(described["rows"], names, _COLUMNS)
        table.insert(3, "shared", pd.Series((population.members >= 0).sum(axis=1), names[pooled]))
        gains = np.exp([view.log_gain for view in population.views])
        table.insert(4, "gain", pd.Series(gains, names[pooled]))
        counts = dict.fromkeys(["rows", "channels", "sources", "shared"], "Int64")
        self.recordings_ = table.astype(counts | {"converged": "boolean", "failure": "str"})
        self.failures_ = table["failure"].dropna().to_dict()

    def _warn(self) -> None:
        if self.failures_:
            warnings.warn(_failure_text(self.failures_), DataWarning, stacklevel=3)
        if len(slow := self.recordings_.index[~self.recordings_["converged"].fillna(True)]):
            warnings.warn(
                f"The chains have not converged for {counted(slow, 'recording')}: {listed(slow)}. "
                "The summary of each one's fit says which sources are affected.",
                ConvergenceWarning,
                stacklevel=3,
            )

    @property
    def posterior_(self) -> xr.Dataset:
        """The posterior group of `idata_`, as a Dataset."""
        check_is_fitted(self, "idata_")
        return self.idata_["posterior"].to_dataset()

    def mixing_draws(self) -> xr.DataArray:
        """Draws of the population's A (chain, draw, source, channel)."""
        return self.posterior_["A"]

    def fit_recording(self, X: Any) -> RecordingFit:
        """Fit a new recording under the population's prior and with its labels. The population and
        the other fits stay as they are. Returns the `fit`, its `presence` and its `labels`."""
        check_is_fitted(self, "idata_")
        X, digest = read_recording(X, self.picks)
        settings = seeded(self._settings(self._described["seed"]), digest)
        if digest in (known := self._described["data"]):
            raise ValueError(
                f"This is recording '{known[digest]}' of the population, whose data would count "
                "twice. Its fit is in fits_."
            )
        sketch = jobs.sketch_recording(X, settings)
        view, members, presence = self._population.match(sketch)
        prior = self._population.prior(view, members, self.identified_, None)
        fit = jobs.fit_recording(X, settings | {"prior": prior})
        if not fit.convergence_.converged:
            message = "The chains have not converged. The fit's summary says more."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return RecordingFit(fit, presence, labels_of(members, fit.n_components_))

    def contrast(self, first: Sequence[Any], second: Sequence[Any]) -> xr.Dataset:
        """Draws of each of the population's variables in one set of recordings, less the other's.

        Each set lists names or positions, and is pooled by itself, so that neither is drawn towards
        the other. A source that a set lacks has NaN, except for its `prevalence`.
        """
        check_is_fitted(self, "idata_")
        sets = [self._places(some) for some in (first, second)]
        if set(sets[0]) & set(sets[1]):
            raise ValueError("The two sets share a recording. Put each in one set only.")
        rng = np.random.default_rng(self._described["seed"])
        return self._population.draw(rng, sets[0]) - self._population.draw(rng, sets[1])

    def _places(self, some: Sequence[Any]) -> np.ndarray:
        """The places of those recordings among the ones that were pooled."""
        names, pooled = self._described["names"], self._described["pooled"]
        numbers = dict(enumerate(names))
        wanted = [
            numbers.get(x) if isinstance(x, Integral) else str(x)  # type: ignore[call-overload]
            for x in ([some] if isinstance(some, str | Integral) else some)
        ]
        if not set(wanted) <= set(names) or np.asarray(some).dtype == bool:
            raise ValueError(
                f"A set must list positions from 0 to {len(names) - 1}, or names among "
                f"{listed(names)}, unlike {some!r}."
            )
        if not (places := [at for at, r in enumerate(pooled) if names[r] in wanted]):
            raise ValueError(f"The set {some!r} holds no recording that was fitted.")
        return np.array(places)

    def summary(self, prob: float = 0.9) -> GroupSummary:
        """The verdict in plain words, with tables of the sources, the recordings and the maps."""
        A = self.mixing_draws()
        return summarise_group(A, self.verdicts_, self.recordings_, self.presence_, prob)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the population and every recording's fit to one netCDF file, for `bica.load`."""
        check_is_fitted(self, "idata_")
        parameters = self.get_params() | {"folder": None}
        if isinstance(self.picks, slice):
            parameters["picks"] = {"slice": [self.picks.start, self.picks.stop, self.picks.step]}
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        described = self._described | {"parameters": parameters}
        write_group(path, self.idata_, self._population, self.fits_, described)
        if self._file == Path(path).resolve():  # its fits have just been replaced
            self.fits_ = _load_group(path).fits_


def _by_name(recordings: Any) -> dict[str, Any]:
    if isinstance(recordings, Mapping):
        names, items = [str(name) for name in recordings], list(recordings.values())
    elif isinstance(recordings, list | tuple) or getattr(recordings, "ndim", 0) == 3:
        items = list(recordings)
        names = [str(x if isinstance(x, str | os.PathLike) else r) for r, x in enumerate(items)]
    else:
        raise ValueError(
            "Give a list of recordings or a dict of them by name, not a "
            f"{type(recordings).__name__}. For one recording, use BICA."
        )
    if len(items) < 2:
        raise ValueError("A population needs at least two recordings. For one, use BICA.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"These recordings are given more than once: {listed(repeated)}.")
    return dict(zip(names, items, strict=True))


def _failure_text(failures: dict[str, str]) -> str:
    reasons = [f"'{name}' failed: {reason}" for name, reason in failures.items()]
    return listed(reasons, "{}").replace("., '", ". '")


def _with_prior(read: Callable[[], BICA], prior: Callable[[], Any]) -> BICA:
    """A saved fit holds no prior of this kind, and needs it for `model_`."""
    return read().set_params(prior=prior())


def load(path: str | os.PathLike[str]) -> Any:
    """Open a fit or a group that `save` or `bica fit` wrote. No code in the file is run.

    A group reads each recording's fit from the file when it is asked for.
    """
    return _load_group(path) if is_group_file(path) else estimator.load(path)


def _load_group(path: str | os.PathLike[str]) -> GroupBICA:
    idata, population, described = read_group(path)
    group = GroupBICA(**described["parameters"])
    if isinstance(group.picks, dict):
        group.picks = slice(*group.picks["slice"])
    group._set_results(idata, population, described)
    group._file, group.checkpoints_ = Path(path).resolve(), []
    loaders: list[Any] = [None] * len(described["names"])
    for at, r in enumerate(described["pooled"]):
        if digest := described["digests"][r]:
            read = partial(read_member, group._file, r, digest)
            prior = partial(population.own_prior, at, group.identified_)
            loaders[r] = partial(_with_prior, read, prior)
    group.fits_ = StoredFits(loaders)
    return group
