"""A sweep of the noisy model: Metropolis on each row's missing cells and u, then a trajectory."""

import math

import numpy as np

from bica.compiling import borrowed
from bica.likelihood.noisy.rows import TiledRows
from bica.likelihood.noisy.target import NoisyTarget
from bica.likelihood.prior import Evaluator, State
from bica.matrices import Floats, Singles, entry_point, kernel
from bica.sampler.dynamics import Mass
from bica.sampler.hmc import Sweeps, Tuning, make_transition
from bica.sampler.noisy.imputation import RowCells, propose_cells, settle_cells
from bica.sampler.noisy.latents import (
    propose_latents,
    settle_latents,
    tally,
    tile_forces,
    tile_latents,
)

_LATENT_ACCEPTANCE = 0.4  # near the best for a random walk in few dimensions
# The shares of sweeps that start with a random walk in u, and with that or a fresh proposal.
_WALK_SHARE, _FRESH_SHARE = 0.15, 0.4


@kernel
def _evaluate(
    position: Floats, target: NoisyTarget, rows: TiledRows, evaluator: Evaluator
) -> State:
    return evaluator.evaluate(position, target, rows, 0, evaluator.functions)


_transition = make_transition(_evaluate, tile_latents, tile_forces)


@entry_point
def run_sweeps(
    position: Floats,
    target: NoisyTarget,
    rows: TiledRows,
    cells: RowCells,
    evaluator: Evaluator,
    mass: Mass,
    tuning: Tuning,
    rng: np.random.Generator,
    out: Sweeps,
    totals: Singles,
) -> None:
    """Update `position`, u and the missing cells in place, filling one row of each output a sweep.

    `log_weights` always belongs to the chain's state. The rows' own outputs are those of the last
    evaluation, which may have been of a proposal that failed.
    """
    target, rows, cells, mass = borrowed((target, rows, cells, mass))
    scratch = np.zeros((2, *rows.shifts.shape), np.float32)
    old_latents, state = scratch[1], _evaluate(position, target, rows, evaluator)
    log_weights, accepted, gaps = rows.log_weights.copy(), True, len(cells.z) > 0
    for sweep in range(len(out.draws)):
        if gaps and not accepted:
            _evaluate(position, target, rows, evaluator)
        for _ in range(cells.rounds):
            proposed, hurdles = propose_cells(cells, rows, position, target, rng, log_weights)
            _evaluate(position, target, rows, evaluator)
            settle_cells(cells, rows, proposed, hurdles, log_weights)
        moved, (keep, step) = math.nan, _latent_proposal(tuning, rng)
        if refresh := keep != 1 or step != 0:
            propose_latents(rows, keep, step, rng, old_latents, log_weights)
            _evaluate(position, target, rows, evaluator)
            moved = settle_latents(rows, old_latents, log_weights)
            if abs(keep) < 1:
                tuning.step_sizes[1] = min(
                    1.0, step * math.exp(tuning.adaptation_rate * (moved - _LATENT_ACCEPTANCE))
                )
        if refresh or gaps or not accepted:
            state = _evaluate(position, target, rows, evaluator)
            log_weights = rows.log_weights.copy()
        if totals.size:
            tally(rows, totals)

        state, accepted = _transition(
            position, state, target, rows, evaluator, mass, tuning, rng, scratch, out, sweep
        )
        if accepted:
            log_weights = rows.log_weights.copy()
        out.statistics[sweep, -1] = moved


@kernel
def _latent_proposal(tuning: Tuning, rng: np.random.Generator) -> tuple[float, float]:
    """`keep` and `step` of this sweep's proposal, keep * u + step * noise."""
    kind, step = rng.random() * (1 if tuning.max_steps else _FRESH_SHARE), tuning.step_sizes[1]
    if kind < _WALK_SHARE:  # frees rows that lie between two modes of a source
        return 1.0, step * (1 + 2 * rng.random())
    if kind < _FRESH_SHARE:
        return math.sqrt(1 - step * step), step
    # If the trajectory holds u still, u holds sigma back, and reflecting it overrelaxes sigma.
    return 1.0 if tuning.latent_speed else -1.0, 0.0


@entry_point
def evaluate_batch(
    positions: Floats, target: NoisyTarget, rows: TiledRows, evaluator: Evaluator
) -> tuple[Floats, Floats]:
    """The log density and gradient at each position, each on its own run of the rows' blocks."""
    values, gradients = np.empty(len(positions)), np.empty(positions.shape)
    for at in range(len(positions)):
        first_block = at * len(target.densities.shares)
        state = evaluator.evaluate(positions[at], target, rows, first_block, evaluator.functions)
        values[at] = state.log_density
        for i in range(positions.shape[1]):
            gradients[at, i] = state.gradient[i]
    return values, gradients
