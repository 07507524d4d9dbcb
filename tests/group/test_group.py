"""GroupBICA from end to end, on one small group whose work is kept in a folder."""

import shutil
import warnings
from pathlib import Path

import joblib
import matplotlib
import mne
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from group_cases import cohort

import bica
from bica.base import DataWarning
from bica.cli import main
from bica.group import jobs, plots
from bica.model.anchored import AnchoredPrior

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NAMES = ["Fp1", "Fp2", "C3", "C4", "Cz", "P3", "P4", "Oz"]
BRIEF = {"lags": 0, "noise": "shared", "max_draws": 30, "tune": 30, "chains": 2}
FLAGS = [f"--{name}={value}" for name, value in BRIEF.items()]
FLAGS += ["--group", "--sources=2", "--seed=0", "--jobs=1", "--quiet"]
DATA = cohort(0, count=4, rows=300, sources=2, channels=8, spread=0.1)
FRAMES = [pd.DataFrame(X, columns=NAMES) for X in DATA.recordings]
FRAMES[1] = 1000 * FRAMES[1].iloc[:200, :0:-1] + 50  # another gain, offset, length and order


def estimator(**options):
    return bica.GroupBICA(2, **{"random_state": 0, "progressbar": False, **BRIEF, **options})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    paths = [folder / name for name in ("a.csv", "=<b>.csv", "broken.csv", "c.csv")]
    for path, frame in zip(paths, [*FRAMES[:2], FRAMES[2][:3], FRAMES[2]], strict=True):
        frame.to_csv(path, index=False)
    return paths


@pytest.fixture(scope="module")
def group(files):
    with pytest.warns(DataWarning, match="broken.csv' failed: The data has 3 rows"):
        return estimator(folder=files[0].with_name("work")).fit(files)


@pytest.fixture
def no_fitting(monkeypatch):
    def refuse(X, settings):
        raise ValueError("Fitted again.")

    monkeypatch.setattr(jobs, "fit_recording", refuse)


def cosines(a, b):
    return a.T @ b / np.outer(np.linalg.norm(a, axis=0), np.linalg.norm(b, axis=0))


def test_every_fit_has_the_populations_labels(group):
    assert group.channel_names_ == NAMES and group.identified_.tolist() == [True, True]
    assert np.abs(cosines(group.mixing_, DATA.population)).max(axis=0).min() > 0.98
    assert group.fits_[2] is None and np.isnan(group.presence_[2]).all()
    assert group.labels_.tolist() == [[0, 1], [0, 1], [-1, -1], [0, 1]]
    assert group.recordings_["gain"].iloc[1] / group.recordings_["gain"].iloc[0] > 700
    for fit in filter(None, group.fits_):
        population = pd.DataFrame(group.mixing_, NAMES).loc[fit.channel_names_].to_numpy()
        assert np.diag(cosines(fit.mixing_, population)).min() > 0.97


def test_a_new_recording_is_fitted_against_the_population(group, files):
    info = mne.create_info(NAMES, 100, "eeg").set_montage("colin27_1020")
    raw = mne.io.RawArray(1e-6 * DATA.recordings[3].T, info, verbose="error")
    raw.info["bads"] = ["Oz"]
    fit, presence, labels = group.fit_recording(raw.set_eeg_reference(verbose="error"))
    assert labels.tolist() == [0, 1] and presence.min() > 0.9
    referenced = group.mixing_[:7] - group.mixing_[:7].mean(axis=0)
    assert np.diag(cosines(bica.to_mne(fit).get_components(), referenced)).min() > 0.95
    with pytest.raises(ValueError, match="would count twice"):
        group.fit_recording(files[0])


def test_a_saved_group_gives_the_same(group, tmp_path):
    group.save(path := tmp_path / "group.nc")
    loaded = bica.load(path)
    loaded.save(path)
    assert str(loaded.summary()) == str(group.summary())
    assert loaded.contrast([0], [1, 3]).equals(group.contrast([0], [1, 3]))
    assert loaded.fits_[3].posterior_.equals(group.fits_[3].posterior_)
    assert type(loaded.fits_[0].model_["A"].owner.op).__name__ == "MvNormalRV"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="replaced or damaged"):
        loaded.fits_[1]
    with pytest.raises(ValueError, match="damaged"):
        bica.load(path)


