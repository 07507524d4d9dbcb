import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bica import MixtureDensity, amari_error
from bica.studies import metrics
from bica.studies.laws import LAWS


def test_amari_error_by_hand():
    # The gain's rows are (0.8, 0.6) and (0, 1): rows add 3/4 + 0, and columns 0 + 3/5.
    estimate = np.linalg.inv([[4, 3], [0, 7]])
    assert amari_error(estimate, np.eye(2)) == pytest.approx((0.75 + 0.6) / 4)
    assert amari_error([[1, 1], [1, -1]], np.eye(2)) == pytest.approx(1)


def test_the_thesis_scaling_gives_unmixing_vectors_unit_length():
    # Those vectors are (0.8, 0.6) and (0, 1), so the gain's rows are (0.8, 1.2) and (0, 2).
    error = amari_error(np.linalg.inv([[4, 3], [0, 7]]), np.diag([1, 2]), scaling="thesis")
    assert error == pytest.approx((0.8 / 1.2 + 1.2 / 2) / 4)


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(0, 3))
def test_amari_error_ignores_order_sign_and_scale(seed, sources, extra):
    rng = np.random.default_rng(seed)
    estimate, truth = rng.standard_normal((2, sources + extra, sources))
    signs, scales = rng.choice([-1, 1], sources), 10 ** rng.uniform(-9, 9, sources)
    order, error = rng.permutation(sources), amari_error(estimate, truth)
    assert 0 <= error <= sources - 1
    assert amari_error(estimate[:, order] * signs * scales, truth) == pytest.approx(error)
    assert amari_error(estimate, truth[:, order] * signs) == pytest.approx(error)
    assert amari_error(truth[:, order] * signs * 7, truth) == pytest.approx(0, abs=1e-9)


def test_a_square_amari_error_ignores_the_channels_units():
    estimate, truth = np.random.default_rng(0).standard_normal((2, 3, 3))
    units = np.array([[1e-13], [1e-5], [1e6]])
    assert amari_error(units * estimate, units * truth) == pytest.approx(
        amari_error(estimate, truth)
    )


@pytest.mark.parametrize(
    ("estimate", "message"),
    [(np.eye(3), "shape"), (np.ones((2, 2)), "dependent"), (np.full((2, 2), np.nan), "NaN")],
)
def test_amari_error_names_a_bad_matrix(estimate, message):
    with pytest.raises(ValueError, match=message):
        amari_error(estimate, np.eye(2))


def test_signal_to_interference_follows_the_true_order():
    estimate = np.linalg.inv([[0.1, -1], [5, 0.05]])
    np.testing.assert_allclose(metrics.signal_to_interference(estimate, np.eye(2)), [40, 20])


def test_efficiency_and_rank():
    errors = pd.DataFrame({"a": [1, 1, 4], "b": [np.e, 1, np.nan]})
    np.testing.assert_allclose(metrics.log_efficiency(errors, "a")["b"], [1, 0, np.nan])
    np.testing.assert_allclose(metrics.mean_rank(errors)["mean rank"], [3.5 / 3, 5.5 / 3])


def test_kendall_tau():
    tau = metrics.kendall_tau([[1, 1, 3], [2, 3, 2], [3, 2, 1]])
    np.testing.assert_allclose(tau, [[1, 1 / 3, -1], [1 / 3, 1, -1 / 3], [-1, -1 / 3, 1]])


def test_density_errors_between_two_gaussians(monkeypatch):
    monkeypatch.setattr(MixtureDensity, "score_samples", lambda _, x: stats.norm.logpdf(x, 1))
    divergence, squared = metrics.density_errors(LAWS["gaussian"], MixtureDensity())
    assert divergence == pytest.approx(0.5)
    assert squared == pytest.approx((1 - np.exp(-0.25)) / np.sqrt(np.pi))
