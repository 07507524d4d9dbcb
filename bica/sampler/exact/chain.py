"""A chain of the model with memory, or without noise: its kernels and missing cells."""

import numpy as np

from bica.compiling import borrowed, function_pointer
from bica.densities.cubics import table_resolution
from bica.gaps.across_rows import MissingCells
from bica.likelihood.exact.problem import ExactProblem
from bica.likelihood.exact.series import BandedCells, Series
from bica.likelihood.exact.target import ExactTarget, evaluate
from bica.likelihood.prior import Evaluator, State
from bica.matrices import Floats, Singles, entry_point, inverse_softplus, kernel
from bica.sampler.adaptation import Chain
from bica.sampler.dynamics import Mass
from bica.sampler.exact.curvature import coordinate_blocks, curvatures
from bica.sampler.hmc import Sweeps, Tuning, make_transition

_WORTH_PROBING = 5  # sweeps. On a large problem, measuring the curvature costs about as many


@kernel
def _latents(series: Series, tile: int) -> Singles:
    return series.latents[tile]


@kernel
def _forces(series: Series, tile: int, _scratch: Singles) -> Singles:
    return series.forces[tile]


@kernel
def _evaluate(position: Floats, target: ExactTarget, series: Series, evaluator: Evaluator) -> State:
    return evaluator.evaluate(position, target, series, evaluator.functions)


_transition = make_transition(_evaluate, _latents, _forces)


@entry_point
def _run_sweeps(
    position: Floats,
    target: ExactTarget,
    series: Series,
    evaluator: Evaluator,
    mass: Mass,
    tuning: Tuning,
    rng: np.random.Generator,
    out: Sweeps,
) -> None:
    target, series, mass = borrowed((target, series, mass))
    scratch = np.zeros((2, *series.latents.shape), np.float32)
    state = _evaluate(position, target, series, evaluator)
    for sweep in range(len(out.draws)):
        state, accepted = _transition(
            position, state, target, series, evaluator, mass, tuning, rng, scratch, out, sweep
        )
        if len(series.latents) and not accepted:  # the forces are those of the proposal
            state = _evaluate(position, target, series, evaluator)


@entry_point
def _evaluate_each(
    positions: Floats, target: ExactTarget, series: Series, evaluator: Evaluator
) -> tuple[Floats, Floats]:
    """The log densities and gradients. A call from Python costs several small evaluations."""
    values, gradients = np.empty(len(positions)), np.empty(positions.shape)
    for at in range(len(positions)):
        state = _evaluate(positions[at], target, series, evaluator)
        values[at] = state.log_density
        for i in range(positions.shape[1]):
            gradients[at, i] = state.gradient[i]
    return values, gradients


