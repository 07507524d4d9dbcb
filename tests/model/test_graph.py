"""PyMC's own tools on the model with memory, or without noise."""

import numpy as np
import pymc as pm
import pytest
from memory_cases import model_of, record

import bica

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PREDICTED = {
    "square": dict(),
    "no lags, tall, gaps": dict(lags=0, channels=3, gaps=True),
    "tall, LU, blocks": dict(channels=4, prior="lu", blocks=3),
    "noise, tall, gaps": dict(noise="channel", channels=4, gaps=True),
}


def tables(predictive, X):
    """(draw, row, channel), from a group that holds only the observed cells if there are gaps."""
    drawn = predictive["X"].to_numpy()
    result = np.full((drawn.shape[0] * drawn.shape[1], *X.shape), np.nan)
    result[:, ~np.isnan(X)] = drawn.reshape(len(result), -1)
    return result


def moments(X, lags):
    """Means, and mean products of the channels in one row and, with lags, in neighbouring rows."""
    mean = np.nanmean(X, axis=0)
    centred = np.nan_to_num(X - mean)
    products = [centred[lag:].T @ centred[: len(X) - lag] / len(X) for lag in range(1 + bool(lags))]
    return np.concatenate([mean, *map(np.ravel, products)])


@pytest.mark.parametrize("name", PREDICTED)
def test_posterior_predictive_tables_resemble_the_data(name):
    options = PREDICTED[name]
    X, lags = record(600, options.get("channels", 2), "gaps" in options), options.get("lags", 2)
    with model_of(600, **options | {"knots": 8}):
        idata = bica.sample(draws=50, chains=2, n_jobs=1, random_state=0, progressbar=False)
        predicted = pm.sample_posterior_predictive(
            idata, random_seed=0, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
        )
    found = np.array([moments(x, lags) for x in tables(predicted["posterior_predictive"], X)])
    errors = found.std(axis=0)
    assert (abs(found.mean(axis=0) - moments(X, lags)) < 4 * errors).all()
    # 600 rows measure the slower source's variance to 12%, so a new table's varies by 17%.
    # Tables from the prior would pass the check above by their width, but not this one.
    assert errors.max() < 2 * 0.17 * np.nanvar(X, axis=0).max()


@pytest.mark.parametrize("name", PREDICTED)
def test_prior_predictive_tables_are_finite(name):
    options = PREDICTED[name]
    X = record(90, options.get("channels", 2), "gaps" in options)
    with model_of(**options):
        idata = pm.sample_prior_predictive(
            40, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"}
        )
    drawn = tables(idata["prior_predictive"], X)[:, ~np.isnan(X)]
    assert np.isfinite(drawn).all()
    assert len(np.unique(drawn[:, -1])) == len(drawn)
