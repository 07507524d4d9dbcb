"""Comparisons between two sets of chains."""

import arviz as az
import numpy as np
import xarray as xr

QUIET = dict(chains=2, cores=1, random_seed=0, progressbar=False, compute_convergence_checks=False)
NUTS = dict(QUIET, nuts_sampler="pymc")


def assert_same_means(first, second):
    """Compare the means of (chain, draw, ...) arrays, within Monte Carlo error."""
    for name in first:
        pair = [
            xr.Dataset(
                {name: (("chain", "draw", "entry"), x[name].reshape(*x[name].shape[:2], -1))}
            )
            for x in (first, second)
        ]
        errors = [az.mcse(draws)[name] for draws in pair]
        difference = (pair[0].mean(("chain", "draw")) - pair[1].mean(("chain", "draw")))[name]
        assert (abs(difference) < 4.5 * np.hypot(*errors)).all(), name
        assert (np.hypot(*errors) < 0.2 * pair[0][name].std(("chain", "draw"))).all(), name
