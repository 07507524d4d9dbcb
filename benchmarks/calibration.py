"""Is the sampler exact? A joint-distribution test and a rank test, for both likelihoods.

    python benchmarks/calibration.py [replications of the rank test] [sweeps between its draws]

Both draw parameters and data from the PyMC model itself, with its constants fixed beforehand.
Each planted bug runs beside the honest sampler, on the same data and with the same tuning.
"""

import sys
from copy import copy

import numpy as np
from calibration_worlds import Setting
from scipy import stats

# An exact sampler fails each test about once in 5,000 runs, given up to 17 quantities.
LARGEST_Z, LEAST_P = 4.5, 1e-5
JOINT_PER_RANK = 10  # replications
_RANKS, _TUNE, _JOINT_SWEEPS = 8, 40, 8


def honest(chain):
    pass


def wrong_dirichlet(chain):
    densities = chain.target.densities
    wrong = densities._replace(concentration=2 * densities.concentration)
    chain.target = chain.target._replace(densities=wrong)


def _change_priors(chain, **changes):
    chain.target = chain.target._replace(priors=chain.target.priors._replace(**changes))


def wrong_prior_scale(chain):
    """Halves the scale of A, in the Normal and the LU prior alike."""
    _change_priors(chain, unit=chain.target.priors.unit / 2)


def wrong_tilt_prior(chain):
    blocks = chain.target.priors.blocks
    _change_priors(chain, blocks=blocks._replace(tilt_sd=0.8 * blocks.tilt_sd))


def extra_noise(chain):
    """Adds a variance that the model of independent rows does not have."""
    chain.target = chain.target._replace(noise_floor=chain.target.noise_floor + 0.25)


def wrong_block_shares(chain):
    """Standardises the sources as if the first block held most of the rows."""
    wrong = chain.target.densities._replace(shares=np.array([0.9, 0.05, 0.05]))
    chain.target = chain.target._replace(densities=wrong)


def halved_noise(chain):
    """Without gaps, the kernel with memory uses `to_white` only to carry the noise."""
    chain.target = chain.target._replace(to_white=chain.target.to_white / 2)


def wrong_filter_prior(chain):
    memory = chain.target.priors.memory
    _change_priors(chain, memory=memory._replace(filter_sd=memory.filter_sd / 2))


def wrong_leftover(chain):
    """Halves the sd of what the sources leave of a row, which only the missing cells feel."""
    chain.target = chain.target._replace(leftover_precision=4 * chain.target.leftover_precision)


def wrong_block_ends(chain):
    """Gives the first block's rows to the second."""
    ends = chain.series.block_ends.copy()
    ends[1] = 0
    chain.series = chain.series._replace(block_ends=ends)


def wrong_momentum(chain):
    """Draws the momenta a quarter wider than the mass matrix says."""
    chain.mass = chain.mass._replace(root=1.25 * chain.mass.root)


def wrong_effect_prior(chain):
    """Halves the prior sd of the covariates' effects."""
    levels = chain.target.priors.levels.copy()
    levels[2, len(chain.target.priors.unit) :] /= 2
    _change_priors(chain, levels=levels)


# Each setting, and the bugs that are planted in it.
SETTINGS = {
    "noisy: square": (Setting(), [wrong_dirichlet, wrong_prior_scale, extra_noise]),
    "noisy: LU": (Setting(prior="lu"), [wrong_prior_scale]),
    "noisy: tall, gaps": (Setting(noise="channel", channels=4, missing=0.25), []),
    "noisy: blocks": (Setting(blocks=True), [wrong_tilt_prior, wrong_block_shares]),
    "noisy: large, u still": (Setting(channels=3, large=True, still=True), [wrong_momentum]),
    "noisy: large, blocks, gaps": (Setting(channels=3, missing=0.2, blocks=True, large=True), []),
    "noisy: restrictions, covariates, gaps": (
        Setting(noise="channel", channels=4, missing=0.2, covariates=2, restricted=True),
        [wrong_effect_prior, wrong_prior_scale],
    ),
    "exact: square": (Setting(2, "none"), [wrong_dirichlet, wrong_prior_scale, wrong_filter_prior]),
    "exact: no lags, tall, LU": (Setting(0, "none", "lu", channels=4), [wrong_prior_scale]),
    "exact: tall, gaps": (Setting(2, "none", channels=3, missing=0.2), [wrong_leftover]),
    "exact: blocks": (Setting(1, "none", blocks=True), [wrong_tilt_prior, wrong_block_ends]),
    "exact: noise": (Setting(1), [halved_noise]),
    "exact: noise, tall, LU, gaps": (Setting(2, "channel", "lu", channels=4, missing=0.2), []),
    "exact: restrictions, covariates, gaps": (
        Setting(1, "none", channels=3, missing=0.2, covariates=2, restricted=True),
        [wrong_effect_prior, wrong_prior_scale],
    ),
    "exact: large, tall": (Setting(4, "none", channels=3, large=True), [wrong_momentum]),
    "exact: large, noise, blocks, gaps": (
        Setting(1, channels=3, missing=0.2, blocks=True, large=True),
        [],
    ),
}


