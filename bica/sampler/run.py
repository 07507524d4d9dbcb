"""Runs chains side by side in threads, which the kernels allow by releasing the GIL."""

from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import pymc as pm
from rich.progress import Progress

from bica.likelihood.direct import narrow
from bica.likelihood.exact.problem import ExactProblem
from bica.likelihood.noisy.problem import NoisyProblem
from bica.likelihood.problem import Problem
from bica.likelihood.widening import Widening, widening_for
from bica.model.graph import ICAModel
from bica.model.spec import Inflation
from bica.pilot.labels import match_labels
from bica.sampler.adaptation import Chain
from bica.sampler.exact.chain import ExactChain
from bica.sampler.hmc import STATISTICS
from bica.sampler.noisy.chain import NoisyChain

# Work is counted in cells (rows times sources) visited by one gradient, plus a cost for each table.
_TABLE_COST = 750
_CHUNK_WORK = 4 * 10**7  # a fraction of a second, so that Ctrl-C is answered promptly
_BUDGET_WORK = 8 * 10**8  # several seconds for each chain
_LEAST_ACCEPTANCE = 0.6  # far enough below the tuned 0.8 not to be chance
_LEAST_CENTRING = 20  # draws in each chain, even where no warm-up is asked for
_MOST_WIDENING_SWEEPS = 5000  # only ends the wait of a chain that does not move
_MOST_DIVERGENT = 0.005  # half of what would deny convergence


def read_model(model: pm.Model, biased: bool = False) -> Problem:
    """`biased` allows for an error in A that the model cannot see: see `likelihood.bias`."""
    if not isinstance(model, ICAModel):
        raise ValueError(
            "The tuned sampler needs a model made by bica.build_model, or its copy. For one that "
            "pm.do or pm.observe has changed, use PyMC's own samplers."
        )
    match_labels(model)
    exact = model.spec.exact
    return NoisyProblem(model, biased) if exact is None else ExactProblem(model, exact, biased)


def new_chain(problem: Any, rng: np.random.Generator, number: int) -> Chain:
    """Chains take the pilot's independent searches in turn as their starts."""
    kind = NoisyChain if isinstance(problem, NoisyProblem) else ExactChain
    return kind(problem, rng, number % len(problem.pilot.searches))


