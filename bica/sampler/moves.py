"""A sweep: Metropolis on each row's missing cells and u, then a Hamiltonian trajectory."""

import math
from typing import Any, NamedTuple

import numpy as np

from bica.sampler.dynamics import Mass, draw_momentum, drift, kinetic_energy
from bica.sampler.imputation import Cells, propose_cells, settle_cells
from bica.sampler.latents import (
    copy_latents,
    draw_latent_momenta,
    propose_latents,
    settle_latents,
    tally,
    turn_latents,
)
from bica.sampler.matrices import Floats, Singles, entry_point, kernel
from bica.sampler.rows import Rows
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
_SHORTEST_STEP = 0.03  # as a share of the tuned one
_DIVERGENCE = 1000.0  # an energy error, as in Stan and PyMC
_LATENT_ACCEPTANCE = 0.4
# The shares of sweeps that start with a random walk in u, and with that or a fresh proposal.
_WALK_SHARE, _FRESH_SHARE = 0.15, 0.4


class Pace(NamedTuple):
    steps: Floats  # the leapfrog step and the step in u; adapted in place
    duration: float  # of a trajectory, on average
    most_leaps: int
    turn: float  # the angle through which u rotates in unit time; 0 holds u still
    kick: float  # steps come in pairs, with kicks of (k, 2 - 2k, k) steps; leapfrog has k = 1/2
    longest_step: float
    gain: float  # of the adaptation; 0 once warm-up is over
    acceptance: float = 0.8  # the adaptation's goal
    short_share: float = 0.0  # of trajectories after warm-up, which take far shorter steps


@entry_point
def run_sweeps(
    position: Floats,
    target: Target,
    rows: Rows,
    cells: Cells,
    log_prior: LogPrior,
    mass: Mass,
    pace: Pace,
    rng: np.random.Generator,
    positions: Floats,
    draws: Floats,
    statistics: Floats,
    totals: Singles,
) -> None:
    """Update `position`, u and the missing cells in place, filling one row of each output a sweep.

    `log_weights` always belongs to the chain's state. The rows' own outputs are those of the last
    evaluation, which may have been of a proposal that failed.
    """
    old_latents = np.empty(rows.shifts.shape, np.float32)
    momenta = np.zeros(rows.shifts.shape, np.float32)
    first = np.int64(0)  # a literal 0 would compile `evaluate` once more
    state: State = evaluate(position, target, rows, first, log_prior)
    log_weights, accepted, gaps = rows.log_weights.copy(), True, len(cells.z) > 0
    for sweep in range(len(draws)):
        if gaps:
            if not accepted:
                evaluate(position, target, rows, first, log_prior)
            proposed, hurdles = propose_cells(cells, rows, position, target, rng, log_weights)
            evaluate(position, target, rows, first, log_prior)
            settle_cells(cells, rows, proposed, hurdles, log_weights)
        moved, (keep, step) = math.nan, _latent_proposal(pace, rng)
        if refresh := keep != 1 or step != 0:
            propose_latents(rows, keep, step, rng, old_latents, log_weights)
            evaluate(position, target, rows, first, log_prior)
            moved = settle_latents(rows, old_latents, log_weights)
            if abs(keep) < 1:
                pace.steps[1] = min(1.0, step * math.exp(pace.gain * (moved - _LATENT_ACCEPTANCE)))
        if refresh or gaps or not accepted:
            state = evaluate(position, target, rows, first, log_prior)
            log_weights = rows.log_weights.copy()
        if totals.size:
            tally(rows, totals)

        leaps, step = _trajectory_length(pace, rng)
        trial, angle = position.copy(), pace.turn * step
        momentum = draw_momentum(mass, len(position), rng)
        energy = kinetic_energy(mass, momentum) - state.log_density
        if angle:
            copy_latents(rows.tiles, old_latents, momenta.shape[1])
            energy += draw_latent_momenta(rows, momenta, rng)
        proposal = state
        for leap in range(leaps):
            kick = 2 - 2 * pace.kick if leap % 2 else pace.kick * (2 if leap else 1)
            if angle:
                turn_latents(rows, momenta, kick * angle, angle)
            _add(momentum, kick * step, proposal.gradient)
            drift(mass, trial, momentum, step)
            proposal = evaluate(trial, target, rows, first, log_prior)
            if proposal.log_density == -math.inf:
                break
        _add(momentum, pace.kick * step, proposal.gradient)
        error = kinetic_energy(mass, momentum) - proposal.log_density - energy
        if angle:
            error += turn_latents(rows, momenta, pace.kick * angle, 0.0)

        diverging = not error < _DIVERGENCE
        acceptance = 0.0 if diverging else math.exp(-max(error, 0.0))
        accepted = rng.random() < acceptance
        if accepted:
            state, energy, log_weights = proposal, energy + error, rows.log_weights.copy()
            _copy(trial, position)
        elif angle:
            copy_latents(old_latents, rows.tiles, momenta.shape[1])
        if leaps:
            change = math.exp(pace.gain * (acceptance - pace.acceptance))
            pace.steps[0] = min(pace.steps[0] * change, pace.longest_step)

        _copy(position, positions[sweep])
        _copy(state.draw, draws[sweep])
        row = (state.log_density, energy, acceptance, 1.0 * diverging, step, 1.0 * leaps, moved)
        for i in range(len(row)):
            statistics[sweep, i] = row[i]


@kernel
def _latent_proposal(pace: Pace, rng: np.random.Generator) -> tuple[float, float]:
    """`keep` and `step` of this sweep's proposal, keep * u + step * noise."""
    kind, step = rng.random() * (1 if pace.most_leaps else _FRESH_SHARE), pace.steps[1]
    if kind < _WALK_SHARE:  # frees rows that lie between two modes of a source
        return 1.0, step * (1 + 2 * rng.random())
    if kind < _FRESH_SHARE:
        return math.sqrt(1 - step * step), step
    # If the trajectory holds u still, u holds sigma back, and reflecting it overrelaxes sigma.
    return 1.0 if pace.turn else -1.0, 0.0


@kernel
def _trajectory_length(pace: Pace, rng: np.random.Generator) -> tuple[int, float]:
    """An even number of leaps, and their step. Both are jittered, against resonance."""
    longest = pace.steps[0] * (0.8 + 0.5 * rng.random())
    duration = min(pace.duration * (0.7 + 0.6 * rng.random()), pace.most_leaps * longest)
    leaps = 2 * math.ceil(0.5 * duration / longest - 1e-9)
    if pace.short_share and not pace.gain and rng.random() < pace.short_share:
        duration *= _SHORTEST_STEP ** rng.random()
    return leaps, duration / max(leaps, 1)


# NumPy's forms of these two take numba seconds to compile.
@kernel
def _add(total: Floats, factor: float, vector: Floats) -> None:
    for i in range(len(total)):
        total[i] += factor * vector[i]


@kernel
def _copy(source: Floats, destination: Floats) -> None:
    for i in range(len(source)):
        destination[i] = source[i]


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