def test_a_run_resumes_only_for_the_same_data_and_settings(group, files, no_fitting):
    good = [files[0], files[1], files[3]]
    assert estimator(folder=group.folder).fit(good).posterior_.equals(group.posterior_)
    with pytest.raises(ValueError, match="Fitted again"):
        estimator(folder=group.folder, tune=31).fit(good)
    changed = pd.read_csv(good[2]).assign(Cz=lambda frame: frame["Cz"] + 1e-9)
    with pytest.warns(DataWarning):
        failures = estimator(folder=group.folder).fit([*good, changed, lambda: good[0]]).failures_
    assert failures["3"] == "Fitted again." and "same data" in failures["4"]


def test_the_command_names_a_failed_file_and_keeps_the_rest(
    group, files, no_fitting, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for path in files:
        shutil.copy(path, path.name)
    shutil.copytree(group.folder, "group.nc.parts")
    monkeypatch.setattr(jobs, "sketch_recording", lambda X, settings: jobs.screen(X))
    assert main(["fit", *(path.name for path in files), *FLAGS, "--csv=tables"]) == 1
    assert "could not be fitted: 'broken.csv'" in capsys.readouterr().err
    assert bica.load("group.nc").posterior_.equals(group.posterior_)
    assert "'=<b>.csv" in Path("tables/group-presence.csv").read_text()
    assert main(["report", "group.nc"]) == 0
    page = Path("group.html").read_text()
    assert "share 2 sources" in page and page.count("<img") == 3 and "<b>" not in page

    assert main(["fit", "a.csv", "=<b>.csv", "c.csv", *FLAGS]) == 0
    assert Path("group-2.nc").exists() and not Path("group.nc.parts").exists()
    assert main(["fit", "a.csv", "c.csv", *FLAGS, "--prior=lu"]) == 1
    assert "does not go with --prior" in capsys.readouterr().err


def test_dask_gives_the_same_draws(group, files):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None
    )
    with (
        warnings.catch_warnings(action="ignore"),
        cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        other = estimator(n_jobs=-1).fit([files[0], files[1], files[3]])
    assert other.posterior_.equals(group.posterior_)
    assert other.fits_[2].posterior_.equals(group.fits_[3].posterior_)


def test_the_priors_kernel_is_its_pymc_term():
    rng = np.random.default_rng(0)
    mean, roots = 1e-6 * rng.normal(size=(2, 3)), 1e-6 * rng.normal(size=(2, 3, 5))
    prior = AnchoredPrior(mean, roots @ roots.mT, mean, np.eye(2), [])
    with pm.Model(coords={"source": range(2), "channel": range(3)}):
        term = prior.add("A")
    B, slopes = rng.normal(size=(2, 3)), np.zeros((2, 3))

    def kernel(B):
        return prior.kernel(B, np.zeros(0), prior.constants, slopes, np.zeros(0))

    logp = pm.logp(term, np.array([B * prior.unit, mean])).eval(mode="FAST_COMPILE").sum(axis=1)
    change = kernel(B + 1e-6 * np.eye(2, 3)) - kernel(B)
    assert change == pytest.approx(1e-6 * np.trace(slopes), rel=1e-4)
    assert kernel(B) == pytest.approx(logp[0] - logp[1])


def test_mistakes_are_explained(group):
    for recordings, words in [(FRAMES[0], "list of recordings"), (FRAMES[:1], "at least two")]:
        with pytest.raises(ValueError, match=words):
            estimator().fit(recordings)
    for first, words in [([0, 1], "share a recording"), ([9], "positions"), ([2], "no recording")]:
        with pytest.raises(ValueError, match=words):
            group.contrast(first, [1])
    with pytest.raises(ValueError, match="no sensor positions"):
        plots.scalp_maps(group)
