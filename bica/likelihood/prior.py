"""The log prior of a draw, as the sum of each part's kernel and of any terms that a user added."""

import math
from typing import Any, NamedTuple

import numpy as np

from bica.likelihood.bias import Bias, add_bias, bias_log_prior
from bica.likelihood.widening import Widening, pull_slopes_inwards, widen
from bica.matrices import Floats, Integers, kernel
from bica.model.blocks import BlockPrior, block_log_prior
from bica.model.frame import normal_term
from bica.model.memory import MemoryPrior, memory_log_prior
from bica.model.noise import NoisePrior, noise_log_prior
from bica.model.sources import smoothing_log_prior


class State(NamedTuple):
    """What a likelihood gives to the sampler."""

    log_density: float
    gradient: Floats
    draw: Floats


class Places(NamedTuple):
    """A draw is the model's free variables end to end, from A on. This is where each starts. One
    that the model lacks takes no room. Those from `blocks` on are the hyperparameters."""

    mean: int  # and then any effects of covariates
    sigma: int
    theta: int
    smoothing: int
    memory: int
    blocks: int
    own: int  # those of the prior on A
    bias: int
    added: int
    end: int


class Priors(NamedTuple):
    """The constants of every part's kernel."""

    at: Places
    logged: Integers  # 1 for each built-in hyperparameter that is sampled as its logarithm
    unit: Floats  # of each channel, in the prior on A
    mixing: Floats
    bounds: Floats  # (2, entry of A), if the model has any
    scale: Floats  # of each channel
    # Each is for the mean and then the effects: the pilot's, and their priors' means and sds.
    levels: Floats
    noise: NoisePrior
    smoothing_shape: float
    memory: MemoryPrior
    blocks: BlockPrior
    used: Integers  # the entries of a draw that the added terms depend on
    added: Floats
    to_white: Floats  # (channel, coordinate), if A is derived from added variables
    widening: Widening
    bias: Bias


class PriorFunctions(NamedTuple):
    """Passed as pointers, so that one compiled sampler serves every prior."""

    mixing: Any  # a `MixingPrior.kernel`
    added: Any  # an `AddedTerms.function`
    derivation: Any


class Evaluator(NamedTuple):
    """A pointer to a likelihood's `evaluate`, and the last of its arguments."""

    evaluate: Any
    functions: PriorFunctions


@kernel
def log_prior(
    parts: Any, hyper: Floats, priors: Priors, functions: PriorFunctions
) -> tuple[float, Floats, Floats]:
    """The log prior up to a constant, but for the weights' own. Also its slopes, and the draw.

    `parts` holds the variables before the hyperparameters, each flattened. `hyper` is those
    unconstrained, and so are their slopes.
    """
    at, n = priors.at, len(priors.unit)
    draw, slopes, filled = np.empty(at.end), np.zeros(at.blocks + len(hyper)), 0
    for part in parts:
        for i in range(len(part)):
            draw[filled + i] = part[i]
        filled += len(part)
    for i, logged in enumerate(priors.logged):
        draw[filled + i] = math.exp(hyper[i]) if logged else hyper[i]

    m, widened = at.mean // n, len(priors.widening.centre) > 0
    value = widen(priors.widening, draw) if widened else 0.0
    B, d_B = np.empty((m, n)), slopes[: at.mean].reshape(m, n)
    for j in range(m):
        for i in range(n):
            B[j, i] = draw[j * n + i] / priors.unit[i]
    value += functions.mixing(B, draw[at.own : at.bias], priors.mixing, d_B, slopes[at.own :])
    for j in range(m):
        for i in range(n):
            d_B[j, i] /= priors.unit[i]
    value += normal_term(
        draw[at.mean : at.sigma], priors.levels[1], priors.levels[2], slopes[at.mean :]
    )
    value += noise_log_prior(priors.noise, draw[at.sigma : at.theta], slopes[at.sigma :])
    smoothing, K = draw[at.smoothing : at.memory], (at.smoothing - at.theta) // m
    value += smoothing_log_prior(priors.smoothing_shape, smoothing, slopes[at.smoothing :])
    value += memory_log_prior(priors.memory, draw[at.memory : at.blocks], slopes[at.memory :])
    value += block_log_prior(priors.blocks, m, K, draw[at.blocks : at.own], slopes[at.blocks :])

    standard, d_A = hyper[at.bias - at.blocks : at.added - at.blocks], np.zeros(at.mean)
    if len(standard):
        add_bias(priors.bias, standard, draw[at.bias :], draw)
    for i in range(priors.bounds.shape[1]):  # a chain keeps within them but for rounding
        draw[i] = min(max(draw[i], priors.bounds[0, i]), priors.bounds[1, i])
    count = len(priors.used)
    if count:
        given = np.empty(count)
        for i, place in enumerate(priors.used):
            given[i] = draw[place] if place < at.added else hyper[place - at.blocks]
        found = functions.added((given, priors.added))[0]
        value += found[0]
        for i, place in enumerate(priors.used):
            slopes[place] += found[1 + i]
            if place < at.mean:
                d_A[place] = found[1 + i]
        for i in range(at.end - at.added):
            draw[at.added + i] = found[1 + count + i]
    if len(standard):
        value += bias_log_prior(priors.bias, standard, d_A, slopes[at.bias :])
    for i, logged in enumerate(priors.logged):
        if logged:
            value += hyper[i]
            slopes[filled + i] = slopes[filled + i] * draw[filled + i] + 1
    if widened:
        pull_slopes_inwards(priors.widening, draw, slopes)
    return value, slopes, draw
