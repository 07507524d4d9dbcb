"""From a model to aligned draws: run the tuned sampler until they suffice."""

import time
import warnings
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import joblib
import numpy as np
import pymc as pm
import xarray as xr
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from bica.arguments import check_count
from bica.data.limits import require_memory
from bica.data.wording import listed
from bica.likelihood.problem import Problem
from bica.posterior.collect import data_groups, draw_groups, mixing_and_noise
from bica.posterior.rows import log_likelihood_group
from bica.posterior.storage import findings_text
from bica.sampler.adaptation import MOST_RETUNES, default_tune
from bica.sampler.hmc import STATISTICS
from bica.sampler.run import Runner, read_model
from bica.trust.assumptions import departure_sentences
from bica.trust.convergence import Convergence, assess
from bica.trust.verdicts import judge

_GROWTH = 1.25  # of the chains in each round: the shortfall is too noisy to ask for a longer stride


def sample(
    model: pm.Model | None = None,
    *,
    draws: int | None = None,
    max_draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    correction: bool = True,
    log_likelihood: bool = False,
    n_jobs: int | None = None,
    random_state: Any = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw from the posterior of a model made by `build_model`.

    Ctrl-C after warm-up stops the chains and returns their draws so far. A `ConvergenceWarning`
    says if the chains have not converged, and names any source that is not identified.

    Parameters
    ----------
    model : pymc.Model, optional
        By default the model in context. Potentials and variables added to it are honoured.
    draws : int, optional
        Draws in each chain. By default the chains go on until sigma and every identified
        source's row of A have R-hat <= 1.01 and bulk ESS >= 400 (1.05 and 100 if A has over 250
        entries), or until `max_draws`.
    max_draws : int, optional
        The budget in each chain: by default from 20,000 on small data down to 150 on large.
        Unless it is given, chains that would need many times the budget stop early, as "stalled",
        and a source that the budget cannot bring to those goals loses its verdict.
    tune : int, optional
        Warm-up sweeps in each chain. If this and `draws` are left out, a chain that goes on to
        reject or diverge often is tuned again, and its draws until then are dropped.
    chains : int
    correction : bool
        Widen the likelihood where a departure from the model would make the intervals too
        narrow. False gives the model's plain posterior.
    log_likelihood : bool
        Add each fitted row's log-likelihood under each draw, which `az.loo` takes.
    n_jobs : int, optional
        Threads, as in joblib; by default one for each core. It has no effect on the draws.
    random_state : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.DataTree
        As from `pm.sample`, with aligned draws, sampler statistics and the data.
        The posterior's attribute `stopped` is "converged", "budget", "stalled", "draws" or
        "interrupted".
    """
    counts = {"draws": draws, "max_draws": max_draws, "tune": tune, "chains": chains}
    held: Any = pm.modelcontext(model)
    idata, convergence = run(held, counts, correction, n_jobs, random_state, progressbar)
    if log_likelihood:
        posterior = idata["posterior"].to_dataset()
        idata["log_likelihood"] = log_likelihood_group(held.spec, posterior, n_jobs)
    verdicts = enumerate(convergence.verdict)
    if doubted := [f"{j} ({verdict})" for j, verdict in verdicts if verdict != "identified"]:
        message = f"The data do not identify these sources: {listed(doubted, '{}')}."
        causes = departure_sentences(convergence.verdicts.assumptions)
        warnings.warn(" ".join([message, *causes]), ConvergenceWarning, stacklevel=2)
    return idata


def check_counts(**counts: Any) -> None:
    for name, count in counts.items():
        check_count(name, count, 0 if name == "tune" else 1, also=[None] * (name != "chains"))


def run(
    model: pm.Model,
    counts: dict[str, Any],
    correction: bool,
    n_jobs: int | None,
    random_state: Any,
    progressbar: bool,
) -> tuple[xr.DataTree, Convergence]:
    """What `sample` returns, and the diagnostics that it stopped on."""
    check_counts(**counts)
    draws, max_draws, tune, chains = (counts[x] for x in ("draws", "max_draws", "tune", "chains"))
    start = time.perf_counter()
    seeds = np.random.default_rng(random_state).integers(2**63, size=chains)
    threads = min(chains, joblib.effective_n_jobs(-1 if n_jobs is None else n_jobs))
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    progress = Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not progressbar
    )
    with threadpool_limits(1), progress:
        progress.add_task("Preparing (the first run compiles)", total=None)
        problem = read_model(model, correction)
        require_memory(problem.memory(chains, threads), "Sampling")
        adaptive = draws is None and tune is None
        tune = default_tune(problem.large) if tune is None else tune
        runner = Runner(problem, seeds, threads, progress)
        runner.warm_up(tune)
        inflation = problem.spec.findings.inflation
        if correction and inflation and not problem.spec.lags:
            runner.widen(inflation, tune)
        stopped, convergence = _draw(problem, runner, draws, max_draws, tune * adaptive)
        groups = draw_groups(problem, *runner.results())

    posterior, diverging = groups["posterior"], groups["sample_stats"]["diverging"].to_numpy()
    convergence = convergence or assess(posterior, diverging, problem.spec)
    unsettled = np.flatnonzero(convergence.verdict == "slow to converge").tolist()
    posterior.attrs = {
        "inference_library": "bica",
        "inference_library_version": version("bica"),
        "sampling_time": time.perf_counter() - start,
        "tuning_steps": runner.tuned,
        "stopped": stopped,
        "corrected": int(bool(correction and inflation) or "A_bias" in posterior),
        "findings": findings_text(problem.spec.findings, unsettled),
    }
    if not convergence.converged:
        warnings.warn(
            f"The chains have not converged after {runner.count} draws each: "
            f"{convergence.figures(int(diverging.sum()))} Ask for more draws or fewer sources; "
            "BICA's summary says which sources are affected.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return xr.DataTree.from_dict(groups | data_groups(problem)), convergence


def _draw(
    problem: Problem, runner: Runner, draws: int | None, max_draws: int | None, retune: int
) -> tuple[str, Convergence | None]:
    """Extend the chains in rounds. Returns why they stopped, and the last round's diagnostics."""
    try:
        if draws:
            runner.extend(draws)
            return "draws", None
        # Fewer draws than this seldom meet the goals.
        first = min(max_draws or runner.budget(), 80 if problem.spec.large else 400)
        retunes, goal = MOST_RETUNES if retune else 0, first
        while True:
            runner.extend(-(-first // 3))
            if retunes and (struggling := runner.struggling()):
                runner.retune(struggling, retune)
                retunes, goal = retunes - 1, first
                continue
            budget = max_draws or runner.budget()
            runner.extend(min(budget, goal))
            (so_far, statistics), count = runner.results(), runner.count
            diverging = statistics[..., [*STATISTICS].index("diverging")]
            judged = mixing_and_noise(problem, so_far)
            convergence = assess(judged, diverging, problem.spec)
            reach = np.inf if max_draws else convergence.reach(count, budget)
            shortfall, slow = convergence.within(reach)
            if retunes and (shortfall > 1 or convergence.divergent) and runner.struggling():
                continue
            if shortfall <= 1:
                return "converged", replace(convergence, verdicts=judge(judged, problem.spec, slow))
            if count >= budget or shortfall > reach:
                return "budget" if count >= budget else "stalled", convergence
            goal = int(_GROWTH * count) + 1
    except KeyboardInterrupt:
        if not runner.count:
            raise
        return "interrupted", None
