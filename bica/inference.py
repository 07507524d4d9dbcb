"""From a model to aligned draws: run the tuned sampler until they suffice."""

import json
import time
import warnings
from dataclasses import asdict
from importlib.metadata import version
from numbers import Integral
from typing import Any

import joblib
import numpy as np
import pymc as pm
import xarray as xr
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from bica.data.limits import require_memory
from bica.model.serial import Inflation
from bica.posterior.align import align
from bica.posterior.containers import to_arviz
from bica.posterior.convergence import Convergence, assess
from bica.posterior.widen import spin, widen
from bica.sampler.chain import default_tune
from bica.sampler.moves import STATISTICS
from bica.sampler.problem import Problem
from bica.sampler.runner import Runner


def sample(
    model: pm.Model | None = None,
    *,
    draws: int | None = None,
    max_draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    n_jobs: int | None = None,
    random_state: Any = None,
    progressbar: bool = True,
) -> Any:
    """Draw from the posterior of a model made by `build_model`.

    Ctrl-C after warm-up stops the chains and returns their draws so far.

    Parameters
    ----------
    model : pymc.Model, optional
        By default the model in context. Potentials and variables added to it are honoured.
    draws : int, optional
        Draws in each chain. By default the chains go on until every entry of A and sigma has
        R-hat <= 1.01 and bulk ESS >= 400 (1.05 and 100 if there are over 250 entries), or until
        `max_draws`.
    max_draws : int, optional
        The budget in each chain: by default from 20,000 on small data down to 200 on large.
    tune : int, optional
        Warm-up sweeps in each chain.
    chains : int
    n_jobs : int, optional
        Threads, as in joblib; by default one for each core. It has no effect on the draws.
    random_state : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    InferenceData or DataTree
        Whichever `pm.sample` returns, with aligned draws, sampler statistics and the data.
        The posterior's attribute `stopped` is "converged", "budget", "draws" or "interrupted".
    """
    return run(
        pm.modelcontext(model), draws, max_draws, tune, chains, n_jobs, random_state, progressbar
    )[0]


def check_counts(**counts: Any) -> None:
    for name, count in counts.items():
        least = 0 if name == "tune" else 1
        if count is not None and not (isinstance(count, Integral) and int(count) >= least):
            raise ValueError(f"{name} must be a whole number from {least} up, not {count!r}.")


def run(
    model: pm.Model,
    draws: int | None,
    max_draws: int | None,
    tune: int | None,
    chains: int,
    n_jobs: int | None,
    random_state: Any,
    progressbar: bool,
) -> tuple[Any, Convergence]:
    """What `sample` returns, and the diagnostics that it stopped on."""
    check_counts(draws=draws, max_draws=max_draws, tune=tune, chains=chains or 0)
    start = time.perf_counter()
    seeds = np.random.default_rng(random_state).integers(2**63, size=chains)
    threads = min(chains, joblib.effective_n_jobs(-1 if n_jobs is None else n_jobs))
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    progress = Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not progressbar
    )
    with threadpool_limits(1), progress:
        task = progress.add_task("Preparing (the first run compiles)", total=None)
        problem = Problem(model)
        m, n = problem.index["Z"].shape
        require_memory(4 * problem.count * (chains * (n + 4 * m + 3) + threads * 9 * m), "Sampling")
        tune = default_tune(problem) if tune is None else tune
        runner = Runner(problem, seeds, threads, lambda count: progress.advance(task, count))
        progress.update(task, total=chains * tune)
        runner.warm_up(tune)

        budget = draws or max_draws or runner.budget()
        goal, stopped = draws or min(budget, 400 if m * n <= 250 else 100), ""
        try:
            while not stopped:
                progress.update(task, description="Sampling", total=chains * (tune + goal))
                runner.extend(goal)
                posterior, statistics, convergence = _collect(problem, runner)
                if draws or convergence.shortfall <= 1 or goal == budget:
                    stopped = (
                        "draws"
                        if draws
                        else "converged"
                        if convergence.shortfall <= 1
                        else "budget"
                    )
                goal = min(budget, int(goal * np.clip(1.1 * convergence.shortfall, 1.25, 2.5)) + 1)
        except KeyboardInterrupt:
            if not runner.count:
                raise
            stopped = "interrupted"
            posterior, statistics, convergence = _collect(problem, runner)

    if others := [v.name for v in model.deterministics if v.name not in posterior]:
        posterior = posterior.merge(_deterministics(model, posterior, others))
    posterior.attrs = {
        "inference_library": "bica",
        "inference_library_version": version("bica"),
        "sampling_time": time.perf_counter() - start,
        "tuning_steps": tune,
        "stopped": stopped,
        "findings": json.dumps(asdict(problem.findings)),
    }
    if not convergence.converged:
        warnings.warn(
            f"The chains have not converged: after {runner.count} draws each, the worst R-hat is "
            f"{convergence.worst_rhat:.3f}, the least ESS {convergence.least_ess:.0f}, and "
            f"{int(statistics['diverging'].sum())} trajectories diverged. Ask for more draws or "
            "fewer sources; BICA's summary says which sources are affected.",
            ConvergenceWarning,
            stacklevel=3,
        )
    observed = {
        v.name: model.rvs_to_values[v].eval(mode="FAST_COMPILE") for v in model.observed_RVs
    }
    groups = {
        "posterior": posterior,
        "sample_stats": statistics,
        "observed_data": _labelled(model, observed),
        "constant_data": _labelled(model, problem.data),
    }
    return to_arviz(groups), convergence


