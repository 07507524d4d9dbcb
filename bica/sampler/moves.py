"""A sweep: Metropolis on each row's latent u, then Hamiltonian Monte Carlo on all else."""

import math
from typing import NamedTuple

import numpy as np

from bica.sampler.likelihood import Rows
from bica.sampler.matrices import Floats, Integers, Singles, entry_point, kernel
from bica.sampler.target import LogPrior, State, Target, evaluate

STATISTICS = {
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
_LONGEST_STEP = 0.5
_LATENT_ACCEPTANCE = 0.4
_WALK_EVERY = 4
_MOST_BOUNCES = 50  # for each coordinate, in one leapfrog step


class Mass(NamedTuple):
    """A block-diagonal mass matrix. A coordinate in no block never moves."""

    order: Integers  # the coordinates, block after block
    sizes: Integers
    root: Floats  # each block's Cholesky factor, flattened, end to end
    inverse: Floats
    positive: Integers  # in that order: 1 for a coordinate that bounces off zero


class Pace(NamedTuple):
    steps: Floats  # the leapfrog step and the step in u; adapted in place
    duration: float  # of a trajectory, on average
    most_leaps: int
    turn: float  # the angle through which u rotates in unit time; 0 holds u still
    gain: float  # of the adaptation; 0 once warm-up is over


@kernel
def _add_product(mass: Mass, blocks: Floats, vector: Floats, factor: float, total: Floats) -> None:
    """total += factor * matrix @ vector, for one of `mass`'s block-diagonal matrices."""
    ordered = np.empty(len(mass.order))
    for i in range(len(ordered)):
        ordered[i] = vector[mass.order[i]]
    start, at = 0, 0
    for size in mass.sizes:
        part = ordered[start : start + size]
        block = blocks[at : at + size * size].reshape(size, size)
        for i in range(size):
            inner = 0.0
            for k in range(size):
                inner += block[i, k] * part[k]
            total[mass.order[start + i]] += factor * inner
        start += size
        at += size * size


@kernel
def _drift(mass: Mass, position: Floats, momentum: Floats, time: float) -> None:
    """Move in straight lines, bouncing off zero in the positive coordinates.

    The density is even in each of those, so a bounce costs no accuracy. Crossing zero instead
    would reverse the coordinate's correlations, and the mass matrix would no longer fit.
    """
    full = np.zeros(len(position))
    _add_product(mass, mass.inverse, momentum, 1.0, full)
    place, velocity = np.empty(len(mass.order)), np.empty(len(mass.order))
    for i in range(len(place)):
        place[i], velocity[i] = position[mass.order[i]], full[mass.order[i]]
    start, at = 0, 0
    for size in mass.sizes:
        x, v = place[start : start + size], velocity[start : start + size]
        positive = mass.positive[start : start + size]
        left = time
        for _ in range(_MOST_BOUNCES * size):
            flight, wall = left, -1
            for i in range(size):
                if (x[i] + flight * v[i] < 0) & (positive[i] == 1):
                    flight, wall = -x[i] / v[i], i
            for i in range(size):
                x[i] += flight * v[i]
            left -= flight
            if wall < 0:
                break
            column = mass.inverse[at + wall * size : at + (wall + 1) * size]
            impulse = -2 * v[wall] / column[wall]
            x[wall] = 0
            momentum[mass.order[start + wall]] += impulse
            for i in range(size):
                v[i] += impulse * column[i]
        if left > 0:  # only a diverging trajectory bounces that often
            x[0] = math.nan
        start += size
        at += size * size
    for i in range(len(place)):
        position[mass.order[i]] = place[i]


@kernel
def _kinetic_energy(mass: Mass, momentum: Floats) -> float:
    velocity = np.zeros(len(momentum))
    _add_product(mass, mass.inverse, momentum, 0.5, velocity)
    energy = 0.0
    for i in range(len(momentum)):
        energy += momentum[i] * velocity[i]
    return energy


@kernel
def _propose_latents(
    rows: Rows, keep: float, step: float, rng: np.random.Generator, old: Singles, hurdles: Floats
) -> None:
    """Replace u by keep * u + step * noise, and set the log weight that each row must beat."""
    tiles, m = rows.tiles, rows.shifts.shape[1]
    first = tiles.shape[1] - m
    # The proposal is reversible for N(0, step^2 / (1 - keep^2)); this is the rest of u's prior.
    excess = 0.5 * (1 - (1 - keep * keep) / (step * step))
    for tile in range(len(tiles)):
        for t in range(rows.counts[tile]):
            hurdles[tile, t] += math.log(rng.random())
        for j in range(m):
            for t in range(rows.counts[tile]):
                before = tiles[tile, first + j, t]
                after = keep * before + step * rng.standard_normal()
                old[tile, j, t], tiles[tile, first + j, t] = before, after
                hurdles[tile, t] += excess * (after * after - before * before)


@kernel
def _settle_latents(rows: Rows, old: Singles, hurdles: Floats) -> float:
    """Put back the rows whose proposal failed. Returns the share that moved."""
    tiles, m = rows.tiles, rows.shifts.shape[1]
    first = tiles.shape[1] - m
    moved, count = 0, 0
    for tile in range(len(tiles)):
        count += rows.counts[tile]
        for t in range(rows.counts[tile]):
            if rows.log_weights[tile, t] > hurdles[tile, t]:
                moved += 1
            else:
                for j in range(m):
                    tiles[tile, first + j, t] = old[tile, j, t]
    return moved / count


@kernel
def _turn_latents(rows: Rows, momenta: Singles, kick: float, angle: float) -> float:
    """Kick u's momentum by the rows' log weights, then follow u's normal prior exactly.

    Returns the energy of u under that prior.
    """
    m, width = momenta.shape[1:]
    force = np.empty((m, width), np.float32)
    push, cosine, sine = np.float32(kick), np.float32(math.cos(angle)), np.float32(math.sin(angle))
    energy = 0.0
    for tile in range(len(momenta)):
        np.dot(rows.L[rows.blocks[tile]], rows.slopes[tile], force)
        for j in range(m):
            u, p = rows.tiles[tile, rows.tiles.shape[1] - m + j], momenta[tile, j]
            squares = np.float32(0)
            for t in range(width):
                pushed = p[t] + push * force[j, t]
                squares += u[t] * u[t] + pushed * pushed
                u[t], p[t] = cosine * u[t] + sine * pushed, cosine * pushed - sine * u[t]
            energy += 0.5 * squares
    return energy


@kernel
def _copy_latents(source: Singles, destination: Singles, m: int) -> None:
    for tile in range(len(source)):
        for j in range(1, m + 1):
            old, new = source[tile, source.shape[1] - j], destination[tile, destination.shape[1] - j]
            for t in range(len(old)):
                new[t] = old[t]


@kernel
def _tally(rows: Rows, totals: Singles) -> None:
    """Add each row's v - a, score of g and squared score to `totals`, for refitting the guide."""
    for tile in range(len(rows.tiles)):
        for j in range(rows.shifts.shape[1]):
            precision = 1 / rows.guide_variance[rows.blocks[tile], j]
            for t in range(rows.counts[tile]):
                score = rows.slopes[tile, j, t] - rows.shifts[tile, j, t] * precision
                totals[0, tile, j, t] += rows.shifts[tile, j, t]
                totals[1, tile, j, t] += score
                totals[2, tile, j, t] += score * score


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
        _propose_latents(rows, keep, step, rng, old_latents, log_weights)
        evaluate(position, target, rows, first, log_prior)
        moved = _settle_latents(rows, old_latents, log_weights)
        state = evaluate(position, target, rows, first, log_prior)
        log_weights = rows.log_weights.copy()
        if totals.size:
            _tally(rows, totals)
        if not walk:
            pace.steps[1] = min(1.0, step * math.exp(pace.gain * (moved - _LATENT_ACCEPTANCE)))

        step = pace.steps[0] * (0.7 + 0.6 * rng.random())
        leaps = min(math.ceil(pace.duration / pace.steps[0]), pace.most_leaps)
        leaps = math.ceil(leaps * (0.6 + 0.8 * rng.random()))
        noise, momentum = np.empty(size), np.zeros(size)
        for i in range(size):
            noise[i] = rng.standard_normal()
        _add_product(mass, mass.root, noise, 1.0, momentum)
        energy = _kinetic_energy(mass, momentum) - state.log_density
        trial, proposal = position.copy(), state
        angle = pace.turn * step if leaps else 0.0
        if angle:
            _copy_latents(rows.tiles, old_latents, m)
            for tile in range(len(momenta)):
                for j in range(m):
                    for t in range(rows.counts[tile]):
                        momenta[tile, j, t] = rng.standard_normal()
            energy += _turn_latents(rows, momenta, 0.0, 0.0)
        for leap in range(leaps):
            if angle:
                _turn_latents(rows, momenta, angle if leap else 0.5 * angle, angle)
            for i in range(size):
                momentum[i] += 0.5 * step * proposal.gradient[i]
            _drift(mass, trial, momentum, step)
            proposal = evaluate(trial, target, rows, first, log_prior)
            if proposal.log_density == -math.inf:
                break
            for i in range(size):
                momentum[i] += 0.5 * step * proposal.gradient[i]
        error = _kinetic_energy(mass, momentum) - proposal.log_density - energy
        if angle:
            error += _turn_latents(rows, momenta, 0.5 * angle, 0.0)
        diverging = not error < _DIVERGENCE
        acceptance = 0.0 if diverging else math.exp(-max(error, 0.0))
        if rng.random() < acceptance:
            state, energy, log_weights = proposal, energy + error, rows.log_weights.copy()
            for i in range(size):
                position[i] = trial[i]
        elif angle:
            _copy_latents(old_latents, rows.tiles, m)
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
