"""A chain of the model with memory, or without noise: its kernels, missing cells and curvature."""

import numpy as np

from bica.densities.cubics import table_resolution
from bica.gaps.across_rows import MissingCells
from bica.likelihood.exact.problem import ExactProblem
from bica.likelihood.exact.series import BandedCells, Series
from bica.likelihood.exact.target import ExactTarget, evaluate
from bica.likelihood.interface import LogPrior
from bica.matrices import Floats, Singles, entry_point, kernel
from bica.sampler.adaptation import LARGEST_DENSE, Chain, absolute
from bica.sampler.dynamics import Mass
from bica.sampler.hmc import Sweeps, Tuning, make_transition

_STIFFEST = 2.5  # the most curvature, as a multiple of the mass, that one source's row may have
_LEAST_WEIGHT_MASS = 0.1  # as a share of the most curvature that a weight's root can have
# A weight that few rows depend on is far from Gaussian, and all the weights' energy errors add up.
# Beyond this many they are made heavier in proportion, so that they do not set the step for A.
_MOST_NIMBLE_WEIGHTS = 60
_NUDGE = 0.5  # of a posterior sd, by which a probe of the curvature moves a coordinate


@kernel
def _latents(series: Series, tile: int) -> Singles:
    return series.latents[tile]


@kernel
def _forces(series: Series, tile: int, _scratch: Singles) -> Singles:
    return series.forces[tile]


_transition = make_transition(evaluate, _latents, _forces)


@entry_point
def _run_sweeps(
    position: Floats,
    target: ExactTarget,
    series: Series,
    log_prior: LogPrior,
    mass: Mass,
    tuning: Tuning,
    rng: np.random.Generator,
    out: Sweeps,
) -> tuple[float, Floats]:
    """Fill `out`, and return the log density and its gradient at the end."""
    scratch = np.zeros((2, *series.latents.shape), np.float32)
    state = evaluate(position, target, series, log_prior)
    for sweep in range(len(out.draws)):
        state, accepted = _transition(
            position, state, target, series, log_prior, mass, tuning, rng, scratch, out, sweep
        )
        if len(series.latents) and not accepted:  # the forces are those of the proposal
            state = evaluate(position, target, series, log_prior)
    return state.log_density, state.gradient


