"""Filters and Gaussian prediction, against scipy's filter and dense conditioning."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, signal, stats

from bica import autoregression as ar
from bica.gaps.across_rows import MissingCells, Predictor, filtered_log_densities

LENGTHS, SEEDS = st.lists(st.integers(1, 14), min_size=1, max_size=4), st.integers(0, 1000)


def runs_of(lengths):
    return np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)])


@given(st.lists(st.tuples(st.integers(1, 2), st.booleans()), min_size=1))
def test_stretches_end_at_each_skipped_row_and_change_of_label(steps):
    rows, labels = np.cumsum([step for step, _ in steps]), np.array([label for _, label in steps])
    runs = ar.stretches(rows, labels)
    assert_array_equal(ar.rows_in(runs), np.arange(len(rows)))
    for at in range(1, len(rows)):
        assert (at in runs[:, 0]) == (rows[at] > rows[at - 1] + 1 or labels[at] != labels[at - 1])


@given(LENGTHS, st.integers(0, 9), SEEDS)
def test_innovations_are_scipys_filter_within_each_stretch(lengths, lags, seed):
    rng, runs = np.random.default_rng(seed), runs_of(lengths)
    series, filters = rng.standard_normal((2, sum(lengths))), rng.standard_normal((2, lags))
    expected = [
        np.concatenate([signal.lfilter(np.r_[1, -taps], 1, own[a:b])[lags:] for a, b in runs])
        for own, taps in zip(series, filters, strict=True)
    ]
    assert_allclose(ar.innovations(series, filters, ar.spans_of(runs, lags)), expected, atol=1e-12)


@given(LENGTHS, st.integers(0, 9), SEEDS)
def test_pull_back_is_the_adjoint_in_the_series_and_in_the_filters(lengths, lags, seed):
    rng, spans = np.random.default_rng(seed), ar.spans_of(runs_of(lengths), lags)
    series, other_series = rng.standard_normal((2, 2, sum(lengths)))
    filters, other_filters = rng.standard_normal((2, 2, lags))
    z = ar.innovations(series, filters, spans)
    slopes = rng.standard_normal(z.shape)
    d_series, d_filters = ar.pull_back(slopes, series, filters, spans)
    by_series = ar.innovations(other_series, filters, spans)
    by_filters = ar.innovations(series, filters + other_filters, spans) - z
    assert_allclose(np.vdot(d_series, other_series), np.vdot(slopes, by_series), atol=1e-10)
    assert_allclose(np.vdot(d_filters, other_filters), np.vdot(slopes, by_filters), atol=1e-10)


@given(st.integers(1, 8), SEEDS)
def test_yule_walker_solves_the_guarded_equations(lags, seed):
    series = np.random.default_rng(seed).standard_normal((1, 200)).cumsum(axis=1)
    [moments] = ar.own_autocovariances(series, runs_of([120, 80]), lags)
    [taps], [variance] = ar.yule_walker(moments[None])
    guarded = linalg.toeplitz(moments) + ar.GUARD * moments[0] * np.eye(lags + 1)
    assert_allclose(guarded @ np.r_[1, -taps], variance * np.eye(lags + 1)[0], atol=1e-9)


def test_no_product_spans_two_stretches():
    rng, runs = np.random.default_rng(0), runs_of([30, 3, 20])
    series = rng.standard_normal((2, 53))
    flipped = series * np.repeat([1, -1, 1], [30, 3, 20])
    assert_allclose(ar.lagged_covariances(flipped, runs, 5), ar.lagged_covariances(series, runs, 5))


@given(st.integers(1, 3), SEEDS)
def test_a_predictor_recovers_a_vector_autoregression_from_its_covariances(n, seed):
    rng = np.random.default_rng(seed)
    step, root = rng.standard_normal((n, n)), np.eye(n) + 0.2 * rng.random((n, n))
    step *= 0.9 / np.linalg.norm(step, 2)  # x_t = x_(t-1) step + z root
    covariance = linalg.solve_discrete_lyapunov(step.T, root.T @ root)
    lagged = [np.linalg.matrix_power(step.T, k) @ covariance for k in range(3)]
    taps, opening, _ = Predictor.from_covariances(np.array(lagged))
    assert_allclose(-taps[1:] @ np.linalg.inv(taps[0]), [step, 0 * step], atol=1e-6)
    assert_allclose(np.linalg.inv(taps[0] @ taps[0].T), root.T @ root, atol=1e-6)
    assert_allclose(np.linalg.inv(opening @ opening.T), covariance, atol=1e-6)


def gappy_record(lengths, lags, n, seed):
    """A predictor, a table with gaps, its stretches, and the covariance of all of its cells."""
    rng, runs, rows = np.random.default_rng(seed), runs_of(lengths), sum(lengths)
    taps, opening = 0.15 * rng.standard_normal((lags + 1, n, n)), 0.2 * rng.random((n, n))
    predictor = Predictor(taps + np.eye(lags + 1, 1)[:, :, None] * np.eye(n), opening + np.eye(n))
    table = np.where(rng.random((rows, n)) < rng.random(), np.nan, rng.standard_normal((rows, n)))
    table[rng.integers(rows), 0] = np.nan
    whitener = np.zeros((rows, n, rows, n))
    for start, stop in runs:
        for row in range(start, stop):
            weights = predictor.taps if row >= start + lags else [predictor.opening]
            for lag, weight in enumerate(weights):
                whitener[row - lag, :, row] = weight
    root = np.linalg.inv(whitener.reshape(table.size, -1))
    return predictor, table, runs, root.T @ root


@given(LENGTHS, st.integers(0, 4), st.integers(1, 3), SEEDS)
def test_missing_cells_have_the_dense_conditional_law(lengths, lags, n, seed):
    predictor, table, runs, covariance = gappy_record(lengths, lags, n, seed)
    gap = np.isnan(table).ravel()
    slopes = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap][:, gap])
    law = MissingCells(predictor, table, runs)
    assert_allclose(law.mean, table.ravel()[~gap] @ slopes, atol=1e-8)
    shifts = law.shifts(np.eye(gap.sum()))
    left = covariance[gap][:, gap] - covariance[gap][:, ~gap] @ slopes
    assert_allclose(shifts @ shifts.T, left, atol=1e-8)
    assert_allclose(law.normals(shifts.sum(axis=1)), 1)


@given(LENGTHS, st.integers(0, 4), st.integers(1, 3), SEEDS)
def test_filtered_densities_multiply_to_the_joint_density_so_far(lengths, lags, n, seed):
    predictor, table, _, covariance = gappy_record(lengths, lags, n, seed)
    rows, places = np.arange(len(table)), np.concatenate([*map(np.arange, lengths)])
    [found] = filtered_log_densities([predictor], table, rows, places)
    for row in rows:
        seen = np.flatnonzero(~np.isnan(table[: row + 1]))
        law = stats.multivariate_normal(cov=covariance[np.ix_(seen, seen)]) if len(seen) else None
        expected = law.logpdf(table.ravel()[seen]) if law else 0
        assert_allclose(found[: row + 1].sum(), expected, atol=1e-7)


@given(st.integers(0, 3), SEEDS)
def test_independent_filters_give_the_residuals_of_their_taps(lags, seed):
    rng = np.random.default_rng(seed)
    unmixing, table = rng.standard_normal((3, 3)), rng.standard_normal((40, 3))
    predictor = Predictor.from_filters(unmixing, rng.standard_normal((3, lags)), unmixing)
    rows = lags + np.flatnonzero(rng.random(40 - lags) < 0.6)
    expected = predictor._replace(filters=None).residuals(table, rows)
    np.testing.assert_allclose(predictor.residuals(table, rows), expected, atol=1e-12)
