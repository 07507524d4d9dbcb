"""Runs chains side by side in threads, which the kernels allow by releasing the GIL."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import numpy as np

from bica.sampler.chain import Chain
from bica.sampler.problem import Problem

# Work is counted in cells (rows times sources) visited by one gradient, plus a cost for each table.
_TABLE_COST = 750
_CHUNK_WORK = 10**7
_BUDGET_WORK = 8 * 10**8
_LEAST_BUDGET_GRADIENTS = 8000


class Runner:
    """Chains, and the draws that they have made so far.

    Each chain has its own generator and works in chunks of a size fixed by the problem, so
    neither the number of threads nor the speed of the machine affects a draw.
    """

    def __init__(
        self, problem: Problem, seeds: np.ndarray, threads: int, report: Callable[[int], None]
    ) -> None:
        self.chains = [Chain(problem, np.random.default_rng(seed)) for seed in seeds]
        self.threads, self.report = threads, report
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
        gradients = max(_BUDGET_WORK / self._gradient_work, _LEAST_BUDGET_GRADIENTS)
        return int(np.clip(round(gradients / self._sweep_gradients(), -2), 200, 20_000))

    def warm_up(self, sweeps: int) -> None:
        self._run([chain.warm_up(sweeps) for chain in self.chains])

    def extend(self, total: int) -> None:
        size = int(np.ceil(_CHUNK_WORK / self._gradient_work / self._sweep_gradients()))
        counts = np.diff([*range(self.count, total, size), total])

        def job(chain: Chain, chunks: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[int]:
            for count in counts:
                chunks.append(chain.sweep(count)[1:])
                yield count

        self._run([*map(job, self.chains, self._chunks)])

    def _sweep_gradients(self) -> float:
        paces = [chain.pace for chain in self.chains]
        return float(np.mean([2 + min(p.duration / p.steps[0], p.most_leaps) for p in paces]))

    def _run(self, jobs: list[Iterator[int]]) -> None:
        """Advance the jobs in turn, so that an interrupt finds them about equally far on."""
        pool = ThreadPoolExecutor(self.threads)
        try:
            running = {pool.submit(next, job, 0): job for job in jobs}
            while running:
                for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                    job = running.pop(future)
                    if count := future.result():
                        self.report(count)
                        running[pool.submit(next, job, 0)] = job
        finally:
            pool.shutdown(cancel_futures=True)