class ExactChain(Chain):
    # Many real sources are not quite independent, so some directions are several times as wide as
    # their curvature suggests. Long trajectories cross those far faster than many short ones.
    path_length, large_path_length = 2.0, 4.0
    budgets = ((3, 24_000), (1, 2800))

    def __init__(self, problem: ExactProblem, rng: np.random.Generator, search: int = 0) -> None:
        positive = np.append(problem.index["s"], problem.index["r"])
        super().__init__(problem, rng, _coordinate_blocks(problem), positive)
        # The wide jitter keeps a long trajectory from always ending opposite to where it began.
        self.tuning = self.tuning._replace(jitter=0.7)
        self._dense = len(self.blocks) == 3
        self.target, self.position = problem.target, problem.start(search)
        (n, rows), order = problem.white.shape, problem.order
        cells, self.noisy = int(problem.missing.sum()), n * bool(problem.noise)
        counts = np.r_[np.full(self.noisy, rows), np.diff([*range(0, cells, rows), cells])]
        sizes = np.bincount(problem.block[order.later], minlength=problem.block.max() + 1)
        none = np.zeros(0, np.int64)
        self.series = Series(
            white=problem.white.copy() if cells else problem.white,
            spans=order.spans,
            block_ends=np.r_[0, np.cumsum(sizes)],
            opening=order.opening,
            core=np.ones((len(sizes), problem.sources)),
            bits=np.ones((len(sizes), problem.sources), np.int64),
            cells=BandedCells(none, none, np.zeros(0), np.zeros(1, np.int64)),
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

    def evaluate(self) -> tuple[float, np.ndarray]:
        return self._run(self.position, self.tuning, self._no_sweeps(0))

    def sweep(self, count: int, tuning: Tuning | None = None) -> Sweeps:
        self._run(self.position, tuning or self.tuning, result := self._no_sweeps(count))
        return result

    def latent_variables(self, drawn: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.noisy:
            self.evaluate()
            return {"S": self.series.sources.T * drawn["innovation_scale"]}
        return {"gaps": self._cells() + self.target.centre[self.series.cells.channels]}

    def _run(self, position: np.ndarray, tuning: Tuning, out: Sweeps) -> tuple[float, np.ndarray]:
        given = self.target, self.series, self.problem.prior.function
        return _run_sweeps(position, *given, self.mass, tuning, self.rng, out)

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
        watched = [index["s"]] if self.large else [*index["U"], index["s"]]
        self._fit_trajectories(positions, watched, self._coupling())
        self._refit(self._cells())
        self.set_mass(self._curvatures(), memory)

    def _coupling(self) -> float | None:
        return float((self.series.forces**2).sum()) if len(self.series.latents) else None

    def _cells(self) -> np.ndarray:
        """The missing cells' present values, less their centre."""
        if not len(self.series.cells.rows):
            return np.zeros(0)
        return self._law.mean + self._law.shifts(self._cell_latents().astype(float))

    def _cell_latents(self) -> np.ndarray:
        return self.series.latents[self.noisy :].reshape(-1)[: self.problem.missing.sum()]

    def _refit(self, cells: np.ndarray) -> None:
        """Change the coordinates to suit the present state, which stays as it is.

        The unmixing is measured from its present value, so that its curvature is that of
        independent sources. The missing cells are measured by the law that they have there.
        """
        problem, series, U = self.problem, self.series, self.problem.index["U"]
        self.target = self.target._replace(origin=self.position[U] @ self.target.origin)
        self.position[U] = np.eye(len(U))
        constants = problem.constants
        core, series.bits[:] = table_resolution(
            constants.raw_knots, constants.raw_bandwidth, problem.count
        )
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
        self._law = law = MissingCells(predictor, table, problem.order.runs)
        table[problem.missing] = law.mean
        series.white[:] = self.target.to_white @ table.T
        self._cell_latents()[:] = law.normals(cells - law.mean)
        self.series = series._replace(cells=BandedCells(law.rows, law.channels, *law.packed_root()))

    def _curvatures(self) -> list[np.ndarray]:
        """The curvature given the latents: by differences of the gradient, or else by formulas.

        But for the determinant, the likelihood is a sum over sources. So with many of them, one
        probe moves the same coordinate of every source.
        """
        index, gradient = self.problem.index, self.evaluate()[1]

        def probe(coordinates: np.ndarray) -> np.ndarray:
            """The fall in the gradient for a unit step in each of those coordinates."""
            trial, nudge = self.position.copy(), _NUDGE * self.variances[coordinates].min() ** 0.5
            trial[coordinates] += nudge
            value, moved = self._run(trial, self.tuning, self._no_sweeps(0))
            return (gradient - moved) / nudge if np.isfinite(value) else 0 * gradient

        floor, (first, *_, singles) = self._floor(), self.blocks
        if self._dense:
            found = [np.array([[probe(at)[first[0]] for at in first.T]])]
        else:
            m, own = self.problem.sources, np.hstack([index["U"], index["phi"]])
            by_source = np.array([probe(at)[own] for at in own.T]).swapaxes(0, 1)
            power = self.problem.count - m - self.problem.white.shape[0]  # of the determinant
            by_source[range(m), range(m), :m] -= power * (1 - np.eye(m))
            by_source = absolute(by_source)
            found = self._assemble(by_source, power)
        diagonal = np.zeros(self.problem.size)
        if not self._dense:  # the prior on A can be far firmer about a large source than its tie
            diagonal[index["xi"]] = probe(index["xi"])[index["xi"]] - 1
        for at in np.intersect1d(
            singles, np.append(index["s"], index["hyper"][self._by_block() :])
        ):
            diagonal[at] = abs(probe(np.array([at]))[at])
        found += [self._weight_curvature(), diagonal[singles][:, :, None]]
        found = [
            absolute(curvature) + floor[block][:, :, None] * np.eye(block.shape[1])
            for curvature, block in zip(found, self.blocks, strict=True)
        ]
        found[-2] *= max(1, index["r"].size / _MOST_NIMBLE_WEIGHTS)
        return found

    def _assemble(self, by_source: np.ndarray, power: float) -> list[np.ndarray]:
        """The blocks for pairs, and for each source's scale and filter, from each source's own
        curvature. `power` is that of the determinant, which joins the two entries of a pair."""
        m = len(by_source)
        h, upper = np.einsum("ijj->ij", by_source[:, :m, :m]), np.triu_indices(m, 1)
        # Pairs overlook that a few bursts can hold most of a source's curvature.
        root = np.sqrt(h + 1)[:, :, None]
        stiffness = np.linalg.eigvalsh(by_source[:, :m, :m] / root / root.swapaxes(1, 2))[:, -1:]
        h = h * np.maximum(stiffness / _STIFFEST, 1)
        pairs = np.full((len(upper[0]), 2, 2), float(power))
        pairs[:, 0, 0], pairs[:, 1, 1] = h[upper], h.T[upper]
        own = np.array([np.r_[j, m : by_source.shape[1]] for j in range(m)])
        return [pairs, by_source[np.arange(m)[:, None, None], own[:, :, None], own[:, None, :]]]

    def _weight_curvature(self) -> np.ndarray:
        """For each source's r: the Fisher information by quadrature, and that of the two ties."""
        knots, widths = self.problem.constants.raw_knots, self.problem.constants.raw_bandwidth
        r, target = self.position[self.problem.index["r"]], self.target
        r = r / np.linalg.norm(r, axis=1, keepdims=True)
        nodes, weights = np.polynomial.hermite_e.hermegauss(7)
        points = knots[:, :, None, None] + widths[:, :, None, None] * nodes[:, None]
        scaled = (points - knots[:, None, None]) / widths[:, None, None]
        kernels = np.exp(-0.5 * scaled**2) / widths[:, None, None]  # (source, knot, node, knot)
        ratios = kernels / (kernels @ r[:, None, :, None] ** 2 + 1e-300)
        overlap = weights / weights.sum() @ ratios * r[:, :, None] * r[:, None]
        stretch = r * target.heights / target.frame_sd[0, :, None]
        ties = stretch[:, :, None] * stretch[:, None]
        return 4 * (target.densities.radial_precision * overlap + ties)

    def _by_block(self) -> int:
        return sum(at.size for at in self.problem.by_block.values())

    def _floor(self) -> np.ndarray:
        """What is added to the probes' curvature, and all of it for coordinates with no probe."""
        problem, index, rows = self.problem, self.problem.index, self.problem.count
        floor, split = np.ones(problem.size), problem.split(self.position, self.target)
        # Two sources that nothing tells apart turn freely, but their coordinates are not straight.
        floor[index["U"]] = rows**0.5
        floor[index["s"]] = 0.1 / self.position[index["s"]].clip(0.01) ** 2
        floor[index["r"]] = _LEAST_WEIGHT_MASS * 4 * problem.mixtures.radial_precision
        if not self._dense:
            outside = np.diag(split.precision)[problem.sources :] * rows * bool(problem.noise)
            floor[index["H"]] += outside + self.target.outside_precision
        if problem.by_block:
            sizes = rows * problem.mixtures.shares[:, None]
            tilts, scales = (index["hyper"][at] for at in problem.by_block.values())
            weights = self.position[index["r"]] ** 2 * np.exp(self.position[tilts])
            floor[tilts] += sizes[:, None] * (weights / weights.sum(axis=2, keepdims=True) + 0.03)
            floor[scales] += 3 * sizes + 1 / (self.position[scales].var(axis=0) + 0.01)
        return floor


def _coordinate_blocks(problem: ExactProblem) -> list[np.ndarray]:
    """One dense block, or else one for each pair of sources and for each source's scale and
    filter. Then come each source's weights, and last the coordinates that stand alone."""
    index = problem.index
    varying = index["hyper"][: sum(at.size for at in problem.by_block.values())]
    every, U = np.arange(problem.size), index["U"]
    blocks = [np.setdiff1d(every, np.append(index["r"], varying))[None]]
    if blocks[0].size > LARGEST_DENSE:
        upper = np.triu_indices(len(U), 1)
        pairs = np.column_stack([U[upper], U[upper[::-1]]])
        blocks = [pairs, np.column_stack([U.diagonal(), index["phi"]])]
    blocks.append(index["r"])
    return [*blocks, np.setdiff1d(every, np.concatenate([x.ravel() for x in blocks]))[:, None]]
