"""One Hamiltonian transition, for any density. Nothing here knows of ICA.

The state is a position, and any number of latent variables with standard normal priors. Those
follow their prior's motion exactly, so that only the rest of the density causes an error.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bica.matrices import Floats, Singles, add_term, kernel
from bica.sampler.dynamics import Mass, draw_momentum, drift, kinetic_energy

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


class Tuning(NamedTuple):
    step_sizes: Floats  # the leapfrog step and that of any Metropolis move; adapted in place
    path_length: float  # of a trajectory, on average
    max_steps: int
    latent_speed: float  # the angle through which they rotate in unit time; 0 holds them still
    kick: float  # steps come in pairs, with kicks of (k, 2 - 2k, k) steps; leapfrog has k = 1/2
    max_step_size: float
    adaptation_rate: float  # 0 once warm-up is over
    target_accept: float = 0.8
    short_share: float = 0.0  # of trajectories after warm-up, which take far shorter steps
    jitter: float = 0.3  # the most by which a trajectory's length varies, as a share


class Sweeps(NamedTuple):
    """One row for each sweep."""

    positions: Floats
    draws: Floats
    statistics: Floats


def make_transition(evaluate: Any, latents: Any, forces: Any) -> Any:
    """The transition for the density that three kernels describe.

    `evaluate(position, target, work, evaluator)` gives a state, with `log_density`, `gradient`
    and `draw`. `work` holds the latents in tiles, of which `work.counts[tile]` columns are used.
    `latents(work, tile)` is a tile, and `forces(work, tile, scratch)` the last evaluation's
    gradient in it, without that of the normal prior.
    """

    @kernel
    def turn(work: Any, momenta: Singles, kick: float, angle: float) -> float:
        scratch, energy = np.empty(momenta.shape[1:], np.float32), 0.0
        for tile in range(len(momenta)):
            force = forces(work, tile, scratch)
            energy += _rotate(latents(work, tile), momenta[tile], force, kick, angle)
        return energy

    @kernel
    def transition(
        position: Floats,
        state: Any,
        target: Any,
        work: Any,
        evaluator: Any,
        mass: Mass,
        tuning: Tuning,
        rng: np.random.Generator,
        scratch: Singles,
        out: Sweeps,
        sweep: int,
    ) -> tuple[Any, bool]:
        """Move `position` and the latents in place, and fill that sweep's row of `out`.

        `state` must be the last evaluation's. `scratch` is (2, tile, ...), and starts as zeros.
        """
        n_steps, step = _trajectory_length(tuning, rng)
        trial, angle = position.copy(), tuning.latent_speed * step
        momentum = draw_momentum(mass, len(position), rng)
        energy = kinetic_energy(mass, momentum) - state.log_density
        momenta, saved = scratch[0], scratch[1]
        if angle:
            for tile in range(len(momenta)):
                _copy(latents(work, tile).reshape(-1), saved[tile].reshape(-1))
                for j in range(momenta.shape[1]):
                    for t in range(work.counts[tile]):
                        momenta[tile, j, t] = rng.standard_normal()
            energy += turn(work, momenta, 0.0, 0.0)
        proposal = state
        for taken in range(n_steps):
            kick = 2 - 2 * tuning.kick if taken % 2 else tuning.kick * (2 if taken else 1)
            if angle:
                turn(work, momenta, kick * angle, angle)
            _add(momentum, kick * step, proposal.gradient)
            drift(mass, trial, momentum, step)
            proposal = evaluate(trial, target, work, evaluator)
            if proposal.log_density == -math.inf:
                break
        _add(momentum, tuning.kick * step, proposal.gradient)
        error = kinetic_energy(mass, momentum) - proposal.log_density - energy
        if angle:
            error += turn(work, momenta, tuning.kick * angle, 0.0)

        diverging = not -math.inf < error < _DIVERGENCE  # a kinetic energy can overflow to -inf
        acceptance = 0.0 if diverging else math.exp(-max(error, 0.0))
        accepted = rng.random() < acceptance
        if accepted:
            state, energy = proposal, energy + error
            _copy(trial, position)
        elif angle:
            for tile in range(len(momenta)):
                _copy(saved[tile].reshape(-1), latents(work, tile).reshape(-1))
        if n_steps:
            change = math.exp(tuning.adaptation_rate * (acceptance - tuning.target_accept))
            tuning.step_sizes[0] = min(tuning.step_sizes[0] * change, tuning.max_step_size)

        _copy(position, out.positions[sweep])
        _copy(state.draw, out.draws[sweep])
        row = state.log_density, energy, acceptance, 1.0 * diverging, step, 1.0 * n_steps, math.nan
        for i in range(len(row)):
            out.statistics[sweep, i] = row[i]
        return state, accepted

    return transition


@kernel
def _rotate(latents: Singles, momenta: Singles, force: Singles, kick: float, angle: float) -> float:
    """Kick the momenta, then follow the normal prior. Returns the energy under that prior."""
    # A rotation as three shears. By a rounded sine and cosine it would also rescale every latent.
    push, shear = np.float32(kick), np.float32(math.tan(angle / 2))
    sine = np.float32(2 * shear / (1 + shear * shear))
    energy = 0.0
    for j in range(len(latents)):
        u, p, squares = latents[j], momenta[j], np.float32(0)
        for t in range(len(u)):
            pushed = p[t] + push * force[j, t]
            squares = add_term(squares, u[t] * u[t] + pushed * pushed)
            halfway = u[t] + shear * pushed
            pushed -= sine * halfway
            u[t], p[t] = halfway + shear * pushed, pushed
        energy += 0.5 * float(squares)
    return energy


@kernel
def _trajectory_length(tuning: Tuning, rng: np.random.Generator) -> tuple[int, float]:
    """An even number of steps, and their size. Both are jittered, against resonance."""
    longest = tuning.step_sizes[0] * (0.8 + 0.5 * rng.random())
    path_length = min(
        tuning.path_length * (1 + tuning.jitter * (2 * rng.random() - 1)),
        tuning.max_steps * longest,
    )
    n_steps = 2 * math.ceil(0.5 * path_length / longest - 1e-9)
    if tuning.short_share and not tuning.adaptation_rate and rng.random() < tuning.short_share:
        path_length *= _SHORTEST_STEP ** rng.random()
    return n_steps, path_length / max(n_steps, 1)


# NumPy's forms of these two take numba seconds to compile.
@kernel
def _add(total: Floats, factor: float, vector: Floats) -> None:
    for i in range(len(total)):
        total[i] += factor * vector[i]


@kernel
def _copy(source: Any, destination: Any) -> None:
    for i in range(len(source)):
        destination[i] = source[i]
