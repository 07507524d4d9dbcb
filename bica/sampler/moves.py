"""A sweep: Metropolis on each row's u, then Hamiltonian Monte Carlo on everything."""

import math
from typing import Any, NamedTuple

import numpy as np

from bica.sampler.dynamics import Mass, draw_momentum, drift, kinetic_energy
from bica.sampler.latents import copy_latents, propose_latents, settle_latents, tally, turn_latents
from bica.sampler.likelihood import Rows
from bica.sampler.matrices import Floats, Singles, entry_point
from bica.sampler.target import LogPrior, State, Target, evaluate

STATISTICS: dict[str, Any] = {
    "lp": np.float64,
    "energy": np.float64,
    "acceptance_rate": np.float64,
    "diverging": np.bool_,
    "step_size": np.float64,
    "n_steps": np.int64,
    "latent_acceptance_rate": np.float64,
}
_DIVERGENCE = 1000.0  # an energy error, as in Stan and PyMC
_ACCEPTANCE = 0.8
# Curvature in sigma grows with sigma, and a longer step would diverge in its upper tail.
_LONGEST_STEP = 0.45
_LATENT_ACCEPTANCE = 0.4
_WALK_EVERY = 4


class Pace(NamedTuple):
    steps: Floats  # the leapfrog step and the step in u; adapted in place
    duration: float  # of a trajectory, on average
    most_leaps: int
    turn: float  # the angle through which u rotates in unit time; 0 holds u still
    gain: float  # of the adaptation; 0 once warm-up is over


@entry_point
def run_sweeps(
    position: Floats,
    target: Target,
    rows: Rows,
    log_prior: LogPrior,
    mass: Mass,
    pace: Pace,
    rng: np.random.Generator,
    positions: Floats,
    draws: Floats,
    statistics: Floats,
    totals: Singles,
) -> None:
    """Update `position` and u in place, filling one row of each output a sweep."""
    size = len(position)
    old_latents = np.empty(rows.shifts.shape, np.float32)
    momenta = np.zeros(rows.shifts.shape, np.float32)
    m, first = momenta.shape[1], np.int64(0)  # a literal 0 would compile `evaluate` once more
    state: State = evaluate(position, target, rows, first, log_prior)
    log_weights = rows.log_weights.copy()
    for sweep in range(len(draws)):
        # A random walk now and then frees rows that lie between two modes of a source.
        walk = rng.random() * _WALK_EVERY < 1
        step = pace.steps[1] * (1 + 2 * rng.random()) if walk else pace.steps[1]
        keep = 1.0 if walk else math.sqrt(1 - step * step)
        propose_latents(rows, keep, step, rng, old_latents, log_weights)
        evaluate(position, target, rows, first, log_prior)
        moved = settle_latents(rows, old_latents, log_weights)
        state = evaluate(position, target, rows, first, log_prior)
        log_weights = rows.log_weights.copy()
        if totals.size:
            tally(rows, totals)
        if not walk:
            pace.steps[1] = min(1.0, step * math.exp(pace.gain * (moved - _LATENT_ACCEPTANCE)))

        step = pace.steps[0] * (0.7 + 0.6 * rng.random())
        leaps = min(math.ceil(pace.duration / pace.steps[0]), pace.most_leaps)
        leaps = math.ceil(leaps * (0.6 + 0.8 * rng.random()))
        momentum = draw_momentum(mass, size, rng)
        energy = kinetic_energy(mass, momentum) - state.log_density
        trial, proposal = position.copy(), state
        angle = pace.turn * step if leaps else 0.0
        if angle:
            copy_latents(rows.tiles, old_latents, m)
            for tile in range(len(momenta)):
                for j in range(m):
                    for t in range(rows.counts[tile]):
                        momenta[tile, j, t] = rng.standard_normal()
            energy += turn_latents(rows, momenta, 0.0, 0.0)
        for leap in range(leaps):
            if angle:
                turn_latents(rows, momenta, angle if leap else 0.5 * angle, angle)
            for i in range(size):
                momentum[i] += 0.5 * step * proposal.gradient[i]
            drift(mass, trial, momentum, step)
            proposal = evaluate(trial, target, rows, first, log_prior)
            if proposal.log_density == -math.inf:
                break
            for i in range(size):
                momentum[i] += 0.5 * step * proposal.gradient[i]
        error = kinetic_energy(mass, momentum) - proposal.log_density - energy
        if angle:
            error += turn_latents(rows, momenta, 0.5 * angle, 0.0)
        diverging = not error < _DIVERGENCE
        acceptance = 0.0 if diverging else math.exp(-max(error, 0.0))
        if rng.random() < acceptance:
            state, energy, log_weights = proposal, energy + error, rows.log_weights.copy()
            for i in range(size):
                position[i] = trial[i]
        elif angle:
            copy_latents(old_latents, rows.tiles, m)
        if leaps:
            change = math.exp(pace.gain * (acceptance - _ACCEPTANCE))
            pace.steps[0] = min(pace.steps[0] * change, _LONGEST_STEP)

        for i in range(size):
            positions[sweep, i] = position[i]
        for i in range(len(state.draw)):
            draws[sweep, i] = state.draw[i]
        row = (state.log_density, energy, acceptance, 1.0 * diverging, step, 1.0 * leaps, moved)
        for i in range(len(row)):
            statistics[sweep, i] = row[i]


@entry_point
def evaluate_batch(
    positions: Floats, target: Target, rows: Rows, log_prior: LogPrior
) -> tuple[Floats, Floats]:
    """The log density and gradient at each position, each on its own run of the rows' blocks."""
    values, gradients = np.empty(len(positions)), np.empty(positions.shape)
    for at in range(len(positions)):
        state = evaluate(positions[at], target, rows, at * len(target.densities.shares), log_prior)
        values[at] = state.log_density
        for i in range(positions.shape[1]):
            gradients[at, i] = state.gradient[i]
    return values, gradients
