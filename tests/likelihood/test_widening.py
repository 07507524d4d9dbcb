"""The correction for misfit widens the likelihood, and leaves the prior as it is."""

import numba
import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bica
from bica.likelihood.widening import Widening, pull_slopes_inwards, widen

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = dict(lags=0, draws=300, chains=2, random_state=0, progressbar=False)


def serial(mixing):
    return bica.simulate("serial-laplace", rows=1500, random_state=0).sources[:, :2] @ mixing


def _log_density(widening, inner):
    """Of the inner point, where theta is standard normal. Also its slopes, and theta."""
    theta = inner.copy()
    value = widen(widening, theta) - 0.5 * (theta**2).sum()
    slopes = -theta
    pull_slopes_inwards(widening, theta, slopes)
    return value, slopes, theta


log_density = numba.njit(_log_density)


@given(st.integers(0, 100))
def test_the_jacobian_and_slopes_are_those_of_the_map(seed):
    rng = np.random.default_rng(seed)
    basis = np.eye(3) + 0.2 * rng.normal(size=(3, 3))
    widening = Widening(
        basis, np.linalg.inv(basis), *rng.random((2, 2, 3)), *rng.random((2, 2)) + 0.2
    )
    excesses = []
    for inner in rng.random((2, 8)) + 0.5:
        value, slopes, theta = log_density(widening, inner)
        moved = [log_density(widening, inner + step) for step in 1e-7 * np.eye(8)]
        np.testing.assert_allclose([(x[0] - value) / 1e-7 for x in moved], slopes, 1e-4, 1e-4)
        jacobian = np.linalg.slogdet([(x[2] - theta) / 1e-7 for x in moved]).logabsdet
        excesses.append(value + 0.5 * theta @ theta - jacobian)
    assert excesses[0] == pytest.approx(excesses[1], abs=1e-4)


def test_the_plain_posterior_is_narrower_by_the_stated_factor():
    X = serial([[1, 0.5], [-0.3, 1]])
    corrected, plain = (bica.BICA(correction=x, **SHORT).fit(X) for x in (True, False))
    inverse, factors = (
        np.linalg.inv(plain.spec_.pilot.mixing),
        plain.spec_.findings.inflation.mixing,
    )
    wide, narrow = (
        (x.posterior_["A"].to_numpy() @ inverse).std(axis=(0, 1)) for x in (corrected, plain)
    )
    error = sum(1 / (2 * float(x.convergence_.ess["A"].min())) for x in (corrected, plain)) ** 0.5
    np.testing.assert_allclose(np.log(wide / narrow), 0.5 * np.log(factors), atol=4 * error)
    assert "was corrected" in " ".join(corrected.summary().notes)
    assert "plain posterior" in " ".join(plain.summary().notes)
    assert (corrected.posterior_["sigma"] < X.std(axis=0)).all()


def test_a_tight_prior_stays_tight():
    def prior(name, shape):
        return pm.Normal(name, np.eye(2), [[1, 0.001], [1, 1]], shape=shape)

    fit = bica.BICA(prior=prior, **SHORT).fit(serial([[1, 0], [0.5, 1]]))
    error = (2 * float(fit.convergence_.ess["A"][0, 1])) ** -0.5
    assert fit.posterior_.attrs["corrected"]
    assert float(fit.posterior_["A"][..., 0, 1].std()) == pytest.approx(0.001, rel=4 * error)


def test_no_draw_leaves_a_bounded_prior():
    def prior(name, shape):
        return pm.HalfNormal(name, 1, shape=shape)

    fit = bica.BICA(prior=prior, **SHORT).fit(serial([[1, 0.15], [0.15, 1]]))
    assert fit.posterior_.attrs["corrected"]
    assert fit.posterior_["A"].min() > 0