class ExactChain(Chain):
    # Many real sources are not quite independent, so some directions are several times as wide as
    # their curvature suggests. Warm-up lengthens the trajectories to suit the widest source.
    path_length = large_path_length = 2.0
    budgets = ((3, 24_000), (1, 2800))

    def __init__(self, problem: ExactProblem, rng: np.random.Generator, search: int = 0) -> None:
        positive = np.append(problem.index["s"], problem.index["r"])
        super().__init__(problem, rng, coordinate_blocks(problem), positive)
        # The wide jitter keeps a long trajectory from always ending opposite to where it began.
        self.tuning = self.tuning._replace(jitter=0.7)
        self.target, self.position = problem.target, problem.start(search)
        (n, rows), order = problem.white.shape, problem.spec.order
        cells, self.noisy = int(problem.missing.sum()), problem.sources * problem.noise
        counts = np.r_[np.full(self.noisy, rows), np.diff([*range(0, cells, rows), cells])]
        sizes = np.bincount(problem.block[order.later], minlength=problem.block.max() + 1)
        none, empty = np.zeros(0, np.int64), np.zeros(0)
        self.series = Series(
            white=problem.white.copy() if cells else problem.white,
            design=np.ascontiguousarray(problem.spec.rows.design.T, np.float32),
            spans=order.spans,
            block_ends=np.r_[0, np.cumsum(sizes)],
            opening=order.opening,
            core=np.ones((len(sizes), problem.sources)),
            bits=np.ones((len(sizes), problem.sources), np.int64),
            cells=BandedCells(none, none, empty, np.zeros(1, np.int64), empty, empty, empty),
            latents=np.zeros((len(counts), 1, rows), np.float32),
            counts=counts.astype(np.int64),
            forces=np.zeros((len(counts), 1, rows), np.float32),
            cross=np.zeros((n, n)),
            sources=np.zeros((problem.sources, rows), np.float32),
        )
        if problem.noise:
            white = problem.white.astype(float)
            self.series.cross[:] = white @ white.T
        self._refit(problem.deviations[problem.missing])
        example = self.position, self.target, self.series, problem.functions
        self.evaluator = Evaluator(function_pointer(evaluate, *example), problem.functions)

    def evaluate(self) -> tuple[float, np.ndarray]:
        values, gradients = self._evaluate_each(self.position[None])
        return values[0], gradients[0]

    def sweep(self, count: int, tuning: Tuning | None = None) -> Sweeps:
        given, result = (self.target, self.series, self.evaluator), self._no_sweeps(count)
        _run_sweeps(self.position, *given, self.mass, tuning or self.tuning, self.rng, result)
        return result

    def latent_variables(self, drawn: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.noisy:
            self.evaluate()
            return {"S": self.series.sources.T * drawn["innovation_scale"]}
        return {"gaps": self._cells() + self.problem.expected}

    def _evaluate_each(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _evaluate_each(positions, self.target, self.series, self.evaluator)

    def _start(self) -> None:
        """Start about two posterior sds from where this chain's search ended."""
        U, s, start = self.problem.index["U"], self.problem.index["s"], self.position.copy()
        self.variances[:] = 1 / self.problem.count  # for the size of the first probes
        self.variances[s] *= start[s] ** 2
        self.set_mass(self._curvatures())
        self._fit_trajectories(start[None], [U], self._coupling())
        self._disperse(np.setdiff1d(U, U.diagonal()))
        if not np.isfinite(self.evaluate()[0]):  # outside a user's prior
            self.position = start

    def _adapt(self, count: int, tuning: Tuning, memory: float) -> None:
        positions, index = self.sweep(count, tuning).positions[count // 4 :], self.problem.index
        self._fit_trajectories(positions, [*index["U"], index["s"]], self._coupling())
        self.typical = positions.mean(axis=0)
        self._refit(self._cells())
        if count >= _WORTH_PROBING or not self.large:
            self.set_mass(self._curvatures(), memory)

    def _curvatures(self) -> list[np.ndarray]:
        here = self.problem, self.target, self.position, self.blocks, self.variances
        return curvatures(*here, self._evaluate_each)

    def _coupling(self) -> float | None:
        return float((self.series.forces**2).sum()) if len(self.series.latents) else None

    def _cells(self) -> np.ndarray:
        """The missing cells' present values, less their centre."""
        if not len(self.series.cells.rows):
            return np.zeros(0)
        shifts, cells = self._law.shifts(self._cell_latents().astype(float)), self.series.cells
        bent = cells.bends != 0
        limits, bends = cells.limits[bent], cells.bends[bent]
        shifts[bent] = limits + bends * np.logaddexp(0, (shifts[bent] - limits) / bends)
        return self._law.mean + shifts

    def _cell_latents(self) -> np.ndarray:
        return self.series.latents[self.noisy :].reshape(-1)[: self.problem.missing.sum()]

    def _refit(self, cells: np.ndarray) -> None:
        """Change the coordinates to suit the present state, which stays as it is.

        The unmixing is measured from its present value, so that its curvature is that of
        independent sources. The missing cells are measured by the law that they have there.
        """
        problem, series, U = self.problem, self.series, self.problem.index["U"]
        if not problem.direct:
            self.target = self.target._replace(origin=self.position[U] @ self.target.origin)
            self.position[U] = np.eye(len(U))
        constants, fixed = problem.constants, problem.spec.mixtures
        core, series.bits[:] = table_resolution(fixed.raw_knots, fixed.raw_bandwidth, problem.count)
        series.core[:] = core * problem.block_scales(self.position)
        if not len(cells):
            return
        split, leftover = problem.split(self.position, self.target), constants.leftover_map
        if problem.noise and len(leftover):
            values, vectors = np.linalg.eigh(split.precision)
            leftover = (vectors * values.clip(0) ** 0.5).T[len(U) :]
        filters, table = self.position[problem.index["phi"]], problem.deviations.copy()
        predictor = constants.predictor(split.P, filters, split.variance**0.5, leftover)
        table[problem.missing] = np.nan
        self._law = law = MissingCells(predictor, table, problem.spec.order.runs)
        table[problem.missing] = law.mean
        series.white[:] = self.target.to_white @ table.T
        shifts, limits, bends = (
            cells - law.mean,
            problem.limits - law.mean,
            problem.sides / law.root[0],
        )
        bent = bends != 0
        beyond = ((shifts - limits)[bent] / bends[bent]).clip(1e-6)
        shifts[bent] = limits[bent] + bends[bent] * inverse_softplus(beyond)
        self._cell_latents()[:] = law.normals(shifts)
        banded = law.rows, law.channels, *law.packed_root(), limits, bends, np.ones(len(bends))
        self.series = series._replace(cells=BandedCells(*banded))