class Runner:
    """Chains, and the draws that they have made so far.

    Each chain has its own generator and works in chunks of a size fixed by the problem, so
    neither the number of threads nor the speed of the machine affects a draw.
    """

    def __init__(
        self, problem: Problem, seeds: np.ndarray, threads: int, progress: Progress
    ) -> None:
        self.chains = [
            new_chain(problem, np.random.default_rng(x), at) for at, x in enumerate(seeds)
        ]
        self.threads, self.progress = threads, progress
        self.tuned = 0  # the most sweeps of a chain that are not draws
        self._gradient_work = problem.sources * (
            problem.count + _TABLE_COST * (problem.block.max() + 1)
        )
        self._chunks: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in seeds]

    @property
    def count(self) -> int:
        """The number of draws that every chain has."""
        return min(sum(len(draws) for draws, _ in chunks) for chunks in self._chunks)

    def results(self) -> tuple[np.ndarray, np.ndarray]:
        """Draws and statistics, as (chain, draw, column)."""
        count = self.count
        draws, statistics = (
            np.array(
                [np.vstack([chunk[part] for chunk in chunks])[:count] for chunks in self._chunks]
            )
            for part in range(2)
        )
        return draws, statistics

    def budget(self) -> int:
        """The most draws a chain may make unless the user says otherwise."""
        chain = self.chains[0]
        multiple, least = chain.budgets[chain.large]
        gradients = max(multiple * _BUDGET_WORK / self._gradient_work, least)
        return int(np.clip(round(gradients / self._sweep_gradients(), -1), 150, 20_000))

    def warm_up(self, sweeps: int) -> None:
        self.tuned = sweeps
        self._run([chain.warm_up(sweeps) for chain in self.chains], "Warming up", sweeps)

    def struggling(self) -> list[int]:
        """The chains that have left the region that they were tuned for."""
        by_chain = dict(zip(STATISTICS, self.results()[1].mean(axis=1).T, strict=True))
        diverging = np.minimum(by_chain["diverging"], by_chain["diverging"].mean())
        rejecting = by_chain["acceptance_rate"] < _LEAST_ACCEPTANCE
        return np.flatnonzero(rejecting | (diverging > _MOST_DIVERGENT)).tolist()

    def retune(self, which: list[int], sweeps: int) -> None:
        """Adapt those chains again, and count their draws so far as warm-up."""
        self._run([self.chains[at].retune(sweeps) for at in which], "Tuning again", sweeps)
        self._drop_draws(which, sweeps)

    def widen(self, inflation: Inflation, sweeps: int) -> None:
        """Correct the likelihood, about the centre of some draws of the plain posterior. An error
        in that centre moves the corrected posterior by a share of 1 - 1 / factor of it."""
        self.extend(max(round(sweeps * (1 - inflation.mixing.max() ** -0.5)), _LEAST_CENTRING))
        problem, draws = self.chains[0].problem, np.concatenate(self.results()[0])
        at, stiff = problem.priors.at, bool(problem.added.used or problem.direct)
        sweeps = max(sweeps, _LEAST_CENTRING) * stiff
        self._drop_draws(range(len(self.chains)), sweeps)
        rows, sigma = draws[:, : at.sigma], draws[:, at.sigma : at.theta]
        goal = widening_for(rows, sigma, problem.basis, inflation)
        for chain in self.chains:
            (_widen_in_place if problem.direct else _widen_within_support)(chain, goal)
        if sweeps:  # a user's terms may be stiff, and are now stiffer in the sampler's coordinates
            self._run([x.retune(sweeps, caution=0) for x in self.chains], "Tuning again", sweeps)

    def _drop_draws(self, which: Iterable[int], other_sweeps: int) -> None:
        self.tuned += self.count + other_sweeps
        for at in which:
            self._chunks[at] = []

    def extend(self, total: int) -> None:
        size = int(np.ceil(_CHUNK_WORK / self._gradient_work / self._sweep_gradients()))

        def job(chain: Chain, chunks: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[int]:
            for made in range(sum(len(draws) for draws, _ in chunks), total, size):
                chunks.append(chain.sweep(count := min(size, total - made))[1:])
                yield count

        jobs = [*map(job, self.chains, self._chunks, strict=True)]
        self._run(jobs, f"Drawing up to {total:,}", total - self.count)

    def _sweep_gradients(self) -> float:
        tunings = [chain.tuning for chain in self.chains]
        return float(
            np.mean([1 + min(p.path_length / p.step_sizes[0], p.max_steps) for p in tunings])
        )

    def _run(self, jobs: list[Iterator[int]], description: str, sweeps: int) -> None:
        """Advance the jobs in turn, so that an interrupt finds them about equally far on."""
        task = self.progress.task_ids[0]
        self.progress.update(task, description=description, completed=0, total=len(jobs) * sweeps)
        pool = ThreadPoolExecutor(self.threads)
        try:
            running = {pool.submit(next, job, 0): job for job in jobs}
            while running:
                for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                    job = running.pop(future)
                    if count := future.result():
                        self.progress.advance(task, count)
                        running[pool.submit(next, job, 0)] = job
        finally:
            pool.shutdown(cancel_futures=True)


def _set_widening(chain: Chain, widening: Widening) -> None:
    chain.target = chain.target._replace(priors=chain.target.priors._replace(widening=widening))


def _widen_in_place(chain: Chain, goal: Widening) -> None:
    """The chain keeps its A, and its position and walls move to suit."""
    mixing = chain.problem.pilot.mixing
    narrow(goal, chain.position[: mixing.size].reshape(mixing.shape))
    _set_widening(chain, goal)
    chain.walls = chain.problem.walls(goal)
    chain.set_mass(chain.curvatures)


def _widen_within_support(chain: Chain, goal: Widening) -> None:
    """Go as far towards the goal as leaves the chain inside the prior's bounds, let it move, and
    so on."""
    reached = 0.0
    for _ in range(_MOST_WIDENING_SWEEPS):
        for share in [*(1 - (1 - reached) * (1 - 0.25 ** np.arange(4))), reached]:
            part = goal._replace(excess=share * goal.excess, noise_excess=share * goal.noise_excess)
            _set_widening(chain, part)
            if np.isfinite(chain.evaluate()[0]):
                break
        if (reached := share) == 1:
            return
        chain.sweep(1)
    raise RuntimeError(
        "The likelihood could not be corrected for misfit, because a chain is stuck at a bound of "
        "the prior. Pass correction=False for the model's plain posterior."
    )
