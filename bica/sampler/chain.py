"""One Markov chain: its state, its warm-up and its sweeps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bica.sampler import curvature
from bica.sampler.imputation import NO_CELLS, fit_cells
from bica.sampler.moves import STATISTICS, Pace, evaluate_batch, run_sweeps
from bica.sampler.problem import Problem
from bica.sampler.rows import update_cross
from bica.sampler.tables import table_resolution
from bica.sampler.target import raw_parameters
from bica.sampler.tiles import Layout

_NO_TALLY = np.zeros((0, 0, 0, 0), np.float32)
# Each warm-up window's end, as a share of the whole; its adaptation gain; its longest trajectory.
_WINDOWS = ((0.04, 0.8, 8), (0.1, 0.6, 12), (0.2, 0.4, 16), (0.4, 0.3, 24), (0.75, 0.2, 32))
_MOST_LEAPS, _MOST_LARGE_LEAPS = 48, 20
_LARGE = 1000  # coordinates
# Each integrator's kick and longest step. With few coordinates, a longer step would diverge in
# sigma's upper tail. With many, the limit is their summed energy error, which the second kick all
# but cancels on a Gaussian (Blanes, Casas and Sanz-Serna 2014).
_LEAPFROG, _TWO_STAGE, _MOST_FOR_LEAPFROG = (0.5, 0.43), (0.4, 0.48), 300
_MOST_STRETCH = 3.0  # of a trajectory; a chain that is still drifting would ask for far more
_DURATION = 2.4  # over a third of a standard normal coordinate's period
_LARGE_DURATION = 1.55  # a quarter: more would leave the squares of A's entries correlated
_TURN = 2.2
_NEGLIGIBLE_COUPLING = 1e-4  # for each cell
_SOFTNESS = 2.0
_MORE_CAUTION = 0.06  # in the acceptance rate, each time a chain is tuned again
# Very few rows allow a nearly singular A, which a chain can only leave by short steps.
_FEW_ROWS, _SHORT_SHARE = 100, 0.25
_GROUPS_PER_COORDINATE = (4, 10)  # early and late in warm-up


class Sweeps(NamedTuple):
    """One row for each sweep."""

    positions: np.ndarray
    draws: np.ndarray
    statistics: np.ndarray


def default_tune(problem: Problem) -> int:
    return 150 if problem.size <= _LARGE else 40


def most_retunes(problem: Problem) -> int:
    return 2 if problem.size <= _LARGE else 1


class Chain:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        count, m = problem.count, problem.sources
        self.layout = Layout(problem.block, problem.pilot_rows.shape[1] + 1 + 2 * m)
        self.rows = self.layout.rows(
            problem.pilot_rows, rng.standard_normal((count, m), np.float32)
        )
        self.target = problem.target._replace(softness=np.full(m, count**-0.5))
        self.position = problem.position(problem.start, problem.prior.start, self.target.softness)
        integrator = _LEAPFROG if problem.size <= _MOST_FOR_LEAPFROG else _TWO_STAGE
        self.pace = Pace(np.array([0.2, 0.7]), _DURATION, _MOST_LEAPS, 0.0, *integrator, 0.0)
        self.pace = self.pace._replace(short_share=_SHORT_SHARE * (count < _FEW_ROWS))
        self.blocks = curvature.coordinate_blocks(problem)
        self.curvatures = [np.tile(np.eye(b.shape[1]), (len(b), 1, 1)) for b in self.blocks]
        self.mass = curvature.mass_matrix(problem, self.blocks, self.curvatures)
        self._resolve_tables(self.position, np.zeros((1, m)))
        self.cells = NO_CELLS
        self._fit_cells(self.position)

    def evaluate(self) -> tuple[float, np.ndarray]:
        """The log density and its gradient here. Also brings the rows' outputs up to date."""
        values, gradients = evaluate_batch(
            self.position[None], self.target, self.rows, self.problem.prior.function
        )
        return values[0], gradients[0]

    def sweep(self, count: int, pace: Pace | None = None, totals: np.ndarray = _NO_TALLY) -> Sweeps:
        widths = (self.problem.size, self.problem.draw_size, len(STATISTICS))
        result = Sweeps(*(np.empty((count, width)) for width in widths))
        state = (self.position, self.target, self.rows, self.cells, self.problem.prior.function)
        run_sweeps(*state, self.mass, pace or self.pace, self.rng, *result, totals)
        return result

    def draw_sources(
        self, theta: np.ndarray, knots: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        """The raw sources, given the rest of the state and their mixtures (block, source, knot).

        v is s plus noise of variance lambda.
        """
        self.evaluate()
        rows, m, block = self.rows, self.problem.sources, self.problem.block
        v = self.layout.gather(rows.tiles[:, -2 * m : -m] + rows.shifts)
        total = variances + rows.moved[:, None]
        with np.errstate(divide="ignore"):
            odds = np.log(theta / total**0.5)[block]
        odds -= 0.5 * (v[:, :, None] - knots[block]) ** 2 / total[block]
        at = block[:, None], range(m), (odds + self.rng.gumbel(size=odds.shape)).argmax(axis=2)
        share = (variances / total)[at]
        return self.rng.normal(knots[at] + share * (v - knots[at]), np.sqrt(share * rows.moved))

    def warm_up(self, sweeps: int) -> Iterator[int]:
        """Disperse the start, then adapt over growing windows, yielding the sweeps in each."""
        if not np.isfinite(self.evaluate()[0]):
            raise ValueError(
                "The prior gives no density to the pilot's estimate of A, in any order and signs. "
                "Use a prior that allows it, or give a start with `model.set_initval`."
            )
        self._adapt(3, self.pace._replace(most_leaps=0, gain=0.5), memory=0)
        self._disperse()
        done = 0
        for share, gain, most_leaps in _WINDOWS:
            if count := int(np.ceil(share * sweeps)) - done:
                pace = self.pace._replace(
                    gain=gain, most_leaps=min(most_leaps, self.pace.most_leaps)
                )
                self._adapt(count, pace, memory=0.3 if share > 0.2 else 0)
                done += count
                yield count
        if count := sweeps - done:
            self._settle_step(count)
            yield count

    def retune(self, sweeps: int) -> Iterator[int]:
        """Adapt again, more cautiously, where the chain is now."""
        self.pace = self.pace._replace(acceptance=self.pace.acceptance + _MORE_CAUTION)
        self._adapt(sweeps // 2, self.pace._replace(gain=0.3), memory=0.3)
        yield sweeps // 2
        self._settle_step(sweeps - sweeps // 2)
        yield sweeps - sweeps // 2

    def _settle_step(self, count: int) -> None:
        self.sweep(count // 2, self.pace._replace(gain=0.25))
        self.sweep(count - count // 2, self.pace._replace(gain=0.08))

    def _disperse(self) -> None:
        """Start about two posterior sds from the pilot."""
        problem, start = self.problem, self.position.copy()
        Z, s, t = (problem.index[name] for name in "Zst")
        noise = problem.source_noise(start)
        across = np.setdiff1d(Z, Z.diagonal())
        sd = np.sqrt(curvature.mass_variances(self.mass, problem.size))
        self.position[across] += (
            2 * np.minimum(sd[across], 0.1) * self.rng.standard_normal(len(across))
        )
        self.position[s] *= np.exp(
            np.minimum(2 * sd[s] / start[s], 0.7) * self.rng.uniform(-1, 1, len(s))
        )
        self.position[t] += problem.source_noise(self.position) - noise
        if not np.isfinite(self.evaluate()[0]):  # outside a user's prior
            self.position = start

    def _fit_cells(self, position: np.ndarray) -> None:
        if gaps := self.problem.gaps:
            raw, _, psi = raw_parameters(position, self.target)
            stand_in = raw[-1], raw[:-1].T @ raw[:-1] + np.diag(psi)
            self.cells = fit_cells(gaps, self.layout, self.rows, self.target.basis, *stand_in)

    def _adapt(self, count: int, pace: Pace, memory: float) -> None:
        """Sweep, then refit the guide, the tables, the mass matrix and the pace to those sweeps."""
        problem, index = self.problem, self.problem.index
        totals = np.zeros((3, *self.rows.shifts.shape), np.float32)
        window = self.sweep(count, pace, totals)
        positions, smoothing = (
            window.positions[count // 4 :],
            window.draws[count // 4 :, index["t"]],
        )
        self._fit_guide(totals / count)
        self._resolve_tables(positions[-1], smoothing)
        self._fit_cells(positions.mean(axis=0))
        if self.target.standardize:
            # The standard error of a variance of V, which is how finely the data measure t.
            V = self.target.densities.shares @ self.rows.guide_variance
            softness = _SOFTNESS * V * (2 / problem.count) ** 0.5
            self.target = self.target._replace(softness=softness)
            for position, value in zip(positions, smoothing, strict=True):
                problem.set_smoothing(position, value, softness)
            self.position = positions[-1].copy()
        self.sweep(2, pace._replace(most_leaps=0))  # u has a new meaning under a new guide

        arguments = (problem, self.target, self.rows, self.blocks, positions)
        precision = _GROUPS_PER_COORDINATE[memory > 0]
        parts = (
            curvature.fisher_information(*arguments, precision, self.rng),
            curvature.prior_curvature(*arguments),
        )
        self.curvatures = [
            memory * old + (1 - memory) * (fisher + prior)
            for old, fisher, prior in zip(self.curvatures, *parts, strict=True)
        ]
        self.mass = curvature.mass_matrix(problem, self.blocks, self.curvatures)
        self._fit_pace(positions)

    def _fit_pace(self, positions: np.ndarray) -> None:
        """A trajectory must cross the posterior of A and sigma, which may be wider than the
        curvature suggests. The integrator's error in u grows as the fourth power of u's speed."""
        problem, rows = self.problem, self.rows
        variances = curvature.mass_variances(self.mass, problem.size)
        mixing, noise = (
            positions[:, at].var(axis=0) / variances[at] for at in map(problem.index.get, "Zs")
        )
        coupling = float(((rows.L[rows.blocks] @ rows.slopes) ** 2).sum())
        large = problem.size > _LARGE
        still = large and coupling < _NEGLIGIBLE_COUPLING * problem.count * problem.sources
        width = max(mixing.mean(), 0 if still else noise.mean())
        stretch = float(np.clip(width**0.5, 1, _MOST_STRETCH))
        self.pace = self.pace._replace(
            duration=(_LARGE_DURATION if large else _DURATION) * stretch,
            most_leaps=_MOST_LARGE_LEAPS if large else _MOST_LEAPS,
            turn=0.0 if still else min(1.0, _TURN * max(coupling, 1) ** -0.25),
        )

    def _fit_guide(self, means: np.ndarray) -> None:
        """Choose V and a so that, on average, a row's log weight has no slope or curvature in v."""
        rows, m = self.rows, self.problem.sources
        shifts, scores, squares = means
        sums = np.add.reduceat(squares.sum(axis=2, dtype=float), rows.first_tiles[:-1])
        information = sums / (self.problem.count * self.target.densities.shares[:, None])
        # Without blocks no source is wider than 1; with them, each is no wider than its scale.
        least = self.problem.block_scales(self.position) ** -2
        rows.guide_variance[:] = 1 / np.maximum(information, least)
        rows.tiles[:, -2 * m : -m] += shifts + rows.guide_variance[rows.blocks, :, None] * scores
        update_cross(rows)

    def _resolve_tables(self, position: np.ndarray, smoothing: np.ndarray) -> None:
        densities = self.target.densities
        variances = densities.kernel_variances + 0.5 * smoothing.min(axis=0)[:, None]
        core, self.rows.bits[:] = table_resolution(
            densities.knots, variances**0.5, self.problem.count
        )
        self.rows.core[:] = core * self.problem.block_scales(position)
