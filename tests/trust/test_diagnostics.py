import arviz as az
import numpy as np
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from bica.trust.diagnostics import rhat_and_ess


@given(st.integers(1, 4), st.integers(8, 300), st.floats(-0.9, 0.99), st.integers(0, 99))
def test_rhat_and_ess_are_arvizs(chains, count, memory, seed):
    rng = np.random.default_rng(seed)
    draws = lfilter([1], [1, -memory], rng.standard_t(3, (chains, count, 2, 3)), axis=1)
    draws[:, 1::3, 0] = draws[:, : count - 1 : 3, 0]  # as after a rejection
    rhat, ess = rhat_and_ess(draws)
    labelled = xr.DataArray(draws, dims=("chain", "draw", "source", "channel"))
    np.testing.assert_allclose(ess, az.ess(labelled, method="bulk"))
    if chains == 1:
        halves = [labelled[:, : count // 2], labelled[:, -(count // 2) :]]
        labelled = xr.concat(halves, "chain")
    np.testing.assert_allclose(rhat, az.rhat(labelled))