def walk(world, tuned, sampler, draw, seed, steps, sweeps):
    """The quantities after each of `steps` runs of `sweeps` sweeps from the drawn parameters.
    `seed` draws the chain's other variables there."""
    if not steps:
        return []
    chain = copy(tuned)
    sampler(chain)
    world.place(chain, draw, np.random.default_rng(seed))
    found = []
    for _ in range(steps):
        drawn = world.problem.parameters(chain.sweep(sweeps).draws[-1])
        found.append(world.quantities(drawn | {"X": world.completed(chain, draw)}))
    return found


def joint_test(world, samplers, replications, rng):
    """For each sampler, z-scores of the change in each quantity's place and spread when
    (parameters, data), drawn from their joint law, go through a few sweeps.

    An exact sampler keeps that law, whether it mixes well or not. The mass matrix and the tuning
    come from one warm-up on a fixed table.
    """
    reference = world.chain(None, rng, 150)
    tuning = reference.tuning._replace(step_sizes=reference.tuning.step_sizes * [0.7, 1])
    before, after = [], {sampler: [] for sampler in samplers}
    for draw in world.draws(replications, rng):
        chain, seed = world.chain(draw, rng, 0), rng.integers(2**63)
        chain.mass, chain.tuning = reference.mass, tuning
        before.append(world.quantities(draw))
        for sampler in samplers:
            after[sampler] += walk(world, chain, sampler, draw, seed, 1, _JOINT_SWEEPS)
    scores = {}
    for sampler in samplers:
        places = stats.rankdata(before + after[sampler], axis=0) / (2 * replications) - 0.5
        changes = np.subtract(*np.split(np.hstack([places, places**2]), 2))
        scores[sampler] = changes.mean(axis=0) / stats.sem(changes)
    return scores


def rank_test(world, samplers, replications, sweeps, rng):
    """For each sampler, p-values of the uniformity of the truth's rank in each quantity.

    Each data set has its own warm-up, which never sees the truth. The truth then takes a random
    place in a chain, which is run from there in both directions. For a reversible sampler its
    rank is then uniform, however correlated the draws are (Besag and Clifford's serial test).
    Trajectories are reversible. The noisy model's moves of the latents between them make that
    approximate, by one more such move at the truth.
    """
    ranks = {sampler: [] for sampler in samplers}
    for draw in world.draws(replications, rng):
        chain, truth = world.chain(draw, rng, _TUNE), world.quantities(draw)
        earlier, seed = rng.integers(_RANKS), rng.integers(2**63)
        for sampler in samplers:
            others = [
                found
                for steps in (earlier, _RANKS - 1 - earlier)
                for found in walk(world, chain, sampler, draw, seed, steps, sweeps)
            ]
            # A chain that has not moved ties with the truth, but for rounding.
            tied = np.isclose(others, truth, rtol=1e-5, atol=0)
            below = (np.less(others, truth) & ~tied).sum(axis=0)
            ranks[sampler].append(below + rng.integers(tied.sum(axis=0) + 1))
    # Linear and quadratic contrasts: a bias tilts the histogram, and a wrong width bends it.
    contrasts = np.linalg.qr(np.vander(np.arange(_RANKS), 3, increasing=True)).Q[:, 1:]
    sums = {sampler: contrasts[np.array(found)].sum(axis=0) for sampler, found in ranks.items()}
    return {
        sampler: stats.chi2.sf((total**2).sum(axis=1) * _RANKS / replications, 2)
        for sampler, total in sums.items()
    }


def study(name, replications, sweeps, seed, planted=True):
    """The largest |z| and the least p of the honest sampler, and of each of the setting's bugs."""
    setting, bugs = SETTINGS[name]
    world, samplers = setting.world(), [honest, *bugs * planted]
    rng = np.random.default_rng([seed, *name.encode()])
    z = joint_test(world, samplers, JOINT_PER_RANK * replications, rng)
    p = rank_test(world, samplers, replications, sweeps, rng)
    return {x.__name__: (np.abs(z[x]).max(), p[x].min()) for x in samplers}


def main(replications=200, sweeps=4):
    print(f"A test fails if |z| > {LARGEST_Z} or p < {LEAST_P}.")
    print(f"{'setting':40}{'sampler':20}{'largest |z|':>12}{'least p':>10}  fails")
    for name in SETTINGS:
        for sampler, (z, p) in study(name, replications, sweeps, 2027).items():
            fails = ["joint"] * (not z <= LARGEST_Z) + ["rank"] * (not p >= LEAST_P)
            print(f"{name:40}{sampler:20}{z:12.1f}{p:10.1g}  {', '.join(fails)}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
