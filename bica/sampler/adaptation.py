"""Warm-up: the step size, mass matrix and trajectory length. Nothing here knows of ICA."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from bica.sampler.dynamics import Mass, confine
from bica.sampler.hmc import STATISTICS, Sweeps, Tuning

MOST_RETUNES = 2  # a chain that still struggles after that is reported as it is
# Coordinates in one block of the mass matrix. Beyond this, multiplying by it would cost more than a
# gradient, and warm-up could not estimate it.
LARGEST_DENSE = 300
# Each warm-up window's end, as a share of the whole; its adaptation rate; its longest trajectory.
_WINDOWS = ((0.04, 0.8, 8), (0.1, 0.6, 12), (0.2, 0.4, 16), (0.4, 0.3, 24), (0.75, 0.2, 32))
_MAX_STEPS, _MAX_LARGE_STEPS = 48, 20  # bound a draw's cost where the step has to be short
# The kick of a two-stage integrator, which all but cancels the energy error on a Gaussian (Blanes,
# Casas and Sanz-Serna 2014), and the longest step: a longer one would diverge in a stiff tail.
_KICK, _MAX_STEP_SIZE = 0.4, 0.48
_MOST_STRETCH = 3.0  # of a trajectory; a chain that is still drifting would ask for far more
_WIDEST_DISPERSAL = 0.1  # in radians; a wider start could fall into another source's optimum
_LATENT_SPEED = 2.2  # keeps the latents' energy error below that of the parameters
_MORE_CAUTION = 0.06  # in the acceptance rate, each time a chain is tuned again


def default_tune(large: bool) -> int:
    return 40 if large else 150


class Chain(ABC):
    """One Markov chain. A subclass supplies the density, its curvature and the start.

    `blocks` lists the mass matrix's blocks, as arrays (blocks, size) of coordinates, and
    `positive` the coordinates that bounce off zero. `walls` holds the last arguments of `confine`.
    """

    position: np.ndarray
    target: Any
    typical: np.ndarray | None = None  # the mean position in the last window of warm-up
    path_length = 2.4  # of a trajectory: over a third of a standard normal coordinate's period
    large_path_length = 1.55  # a quarter: more would leave the coordinates' squares correlated
    # The default budget, and that on a large problem: a multiple of the usual work, but at least
    # this many gradients.
    budgets = ((5, 8000), (1, 8000))

    def __init__(
        self, problem: Any, rng: np.random.Generator, blocks: list[np.ndarray], positive: np.ndarray
    ) -> None:
        self.problem, self.rng, self.blocks, self.positive = problem, rng, blocks, positive
        self.large, self.walls = problem.large, problem.walls(problem.priors.widening)
        steps = np.array([0.2, 0.7])
        self.tuning = Tuning(steps, self.path_length, _MAX_STEPS, 0.0, _KICK, _MAX_STEP_SIZE, 0.0)
        # Few rows allow stiff regions, which a chain can only leave by short steps.
        self.tuning = self.tuning._replace(short_share=5 / problem.count)
        self.curvatures = [np.tile(np.eye(b.shape[1]), (len(b), 1, 1)) for b in blocks]
        self.set_mass(self.curvatures)

    @abstractmethod
    def evaluate(self) -> tuple[float, np.ndarray]:
        """The log density and its gradient here."""

    @abstractmethod
    def sweep(self, count: int, tuning: Tuning | None = None) -> Sweeps:
        """Make that many transitions."""

    @abstractmethod
    def latent_variables(self, drawn: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A draw of the model's free variables that are not among the parameters `drawn`."""

    @abstractmethod
    def _start(self) -> None:
        """Set a first mass matrix, and move to where warm-up begins."""

    @abstractmethod
    def _adapt(self, count: int, tuning: Tuning, memory: float) -> None:
        """Sweep, then use those sweeps for `typical`, `set_mass` and `_fit_trajectories`."""

    def warm_up(self, sweeps: int) -> Iterator[int]:
        """Adapt over growing windows, yielding the sweeps in each."""
        if not np.isfinite(self.evaluate()[0]):
            raise ValueError(
                "The prior gives no density to the pilot's estimate of A, in any order and signs. "
                "Use a prior that allows it, or give a start with `model.set_initval`."
            )
        self._start()
        done = 0
        for share, rate, max_steps in _WINDOWS:
            if count := int(np.ceil(share * sweeps)) - done:
                tuning = self.tuning._replace(
                    adaptation_rate=rate, max_steps=min(max_steps, self.tuning.max_steps)
                )
                self._adapt(count, tuning, memory=0.3 if share > 0.2 else 0)
                done += count
                yield count
        if count := sweeps - done:
            self._settle_step(count)
            yield count

    def retune(self, sweeps: int, caution: float = _MORE_CAUTION) -> Iterator[int]:
        """Adapt again, more cautiously, where the chain is now."""
        self.tuning = self.tuning._replace(target_accept=self.tuning.target_accept + caution)
        self._adapt(sweeps // 2, self.tuning._replace(adaptation_rate=0.3), memory=0.3)
        yield sweeps // 2
        self._settle_step(sweeps - sweeps // 2)
        yield sweeps - sweeps // 2

    def set_mass(self, curvatures: list[np.ndarray], memory: float = 0.0) -> None:
        """Make the mass matrix from each block's curvature, keeping that share of the old one."""
        self.curvatures = [
            memory * old + (1 - memory) * new
            for old, new in zip(self.curvatures, curvatures, strict=True)
        ]
        order = np.concatenate([block.ravel() for block in self.blocks])
        first, *others = self.curvatures
        roots = [*map(np.linalg.cholesky, [first + self._barrier(), *others])]
        inverses = [root.swapaxes(1, 2) @ root for root in map(np.linalg.inv, roots)]
        self.variances = np.zeros(self.problem.size)  # the inverse's diagonal
        self.variances[order] = np.concatenate([np.einsum("bii->bi", x).ravel() for x in inverses])
        sizes = np.concatenate([np.full(*block.shape) for block in self.blocks])
        walls = confine(inverses[0], self.blocks[0], len(sizes), *self.walls)
        self.mass = Mass(
            order=order,
            sizes=sizes,
            root=np.concatenate([root.ravel() for root in roots]),
            inverse=np.concatenate([inverse.ravel() for inverse in inverses]),
            positive=np.isin(order, self.positive).astype(np.int64),
            walls=walls,
        )

    def _barrier(self) -> np.ndarray | float:
        """The curvature that stands for the walls. Pressed against one, a posterior has an sd close
        to its mean distance from it, however flat its density is."""
        if self.typical is None or not len((walls := self.mass.walls).limits):
            return 0.0
        found = []
        for block, at in enumerate(self.blocks[0]):
            own = slice(*walls.first[block : block + 2])
            normals, sd = (
                walls.normals[own],
                np.vecdot(walls.normals[own], walls.pushes[own]) ** 0.5,
            )
            distance = np.maximum(
                normals @ self.typical[at] - walls.limits[own], sd / _MOST_STRETCH
            )
            found.append((normals.T / distance**2) @ normals)
        return np.array(found)

    def _no_sweeps(self, count: int) -> Sweeps:
        widths = (self.problem.size, self.problem.draw_size, len(STATISTICS))
        return Sweeps(*(np.empty((count, width)) for width in widths))

    def _disperse(self, coordinates: np.ndarray) -> None:
        if len(self.walls[0]):  # only a trajectory keeps within them
            return
        sd = np.minimum(np.sqrt(self.variances[coordinates]), _WIDEST_DISPERSAL)
        self.position[coordinates] += 2 * sd * self.rng.standard_normal(len(coordinates))

    def _settle_step(self, count: int) -> None:
        self.sweep(count // 2, self.tuning._replace(adaptation_rate=0.25))
        self.sweep(count - count // 2, self.tuning._replace(adaptation_rate=0.08))

    def _fit_trajectories(
        self, positions: np.ndarray, watched: list[np.ndarray], coupling: float | None
    ) -> None:
        """A trajectory must cross the posterior of each set of `watched` coordinates, which may
        be wider than the curvature suggests.

        `coupling` is the latents' summed squared force, or None to hold them still. The
        integrator's error in them grows as that times the fourth power of their speed.
        """
        widths = positions.var(axis=0) / self.variances.clip(1e-300)
        width = max((widths[at].mean() for at in watched if at.size), default=1.0)
        stretch = float(np.clip(width**0.5, 1, _MOST_STRETCH))
        self.tuning = self.tuning._replace(
            path_length=(self.large_path_length if self.large else self.path_length) * stretch,
            max_steps=_MAX_LARGE_STEPS if self.large else _MAX_STEPS,
            latent_speed=0.0
            if coupling is None
            else min(1.0, _LATENT_SPEED * max(coupling, 1) ** -0.25),
        )


def absolute(matrices: np.ndarray) -> np.ndarray:
    """Symmetrise, and make eigenvalues positive, in units where the diagonal is 1."""
    matrices = (matrices + matrices.swapaxes(1, 2)) / 2
    unit = np.sqrt(np.abs(np.einsum("bii->bi", matrices)) + 1)[:, :, None]
    values, vectors = np.linalg.eigh(matrices / unit / unit.swapaxes(1, 2))
    return (unit * vectors * np.abs(values)[:, None]) @ (unit * vectors).swapaxes(1, 2)
