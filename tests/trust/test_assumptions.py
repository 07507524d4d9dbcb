"""Verdicts, groups and `assumptions_` on records that break the model, and on ones that do not."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from faults import CASES, THREE, mixed, remembering, sources
from honesty import errors, misleads
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bica
from bica.model.spec import Departure, Findings
from bica.pilot.dependence import delays
from bica.studies.metrics import matched
from bica.trust.verdicts import judge

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::bica.base.DataWarning"),
]
BRIEF = dict(draws=40, tune=40, chains=1, random_state=0, progressbar=False)


def fitted(name, seed, **options):
    case = CASES[name](np.random.default_rng(seed))
    return bica.BICA(case.count, **BRIEF | options).fit(case.X), case


@pytest.mark.parametrize(
    ("name", "assumption", "words"),
    [
        ("level", "steady level", "most of all in 'x0'"),
        ("loading", "steady mixing", "Fit its parts separately"),
        ("delay-b", "no delays", "delayed copies"),
        ("volatility", "independence", "not independent"),
        ("too-few", "enough sources", "Raise n_components"),
        ("correlated-noise-b", "independent noise", "noise is correlated"),
    ],
)
def test_a_broken_assumption_is_named_and_does_not_mislead(name, assumption, words):
    """Each is named in most runs, and misleads in under a tenth."""
    fits = [fitted(name, seed) for seed in range(4)]
    assert sum(misleads(fit, case.mixings) for fit, case in fits) <= 1
    named = [fit for fit, _ in fits if fit.assumptions_["matters"][assumption]]
    assert len(named) >= 2
    for fit in named:
        assert not fit.identified_[fit.assumptions_["sources"][assumption]].any()
    assert any(words in " ".join(fit.summary().verdict[:6]) for fit in named)


def test_shared_noise_is_measured_by_how_far_it_has_moved_each_map():
    rng, A = np.random.default_rng(0), np.array([[10, 5, 0, -5, 3, 0], [0, 4, 10, 6, -8, 5]])
    shared = np.outer(rng.normal(size=6000), 0.4 * A[0] + [1, -2, 0, 2, 1, 2])
    X = sources(rng, 6000, 2) @ A + shared + rng.normal(size=(6000, 6))
    spec = bica.build_model(X, 2, random_state=0).spec
    order, signs = matched(spec.pilot.mixing.T, A.T)
    found, true = (x / spec.pilot.scale for x in (spec.pilot.mixing[order] * signs[:, None], A))
    moved = np.linalg.norm(found - true, axis=1) / np.linalg.norm(found, axis=1)
    measured = np.diag(spec.findings.departures["independent noise"].leak)[order] ** 0.5
    assert moved[0] > 0.1
    np.testing.assert_allclose(measured, moved, atol=3 / 6000**0.5)


def test_smooth_spectra_with_like_maps_are_parted_in_slight_noise():
    """The noise is a large part of their innovations, and ignoring it turns one source by 37°."""
    rng, grid = np.random.default_rng(0), np.arange(1500)[:, None, None]
    peaks = rng.exponential(size=(2, 25)) / (1 + ((grid - rng.uniform(0, 1500, (2, 25))) / 4) ** 2)
    S, A = peaks.sum(axis=2) / peaks.sum(axis=2).std(axis=0), rng.uniform(0.2, 1, (2, 12))
    X = S @ A + 0.03 * rng.normal(size=(1500, 12))
    fit = bica.BICA(2, draws=200, chains=2, random_state=0, progressbar=False).fit(X)
    assert fit.lags_ and fit.noise_ == "channel"
    assert errors(fit, A, False).max() < 5


def test_clean_records_raise_no_alarm():
    recipes = 2 * [{}, {"A": THREE}, {"A": THREE, "law": remembering, "noise": 0}]
    tables = [mixed(np.random.default_rng(at), **recipe).X for at, recipe in enumerate(recipes)]
    fits = [bica.BICA(**BRIEF).fit(X) for X in tables]
    assert sum(not x.identified_.all() or x.assumptions_["matters"].any() for x in fits) <= 1
    assert np.median([x.verdicts_["recurrence"].min() for x in fits]) > 0.95


def test_verdicts_and_gauges_survive_saving(tmp_path):
    X = CASES["level"](np.random.default_rng(0)).X.clip(min=[-np.inf, -1.5])
    (fit := bica.BICA(**BRIEF).fit(X)).save(tmp_path / "fit.nc")
    loaded = bica.load(tmp_path / "fit.nc")
    for name in ("verdicts_", "groups_", "assumptions_"):
        assert len(getattr(fit, name))
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(fit, name))
    assert loaded.spec_.rows.gauges.low[1] == -1.5
    np.testing.assert_allclose(loaded.source_interval(X), fit.source_interval(X))


@pytest.mark.parametrize("name", ["clipped", "clipped-memory", "rounded", "outliers-b"])
def test_faults_with_a_right_answer_get_it(name):
    fit, (_, [A], *_) = fitted(name, 0, draws=200, tune=100, chains=2)
    order, signs = matched(fit.mixing_, A.T)
    draws = fit.posterior_["A"].to_numpy()[:, :, order] * signs[:, None]
    assert (np.abs(draws.mean(axis=(0, 1)) - A) < 4.5 * draws.std(axis=(0, 1))).all()
    assert draws.std(axis=(0, 1)).max() < 0.15
    assert fit.identified_.all()


def test_source_intervals_allow_for_what_a_clipped_cell_hides():
    data = bica.simulate(2 * ["laplace"], mixing=[[1, 0.3], [0.5, 1]], noise=0.0, random_state=0)
    X = data.X.clip([-1.5, -np.inf], [1.5, np.inf])
    fit = bica.BICA(noise="none", **BRIEF | {"draws": 200}).fit(X)
    order, signs = matched(fit.mixing_, data.mixing)
    lower, upper = (end[:, order] for end in fit.source_interval(X))
    covered = ((lower < data.sources * signs) & (data.sources * signs < upper))[
        np.abs(X[:, 0]) == 1.5
    ]
    assert covered.mean() > 0.7  # a normal law stands in for a Laplace tail; as recorded, it is 0.1


@pytest.mark.parametrize("laws", [["bach-jordan-a", "laplace"], ["exponential", "uniform"]])
def test_a_sources_own_tail_is_not_left_out(laws):
    for seed in range(3):
        X = bica.simulate(laws, channels=4, noise=0.2, random_state=seed).X
        assert len(bica.build_model(X, 2, random_state=0).spec.rows.block) >= len(X) - 1


def test_a_band_allows_for_an_offset_that_the_fit_never_saw():
    data = bica.simulate("tall", noise=0.2, random_state=0)
    fit = bica.BICA(3, **BRIEF).fit(data.X)
    offset, source = 3 * data.mixing[:, 0], matched(fit.mixing_, data.mixing)[0][0]
    _, lower, upper = fit.remove(data.X + offset, [source])
    without = data.X - np.outer(data.sources[:, 0], data.mixing[:, 0])
    for truth in (without, without + offset):  # the offset is the source's, or the sensors'
        assert ((lower < truth) & (truth < upper)).mean() > 0.85


@given(st.integers(1, 60), st.floats(0.3, 0.9))
def test_a_delayed_copy_is_measured_by_its_share_of_variance(lag, weight):
    z = np.random.default_rng(0).standard_normal((3, 5000))
    z[1] = weight * np.roll(z[0], lag) + (1 - weight**2) ** 0.5 * z[1]
    expected = np.zeros((3, 3))
    expected[0, 1] = expected[1, 0] = weight**2
    np.testing.assert_allclose(delays(z, False), expected, atol=8 * weight / 5000**0.5 + lag / 2500)


def judged(scatter, lags=0, **departures):
    A = np.eye(len(scatter)) + 0.001 * np.random.default_rng(0).normal(size=(2, 20, *scatter.shape))
    found = {name.replace("_", " "): Departure(leak, []) for name, leak in departures.items()}
    spec = SimpleNamespace(findings=Findings(scatter=scatter, departures=found), lags=lags)
    return judge(xr.Dataset({"A": (("chain", "draw", "source", "channel"), A)}), spec, [])


def leak_among(m, *sets, degrees):
    leak = np.zeros((m, m))
    for members in sets:
        leak[np.ix_(members, members)] = np.sin(np.radians(degrees)) ** 2 / (len(members) - 1)
    return leak * (1 - np.eye(m))


@given(st.permutations(range(7)))
def test_sources_that_turn_into_each_other_form_groups(order):
    sets = sorted([sorted(order[:2]), sorted(order[2:5])])
    found = judged(leak_among(7, *sets, degrees=30))
    assert found.groups["sources"].tolist() == sets
    assert found.groups["identified"].all()
    assert np.flatnonzero(found.sources["verdict"] == "identified").tolist() == sorted(order[5:])
    expected = stats.f(4, 4).cdf(0.19 / 0.25 / 0.7)
    assert found.sources["recurrence"][order[0]] == pytest.approx(expected)


@pytest.mark.parametrize(("degrees", "verdict"), [(12, "identified"), (20, "changing level")])
def test_scattered_refits_excuse_only_a_small_departure(degrees, verdict):
    scatter, level = (leak_among(2, [0, 1], degrees=x) for x in (15, degrees))
    assert set(judged(scatter, steady_level=level).sources["verdict"]) == {verdict}


@pytest.mark.parametrize(
    ("degrees", "lags", "verdict"),
    [(3, 0, "identified"), (10, 0, "delayed"), (10, 4, "identified"), (30, 4, "delayed")],
)
def test_a_departure_takes_the_verdict_or_else_widens_the_angle(degrees, lags, verdict):
    found = judged(np.zeros((3, 3)), lags, no_delays=leak_among(3, [0, 1], degrees=degrees))
    assert found.sources["verdict"].tolist() == [verdict, verdict, "identified"]
    np.testing.assert_allclose(found.sources["angle"][:2], degrees, atol=0.3)  # the draws add 0.15
