from dataclasses import replace
from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest
import xarray as xr

from bica.model.spec import Findings
from bica.trust.convergence import assess

SPEC = SimpleNamespace(findings=Findings(), large=False)


def posterior(change=np.asarray):
    rng = np.random.default_rng(0)
    A, sigma = rng.normal(size=(2, 40, 8, 8)), rng.random((2, 40))
    dims = ("chain", "draw", "source", "channel")
    return xr.Dataset({"A": (dims, change(A)), "sigma": (dims[:2], change(sigma))})


@pytest.mark.parametrize("change", [np.asarray, np.asfortranarray, lambda x: x * 2.0**-70])
def test_diagnostics_are_arvizs_in_any_units_or_memory_order(change):
    found = assess(posterior(change), np.zeros((2, 40)), SPEC)
    xr.testing.assert_allclose(found.rhat, az.rhat(posterior()), rtol=1e-10)
    xr.testing.assert_allclose(found.ess, az.ess(posterior()), rtol=1e-10)


def test_a_quantity_that_never_moves_has_not_converged():
    draws = posterior()
    draws["sigma"][:] = 0.5
    found = assess(draws, np.zeros((2, 40)), SPEC)
    assert (found.worst_rhat, found.least_ess, found.converged) == (np.inf, 1, False)


def test_a_near_miss_does_not_read_as_the_goal():
    found = assess(posterior(), np.zeros((2, 40)), SPEC)
    missed = replace(found, rhat=0 * found.rhat + 1.0102, ess=0 * found.ess + 399.8)
    assert "R-hat 1.011 (goal 1.01), least ESS 399 (goal 400)" in missed.figures(0)
