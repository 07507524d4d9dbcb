"""Joint draws of the sources, against enumeration and against the truth."""

import enumeration
import numpy as np
import pytest
import xarray as xr
from memory_fits import fitted
from monte_carlo import assert_same_means
from scipy.special import softmax

from bica.posterior.sources import source_draws

DRAWS = 3000


def features(S):
    """Of (..., row, source): moments, and events that involve several sources at once."""
    signs = S > 0
    pairs = [(0, 1), (0, 2), (1, 2)]
    products = [S[..., j] * S[..., k] for j, k in pairs] + [signs.all(axis=-1)]
    return np.concatenate([S, S**2, np.stack(products, axis=-1)], axis=-1)


def exact_draws(draw, X, count, rng):
    result = np.empty((count, len(X), len(draw[0])))
    for rows, log_joint, means, covariance in enumeration.given_labels(draw, X):
        for at, row in enumerate(rows):
            labels = rng.choice(len(log_joint), count, p=softmax(log_joint[:, at]))
            normals = rng.standard_normal((count, result.shape[2]))
            spread = np.matvec(np.linalg.cholesky(covariance[labels]), normals)
            result[:, row] = means[labels, at] + spread
    return result


@pytest.mark.parametrize("noise", [0.05, 0.6])
def test_draws_have_the_joint_law_that_enumeration_gives(noise):
    """The sources have sharp modes, and rows with gaps fit several combinations of them."""
    rng = np.random.default_rng(0)
    A, knots = (
        np.array([[1, 0.9, 0.2], [0.9, 1, -0.5], [0.3, -0.4, 1]]),
        np.tile([-1, 0, 1.2], (3, 1)),
    )
    theta = np.array([[0.5, 0.1, 0.4], [0.3, 0.3, 0.4], [0.45, 0.1, 0.45]])
    mixture = theta, knots, np.full((3, 3), 0.15)
    X = np.array([[0.2, np.nan, np.nan], [0.1, 0.3, np.nan], [0.4, -0.2, 0.6], [np.nan] * 3])
    posterior = enumeration.as_posterior(
        np.tile(A, (DRAWS, 1, 1)), np.zeros(3), [noise] * 3, *mixture
    )
    ours = source_draws(posterior, X, rng)
    exact = exact_draws(next(enumeration.each_draw(posterior)), X, DRAWS, rng)[None]
    assert_same_means(*({"features": features(S)[:, :, [0, 1, 3]]} for S in (ours, exact)))
    assert_same_means(*({"whole row": features(S)[:, :, 2, :-1]} for S in (ours, exact)))


@pytest.mark.parametrize("case", ["exact", "exact, gaps, LU", "noisy", "noisy, gaps, blocks, LU"])
def test_with_memory_each_draw_fits_its_own_parameters(case):
    data, fit = fitted(case)
    S = fit.source_draws(data.X, 30)
    paired = fit.posterior_.sel(draw=S["draw"])
    assert S.dims == ("chain", "draw", "row", "source") and S.sizes["draw"] == 15
    residuals = data.X.to_numpy() - (
        paired["mean"] + xr.dot(S, paired["A"], dim="source")
    ).transpose(..., "row", "channel")
    if "sigma" not in paired:
        assert np.nanmax(np.abs(residuals)) < 1e-6
        return
    standard = (residuals - residuals.mean("row")) / paired["sigma"]
    assert float(standard.std()) == pytest.approx(1, abs=0.05)
