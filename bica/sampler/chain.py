"""One Markov chain: its state, its warm-up and its sweeps."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bica.sampler import curvature
from bica.sampler.moves import STATISTICS, Mass, Pace, run_sweeps
from bica.sampler.problem import Problem
from bica.sampler.tables import table_resolution
from bica.sampler.tiles import make_rows, update_cross

_NO_TALLY = np.zeros((0, 0, 0, 0), np.float32)
_MOST_LEAPS = int(os.environ.get("ML", 40))
DUR = float(os.environ.get("DUR", 1.4))
SOFT = float(os.environ.get("SOFT", 2))

class Sweeps(NamedTuple):
    positions: np.ndarray
    draws: np.ndarray
    statistics: np.ndarray


class Chain:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        count, m = len(problem.values), len(problem.target.knots)
        x = problem.pilot_rows
        self.rows = make_rows(x, x[:, :m], rng.standard_normal((count, m), np.float32), np.ones(m))
        self.target = problem.target._replace(softness=np.full(m, count**-0.5))
        self.position = problem.position(problem.start, problem.prior.start, self.target.softness)
        self.pace = Pace(np.array([0.3, 0.7]), DUR, _MOST_LEAPS, 0.0)
        self.blocks = curvature.coordinate_blocks(problem)
        self.curvatures = [np.tile(np.eye(b.shape[1]), (len(b), 1, 1)) for b in self.blocks]
        self.mass: Mass = curvature.mass_matrix(problem, self.blocks, self.curvatures)
        self._resolve_tables(self.position[None], np.zeros((1, m)))

    def sweep(self, count: int, pace: Pace | None = None, totals: np.ndarray = _NO_TALLY) -> Sweeps:
        widths = (self.problem.size, self.problem.draw_size, len(STATISTICS))
        result = Sweeps(*(np.empty((count, width)) for width in widths))
        run_sweeps(
            self.position,
            self.target,
            self.rows,
            self.problem.prior.function,
            self.mass,
            pace or self.pace,
            self.rng,
            *result,
            totals,
        )
        return result

    def warm_up(self, sweeps: int) -> Iterator[int]:
        """Adapt over windows that grow, yielding the number of sweeps in each."""
        problem = self.problem
        self.position[problem.index["s"]] *= np.exp(self.rng.uniform(-0.5, 0.5))
        self._adapt(3, self.pace._replace(most_leaps=0, gain=0.5), memory=0)
        variances = curvature.mass_variances(self.mass, problem.size)
        Z = problem.index["Z"]
        off = Z[~np.eye(*Z.shape, dtype=bool)]
        self.position[off] += 2 * np.sqrt(variances[off]) * self.rng.standard_normal(len(off))
        windows = np.diff(np.ceil(sweeps * np.array([0, 0.04, 0.1, 0.2, 0.4, 0.75, 1])).astype(int))
        for at, count in enumerate(windows[:-1]):
            if count:
                leaps = _MOST_LEAPS if at > 1 else 12
                self._adapt(count, self.pace._replace(gain=(0.8, 0.6, 0.4, 0.3, 0.2)[at], most_leaps=leaps), memory=0.3 * (at > 2))
            yield count
        if windows[-1]:
            steps = self.sweep(windows[-1], self.pace._replace(gain=0.15)).statistics[:, 4]
            self.pace.steps[0] = np.exp(np.log(steps[len(steps) // 3:]).mean())
        yield windows[-1]

    def _adapt(self, count: int, pace: Pace, memory: float) -> None:
        problem, index = self.problem, self.problem.index
        totals = np.zeros((3, *self.rows.shifts.shape), np.float32)
        window = self.sweep(count, pace, totals)
        positions = window.positions[count // 4 :]
        smoothing = window.draws[count // 4 :, index["t"]]
        self._fit_guide(totals / count)
        self._resolve_tables(positions, smoothing)
        if self.target.standardize:
            softness = SOFT * self.rows.guide_variance * (2 / len(problem.values)) ** 0.5
            self.target = self.target._replace(softness=softness)
            problem.set_smoothing(positions, smoothing, softness)
            self.position = positions[-1].copy()
        self.sweep(2, pace._replace(most_leaps=0))  # u has a new meaning under a new guide

        arguments = (problem, self.target, self.rows, self.blocks, positions)
        self.curvatures = [
            memory * old + (1 - memory) * (fisher + prior)
            for old, fisher, prior in zip(
                self.curvatures,
                curvature.fisher_information(*arguments),
                curvature.prior_curvature(*arguments),
                strict=True,
            )
        ]
        self.mass = curvature.mass_matrix(problem, self.blocks, self.curvatures)
        ratios = positions.var(axis=0) / (curvature.mass_variances(self.mass, problem.size) + 1e-300)
        self.ratios = ratios
        slowest = max(1, ratios[index["s"]].mean(), ratios[index["Z"]].mean())
        self.pace = self.pace._replace(duration=DUR * slowest**0.5)

    def _fit_guide(self, means: np.ndarray) -> None:
        """Choose V and a so that, on average, a row's log weight has no slope or curvature in v."""
        rows = self.rows
        shifts, scores, squares = means
        m = len(rows.guide_variance)
        information = squares.sum(axis=(0, 2), dtype=float) / rows.counts.sum()
        rows.guide_variance[:] = 1 / np.maximum(information, 1)
        rows.tiles[:, -2 * m : -m] += shifts + rows.guide_variance[:, None] * scores
        update_cross(rows)

    def _resolve_tables(self, positions: np.ndarray, smoothing: np.ndarray) -> None:
        variances = self.target.kernel_variances + 0.5 * smoothing.min(axis=0)[:, None]
        core, bits = table_resolution(self.target.knots, variances**0.5, len(self.problem.values))
        self.rows.core[:], self.rows.bits[:] = core, bits
