"""A short run of benchmarks/calibration.py: both likelihoods, honest and with planted bugs."""

import numpy as np
import pytest
from calibration import LARGEST_Z, LEAST_P, SETTINGS, study

# Between them these have each likelihood with gaps, blocks, restrictions and covariates.
# The benchmark runs the other settings too, and plants bugs in more of them.
SHORT_LIST = [
    "noisy: square",
    "noisy: restrictions, covariates, gaps",
    "noisy: large, blocks, gaps",
    "exact: restrictions, covariates, gaps",
    "exact: large, noise, blocks, gaps",
]
PLANTED = ["noisy: square", "exact: restrictions, covariates, gaps"]


@pytest.mark.parametrize("name", SHORT_LIST)
def test_the_sampler_passes_where_each_planted_bug_is_caught(name):
    results = study(name, replications=40, sweeps=4, seed=0, planted=name in PLANTED)
    z, p = results.pop("honest")
    assert z <= LARGEST_Z
    assert p >= LEAST_P
    for bug, (z, p) in results.items():
        # Any bug may show in either test, but this one proves that both have power.
        either = all if bug == "wrong_dirichlet" else any
        assert either([z > LARGEST_Z, p < LEAST_P]), (bug, z, p)


@pytest.mark.parametrize("name", [name for name in SETTINGS if "large" in name])
def test_large_settings_take_the_large_problems_paths(name):
    setting = SETTINGS[name][0]
    chain = setting.world().chain(None, np.random.default_rng(0), 20)
    assert chain.large
    assert (1, 2) in [block.shape for block in chain.blocks]  # the one pair of sources
    assert (chain.tuning.latent_speed == 0) == (setting.still or setting.noise == "none")
    if setting.blocks and not setting.lags:
        assert len(chain.rows.tiles) > len(chain.rows.cross)  # a block spans two tiles