def _collect(problem: Problem, runner: Runner) -> tuple[xr.Dataset, xr.Dataset, Convergence]:
    draws, columns = runner.results()
    values = problem.parameters(draws)
    values |= problem.derived(values)
    if problem.as_built:  # any other prior may tell the sources apart, and then fixes their labels
        align(values, problem.data["pilot_mixing"], problem.data["pilot_sigma"])
    if inflation := problem.findings.inflation:
        widen(values, problem.target.basis * problem.target.scale, Inflation(*inflation))
    if problem.as_built and problem.target.standardize and problem.findings.near_gaussian:
        spin(values, problem.findings.near_gaussian, problem.data["pilot_sigma"])
    first = ("A", "sigma", "mean", "theta", "knots", "bandwidth")
    posterior = _labelled(
        problem.model, {name: values[name] for name in (*first, *values)}, draws.shape[:2]
    )
    by_name = {
        name: columns[..., at].astype(kind) for at, (name, kind) in enumerate(STATISTICS.items())
    }
    statistics = _labelled(problem.model, by_name, draws.shape[:2])
    return (
        posterior,
        statistics,
        assess(posterior, by_name["diverging"], problem.findings.near_gaussian),
    )


def _labelled(model: pm.Model, arrays: dict[str, Any], leading: tuple[int, ...] = ()) -> xr.Dataset:
    """The arrays with the model's dimensions, after (chain, draw) of the sizes in `leading`."""
    coords = {dim: np.arange(size) for dim, size in zip(("chain", "draw"), leading, strict=False)}
    variables = {}
    for name, array in arrays.items():
        unnamed = [f"{name}_dim_{axis}" for axis in range(np.ndim(array) - len(leading))]
        variables[name] = ((*coords, *(model.named_vars_to_dims.get(name) or unnamed)), array)
    used = {dim for dims, _ in variables.values() for dim in dims}
    named = {
        dim: np.array(at) for dim, at in model.coords.items() if dim in used and at is not None
    }
    return xr.Dataset(variables, coords | named)


def _deterministics(model: pm.Model, posterior: xr.Dataset, names: list[str]) -> xr.Dataset:
    """The user's own deterministic variables, at each draw."""
    free = [variable for variable in model.free_RVs if variable.name != "S"]
    function = model.compile_fn(
        [model[name] for name in names], inputs=free, point_fn=False, on_unused_input="ignore"
    )
    inputs = [posterior[variable.name].to_numpy() for variable in free]
    shape = inputs[0].shape[:2]
    results = zip(*(function(*(x[at] for x in inputs)) for at in np.ndindex(shape)), strict=True)
    arrays = [np.reshape(result, (*shape, *np.shape(result[0]))) for result in results]
    return _labelled(model, dict(zip(names, arrays, strict=True)), shape)
