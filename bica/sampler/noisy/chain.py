"""A chain of the noisy model of independent rows: its guide, tables, missing cells and start."""

import numpy as np

from bica.compiling import function_pointer
from bica.densities.cubics import table_resolution
from bica.likelihood.noisy.problem import NoisyProblem
from bica.likelihood.noisy.rows import update_cross
from bica.likelihood.noisy.target import evaluate, raw_parameters
from bica.likelihood.noisy.tiles import Layout
from bica.likelihood.prior import Evaluator
from bica.model.mixtures import raw_mixtures
from bica.sampler.adaptation import Chain
from bica.sampler.hmc import Sweeps, Tuning
from bica.sampler.noisy import curvature
from bica.sampler.noisy.imputation import NO_CELLS, fit_cells
from bica.sampler.noisy.moves import evaluate_batch, run_sweeps

_NO_TALLY = np.zeros((0, 0, 0, 0), np.float32)
_NEGLIGIBLE_COUPLING = 1e-4  # of u's squared force, for each cell, against the prior's 1
_WALL_WIDTH = 2.0  # standard errors of t: the wall is then no stiffer than the likelihood
_GROUPS_PER_COORDINATE = (4, 10)  # early and late in warm-up


class NoisyChain(Chain):
    def __init__(self, problem: NoisyProblem, rng: np.random.Generator, search: int = 0) -> None:
        positive = np.append(problem.index["s"], problem.index["r"])
        super().__init__(problem, rng, curvature.coordinate_blocks(problem), positive)
        self.search = search
        count, m = problem.count, problem.sources
        self.layout = Layout(
            problem.block, problem.pilot_rows.shape[1] + len(problem.index["z"]) + 2 * m
        )
        self.rows = self.layout.rows(
            problem.pilot_rows,
            problem.spec.rows.design,
            rng.standard_normal((count, m), np.float32),
        )
        self.target = problem.target._replace(wall_width=np.full(m, count**-0.5))
        if self.large:  # lending makes u matter more, and a large problem would rather hold u still
            self.target = self.target._replace(most_lent=0.0)
        self.position = problem.position(problem.initial, self.target.wall_width)
        self._resolve_tables(self.position, np.zeros((1, m)))
        example = self.position, self.target, self.rows, 0, problem.functions
        self.evaluator = Evaluator(function_pointer(evaluate, *example), problem.functions)
        self.cells = NO_CELLS
        self._fit_cells(self.position)

    def evaluate(self) -> tuple[float, np.ndarray]:
        """The log density and its gradient here. Also brings the rows' outputs up to date."""
        values, gradients = evaluate_batch(
            self.position[None], self.target, self.rows, self.evaluator
        )
        return values[0], gradients[0]

    def sweep(
        self, count: int, tuning: Tuning | None = None, totals: np.ndarray = _NO_TALLY
    ) -> Sweeps:
        result = self._no_sweeps(count)
        state = (self.position, self.target, self.rows, self.cells, self.evaluator)
        run_sweeps(*state, self.mass, tuning or self.tuning, self.rng, result, totals)
        return result

    def latent_variables(self, drawn: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """S. Each kernel is drawn given v, and then the sources are Gaussian given the row."""
        densities = raw_mixtures(self.problem.spec, drawn)
        theta, knots, variances = (
            np.reshape(x, (-1, *drawn["theta"].shape)) for x in densities[:3]
        )
        self.evaluate()
        rows, m, block = self.rows, self.problem.sources, self.problem.block
        v = self.layout.gather(rows.tiles[:, -2 * m : -m] + rows.shifts)
        total = variances + rows.moved[:, None]
        with np.errstate(divide="ignore"):
            odds = np.log(theta / total**0.5)[block]
        odds -= 0.5 * (v[:, :, None] - knots[block]) ** 2 / total[block]
        at = block[:, None], range(m), (odds + self.rng.gumbel(size=odds.shape)).argmax(axis=2)
        raw, _, psi = raw_parameters(self.position, self.target)
        x = self.layout.gather(rows.tiles[:, : len(psi)]) @ self.target.basis - raw[m]
        x, B = x - self.problem.spec.rows.design @ raw[m + 1 :], rows.B[:, : len(psi)]
        weighted, own = B / psi, 1 / variances[at]
        pull = self.rng.normal(x, psi**0.5) @ weighted.T
        pull += own * self.rng.normal(knots[at], own**-0.5)
        precision = weighted @ B.T + own[:, :, None] * np.eye(m)
        sources = np.linalg.solve(precision, pull[:, :, None])[:, :, 0]
        return {"S": (sources - densities.location) / densities.spread}

    def _start(self) -> None:
        """Start about two posterior sds from where this chain's search ended."""
        self._adapt(3, self.tuning._replace(max_steps=0, adaptation_rate=0.5), memory=0)
        problem, start = self.problem, self.position.copy()
        Z, s, t = (problem.index[name] for name in "Zst")
        noise = problem.source_noise(start)
        self.position[Z] = np.linalg.solve(problem.pilot.searches[self.search].T, start[Z])
        self._disperse(np.setdiff1d(Z, Z.diagonal()))
        sd = np.sqrt(self.variances)
        self.position[s] *= np.exp(
            np.minimum(2 * sd[s] / start[s], 0.7) * self.rng.uniform(-1, 1, len(s))
        )
        self.position[t] += problem.source_noise(self.position) - noise
        if not np.isfinite(self.evaluate()[0]):  # outside a user's prior
            self.position = start

    def _fit_cells(self, position: np.ndarray) -> None:
        if gaps := self.problem.gaps:
            raw, _, psi = raw_parameters(position, self.target)
            B, offset = raw[: self.problem.sources], raw[self.problem.sources]
            stand_in = offset, B.T @ B + np.diag(psi)
            where = self.layout, self.rows, self.target.basis
            cells = fit_cells(gaps, self.problem.bounds, *where, *stand_in)
            # Among many channels, the rest of its row all but fixes a missing cell.
            easy = self.large and not self.problem.spec.rows.gauges
            self.cells = cells._replace(rounds=1) if easy else cells

    def _adapt(self, count: int, tuning: Tuning, memory: float) -> None:
        """Sweep, then refit the guide, tables, mass matrix and trajectories to those sweeps."""
        problem, index = self.problem, self.problem.index
        totals = np.zeros((3, *self.rows.shifts.shape), np.float32)
        window = self.sweep(count, tuning, totals)
        positions, drawn = window.positions[count // 4 :], window.draws[count // 4 :]
        smoothing = problem.parameters(drawn).get("smoothing", np.zeros((1, problem.sources)))
        self._fit_guide(totals / count)
        self._resolve_tables(positions[-1], smoothing)
        self.typical = positions.mean(axis=0)
        self._fit_cells(self.typical)
        if self.target.standardize:
            # The standard error of a variance of V, which is how finely the data measure t.
            V = self.target.densities.shares @ self.rows.guide_variance
            wall_width = _WALL_WIDTH * V * (2 / problem.count) ** 0.5
            self.target = self.target._replace(wall_width=wall_width)
            for position, value in zip(positions, smoothing, strict=True):
                problem.set_smoothing(position, value, wall_width)
            self.position = positions[-1].copy()
        self.sweep(2, tuning._replace(max_steps=0))  # u has a new meaning under a new guide

        fisher = curvature.fisher_information(self, positions, _GROUPS_PER_COORDINATE[memory > 0])
        self.set_mass(
            [*map(np.add, fisher, curvature.prior_curvature(self, positions), strict=True)], memory
        )
        coupling = float(((self.rows.L[self.rows.blocks] @ self.rows.slopes) ** 2).sum())
        if self.large and coupling < _NEGLIGIBLE_COUPLING * problem.count * problem.sources:
            self._fit_trajectories(positions, [index["Z"]], None)
        else:
            self._fit_trajectories(positions, [index["Z"], index["s"]], coupling)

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
