"""BICA on data with gaps, dependence, Gaussian sources, blocks and awkward channels."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from monte_carlo import assert_same_means
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from troubles import TROUBLES

import bica
from bica.gaps.within_rows import gaussian_completion
from bica.model.settings import Hyperparameters
from bica.pilot.knots import place_knots
from bica.pilot.serial import inflation, is_serial
from bica.posterior.labels import align
from bica.studies.metrics import matched
from bica.studies.nonstationary import simulate_blocks
from bica.studies.series import autoregressive

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::bica.base.DataWarning"),
]
SHORT = dict(draws=150, tune=100, chains=2, random_state=0, progressbar=False)
BRIEF = SHORT | dict(draws=40, tune=40, chains=1)


def worst_correlation(first, second):
    m = first.shape[1]
    return np.abs(np.corrcoef(first.T, second.T)[:m, m:]).max(axis=1).min()


def assert_near_truth(fit, mixing):
    order, signs = matched(fit.mixing_, mixing)
    draws = fit.idata_["posterior"]["A"].to_numpy()[:, :, order] * signs[:, None]
    assert (np.abs(draws.mean(axis=(0, 1)) - mixing.T) < 4.5 * draws.std(axis=(0, 1))).all()


@pytest.fixture(scope="module")
def clean():
    X = bica.simulate(3 * ["laplace"], channels=6, rows=2000, noise=0.05, random_state=4).X
    return X, bica.BICA(3, **SHORT).fit_transform(X)


def with_gaps(X, share):
    return np.where(np.random.default_rng(0).random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize("trouble", TROUBLES)
def test_troublesome_input_gives_the_same_sources(clean, trouble, few_refits):
    X = TROUBLES[trouble](clean[0], np.random.default_rng(0))
    fit = bica.BICA(3, **BRIEF).fit(X)
    rows = fit.kept_rows_[np.isnan(X[fit.kept_rows_]).sum(axis=1) <= 1]
    assert fit.kept_rows_.max() < len(clean[0])
    assert worst_correlation(fit.transform(X[rows]), clean[1][rows]) > 0.98
    assert fit.mixing_.shape == (X.shape[1], 3)
    assert len(fit.summary().mixing) == 3 * X.shape[1]


def test_an_average_reference_is_not_mistaken_for_a_noisy_channel():
    mixing = [[1.6, 0.3, 0.2], [0.1, 1.2, 0.5], [0.9, 0.8, -0.7], [0.3, 0.2, 0.9], [1, -1, 0]]
    data = bica.simulate(
        3 * ["laplace"], mixing=[*mixing, [0.5, 0.5, 0.5]], rows=2000, noise=0.05, random_state=0
    )
    fit = bica.BICA(3, **BRIEF).fit(data.X - data.X.mean(axis=1, keepdims=True))
    assert fit.idata_["posterior"]["sigma"].dims == ("chain", "draw")
    assert abs(fit.noise_variance_[0] ** 0.5 - 0.05) < 0.015


def test_square_mixture_in_mixed_units_has_a_noise_sd_for_each_channel():
    data = bica.simulate(["laplace", "gamma4", "uniform"], noise=0.02, random_state=0)
    units = np.array([1e-13, 1e-13, 1e-5])
    fit = bica.BICA(**SHORT).fit(data.X * units)
    assert fit.noise_ == "channel"
    assert_near_truth(fit, data.mixing * units[:, None])
    assert fit.verdicts_["ess"].max() < 10 * SHORT["draws"]


def test_gaps_are_fitted_and_imputed():
    data = bica.simulate("tall", rows=1000, noise=0.3, random_state=0)
    X = with_gaps(data.X, 0.3)
    X[5], X[100:200, :4] = np.nan, np.nan
    fit = bica.BICA(3, **SHORT).fit(X)
    assert_near_truth(fit, data.mixing)
    gaps, (lower, upper) = np.isnan(X), fit.impute_interval(X)
    covered = ((lower < data.X) & (upper > data.X))[gaps]
    assert abs(covered.mean() - 0.9) < 4 * np.sqrt(0.09 / gaps.any(axis=1).sum())
    np.testing.assert_array_equal(fit.impute(X)[~gaps], X[~gaps])


def test_gaps_that_would_not_fit_in_memory_are_refused(monkeypatch):
    X = np.random.default_rng(0).laplace(size=(2000, 40))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10 * X.nbytes))
    with pytest.raises(ValueError, match=r"missing cells needs about .* Use fewer rows"):
        bica.BICA(3, **BRIEF).fit(with_gaps(X, 0.3))


def test_gaussian_completion_estimates_the_covariance():
    root = np.array([[1, 0, 0], [0.9, 0.4, 0], [-0.5, 0.5, 2]])
    X = np.random.default_rng(1).standard_normal((20_000, 3)) @ root.T
    _, _, covariance = gaussian_completion(with_gaps(X, 0.4))
    sd = np.sqrt(np.diag(covariance))
    assert (np.abs(covariance - root @ root.T) < 4 * np.outer(sd, sd) * np.sqrt(2 / 7200)).all()


def test_two_gaussian_sources_are_flagged_and_still_span_the_data():
    X = bica.simulate(
        ["gaussian", "gaussian", "laplace", "bimodal"], mixing=np.eye(4) + 0.2, random_state=0
    ).X
    fit = bica.BICA(**SHORT | {"chains": 4}).fit(X)
    flagged = fit.verdicts_[~fit.identified_]
    assert list(flagged["verdict"]) == 2 * ["near-Gaussian"]
    assert list(flagged["confounded_with"]) == [[j] for j in flagged.index[::-1]]
    assert flagged["angle"].min() > 25
    assert not flagged["converged"].any()
    assert fit.groups_[["sources", "identified"]].to_numpy().tolist() == [[[*flagged.index], True]]
    table = fit.summary(0.95).mixing
    assert (
        pd.Series(fit.mixing_.T.ravel(), table.index).between(table["lower"], table["upper"]).all()
    )
    assert (fit.inverse_transform(fit.transform(X)) - X).std() < 0.15 * X.std()


def test_nothing_identified_is_not_converged():
    fit = bica.BICA(**SHORT).fit(np.random.default_rng(0).standard_normal((500, 2)))
    assert not fit.identified_.any()
    assert not fit.converged_


@pytest.mark.parametrize(
    ("recipe", "count"),
    [
        (dict(case="thesis"), 2),
        (dict(case=3 * ["laplace"], channels=10, noise=np.linspace(0.2, 1, 10)), 3),
    ],
)
def test_sources_are_counted(recipe, count):
    model = bica.build_model(bica.simulate(**recipe, random_state=0).X, "auto", random_state=0)
    assert len(model.coords["source"]) == count
    assert count - 1 in dict(model.spec.findings.evidence)


def test_refits_doubt_a_subspace_whose_sources_have_no_directions():
    rng = np.random.default_rng(0)
    spherical = rng.standard_normal((3000, 5)) * rng.exponential(size=(3000, 1)) ** 0.5
    X = np.column_stack([rng.uniform(size=(3000, 2)), spherical])
    model = bica.build_model(X, random_state=0)
    own = np.abs(model.spec.pilot.unmixing * X.std(axis=0)).argmax(axis=1) < 2
    leak = model.spec.findings.scatter.sum(axis=1)
    assert leak[own].max() < 0.02
    assert np.median(leak[~own]) > 0.1


def test_only_a_heavy_tail_gets_knots_beyond_its_rows():
    levels = np.linspace(0, 1, 2002)[1:-1]
    sources = np.column_stack([stats.t(3).ppf(levels), stats.laplace.ppf(levels)])
    knots, _ = place_knots(sources / sources.std(axis=0), Hyperparameters())
    heavy, light = knots.max(axis=1) / (sources / sources.std(axis=0)).max(axis=0)
    assert heavy > 2
    assert light == pytest.approx(1)


def test_rounded_cells_get_kernels_that_show_no_ripple():
    X = np.random.default_rng(0).uniform(-1.7, 1.7, (1000, 1))
    grid = np.linspace(-0.8, 0.8, 200)[:, None]

    def ripple(rounding):
        knots, bandwidth = place_knots(X, Hyperparameters(), rounding)
        knots, at = np.unique(knots, return_index=True)
        density = stats.norm.pdf(grid, knots, bandwidth[0, at]) @ np.gradient(knots)
        return np.ptp(density) / density.mean()

    assert ripple(0.3) < 0.1 < 0.5 < ripple(0.0)


def test_rows_are_thinned_only_on_request():
    rng = np.random.default_rng(0)
    X = np.column_stack([autoregressive(0.95, 4000, rng) ** 3 for _ in range(3)])
    for options, rows, memory in [
        ({}, 4000, True),
        ({"lags": 0}, 4000, False),
        ({"thin": 8}, 500, False),
    ]:
        model = bica.build_model(X, random_state=0, **options)
        assert len(model.coords["row"]) == rows
        assert ("filter" in model.named_vars) == memory


def test_autocorrelation_times_of_ar_series():
    rng = np.random.default_rng(0)
    series = np.column_stack([autoregressive(0.5, 100_000, rng) for _ in range(3)])
    found, error = inflation(series, 3), np.sqrt(2 * 92 / 100_000)  # batches of 92 rows
    np.testing.assert_allclose(found.mean, (1 + 0.5) / (1 - 0.5), rtol=4 * error)
    np.testing.assert_allclose(found.mixing, (1 + 0.25) / (1 - 0.25), rtol=4 * error + 0.03)
    assert is_serial(series)
    assert not is_serial(rng.permutation(series))


def test_serial_dependence_widens_the_intervals_whether_thinned_or_not():
    data = bica.simulate("serial-laplace", rows=3000, random_state=0)
    shuffled = np.random.default_rng(0).permutation(data.X)
    fits = [
        bica.BICA(**options, **SHORT).fit(X)
        for options, X in [
            ({}, shuffled),
            ({"lags": 0}, data.X),
            ({"thin": 3}, data.X),
            ({}, data.X),
        ]
    ]
    naive, *widths = (fit.summary().mixing["sd"].mean() for fit in fits[:3])
    assert min(widths) > 2 * naive  # the autocorrelation time is about 8
    assert "serial dependence" in " ".join(fits[1].summary().notes)
    assert "serial" not in " ".join(fits[0].summary().notes)
    for fit in fits[1:]:
        assert_near_truth(fit, data.mixing)


def test_blocks_identify_gaussian_sources(tmp_path):
    data = simulate_blocks("changing-oblique", random_state=0)
    labels = np.array(list("abcdefgh"))[data.blocks]
    order = np.random.default_rng(0).permutation(len(labels))
    X, labels = data.X[order], labels[order]
    fit = bica.BICA(**SHORT).fit(X, blocks=labels)
    assert fit.identified_.all()
    assert_near_truth(fit, data.mixing)
    fit.save(tmp_path / "fit.nc")
    loaded = bica.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(loaded.transform(X[:50], blocks=labels[:50]), fit.transform(X)[:50])
    assert loaded.score(X[:500], blocks=labels[:500]) > loaded.score(X[:500])
    assert "block_tilt" in loaded.model_.named_vars
    with pytest.raises(ValueError, match="no block 'z'"):
        fit.transform(X[:1], blocks=["z"])


@given(st.integers(1, 5), st.integers(0, 1000))
def test_alignment_undoes_any_relabelling(m, seed):
    rng = np.random.default_rng(seed)
    reference = np.eye(m, m + 1) + 0.1 * rng.standard_normal((m, m + 1))
    shapes = {"theta": (m, 4), "knots": (m, 4), "block_knots": (3, m, 4)}
    original = {name: rng.random(shape) for name, shape in shapes.items()} | {"A": reference}
    order, flipped = rng.permutation(m), rng.random((m, 1)) < 0.5
    draws = {}
    for name, values in original.items():
        mirrored = {"A": -values, "theta": values[..., ::-1]}.get(name, -values[..., ::-1])
        draws[name] = np.where(flipped, mirrored, values)[None, None, ..., order, :]
    align(draws, reference, np.ones(m + 1))
    for name, values in original.items():
        np.testing.assert_array_equal(draws[name][0, 0], values)


def test_foetal_heartbeat(real_data):
    X = np.loadtxt(real_data / "foetal_ecg.dat")[:, 1:]
    fit = bica.BICA(**SHORT).fit(X)
    peaks = []
    for source in fit.transform(X).T:
        energy = np.convolve(source**2, np.ones(15), "same")
        energy -= energy.mean()
        correlation = np.correlate(energy, energy, "full")[len(X) - 1 :] / (energy @ energy)
        peaks.append(correlation[109:119].max())  # 22 beats in 2500 rows
    assert max(peaks) > 0.8
    group = fit.verdicts_["group"]
    mother, foetus = group[fit.verdicts_["variance_share"].argmax()], group[np.argmax(peaks)]
    assert mother != foetus
    assert fit.groups_["identified"][[mother, foetus]].all()


@pytest.mark.parametrize("noise", ["channel", "none"])
def test_the_channel_that_a_reference_sets_aside_is_like_its_neighbours(noise):
    X = bica.simulate(["laplace", "uniform"], channels=16, noise=0.3, random_state=0).X
    X -= X.mean(axis=1, keepdims=True)
    fit = bica.BICA(2, noise=noise, draws=100, random_state=0, progressbar=False).fit(X)
    cleaned, lower, upper = fit.remove(X, [0])
    np.testing.assert_allclose(cleaned.sum(axis=1), 0, atol=1e-9)
    # Widths go with a channel's loading, but for the part that its own error adds.
    width = (upper - lower).mean(axis=0) / (np.abs(fit.mixing_[:, 0]) + 0.5)
    assert width[-1] < 4 * np.median(width)
    assert fit.noise_variance_[-1] == pytest.approx(0.3**2, rel=0.4)


def test_sample_keeps_its_safeguards_beside_added_variables():
    X = np.random.default_rng(0).standard_normal((500, 2))
    with bica.build_model(X, 2, noise="shared", random_state=0) as model:
        pm.Deterministic("twice", 2 * model["sigma"])
        with pytest.warns(ConvergenceWarning, match=r"0 \(near-Gaussian\), 1 \(near-Gaussian\)"):
            posterior = bica.sample(draws=100, random_state=0, progressbar=False)["posterior"]
    rows = posterior["A"].to_numpy()[:, :, 0] @ [1, 1j]
    angles = np.angle(rows / rows.mean(), deg=True)  # uniform within 45 degrees either way
    assert angles.std() == pytest.approx(90 / 12**0.5, rel=4 * (0.2 / angles.size) ** 0.5)


@pytest.mark.parametrize(("case", "count", "draws"), [("oblique", 2, 2000), ("tall", 3, 500)])
def test_the_posterior_does_not_depend_on_a_channels_units(case, count, draws):
    X = bica.simulate(case, random_state=0).X
    units = np.r_[4, 1e-6, np.ones(X.shape[1] - 2)]
    fits = [bica.BICA(count, **SHORT | {"draws": draws}).fit(x) for x in (X, X * units)]
    assert_same_means(
        *(
            {name: fit.posterior_[name].to_numpy() / unit for name in ("A", "sigma", "mean")}
            for fit, unit in zip(fits, (1, units), strict=True)
        )
    )
