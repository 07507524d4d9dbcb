"""From the sampler's raw draws to aligned, labelled datasets."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bica.likelihood.problem import Problem
from bica.model.mixing import restricted_parts
from bica.model.mixtures import derived_variables
from bica.model.terms import LATENT
from bica.posterior.labels import align, rotate_gaussian
from bica.posterior.storage import STORED_DIMS, stored_arrays
from bica.sampler.hmc import STATISTICS


def mixing_and_noise(problem: Problem, draws: np.ndarray) -> xr.Dataset:
    """A, its bias and sigma just as `draw_groups` gives them, without the cost of the rest."""
    values = problem.parameters(draws)
    if values.keys() & {"A_raw", "group_sigma"}:
        values |= derived_variables(problem.spec, values)
    wanted = values.keys() & {"A", "A_bias", "sigma"}
    return _adjusted(problem, {name: values[name] for name in wanted})


def draw_groups(
    problem: Problem, draws: np.ndarray, statistics: np.ndarray
) -> dict[str, xr.Dataset]:
    """ArviZ's `posterior` and `sample_stats`, from arrays of (chain, draw, column)."""
    model, values = problem.model, problem.parameters(draws)
    posterior = _adjusted(problem, values | derived_variables(problem.spec, values))
    if others := [v.name for v in model.deterministics if v.name not in posterior]:
        posterior = posterior.merge(_deterministics(model, posterior, others))
    columns = {
        name: statistics[..., at].astype(kind) for at, (name, kind) in enumerate(STATISTICS.items())
    }
    return {"posterior": posterior, "sample_stats": _labelled(model, columns, draws.shape[:2])}


def data_groups(problem: Problem) -> dict[str, xr.Dataset]:
    """The ties are left out of the observed data, where ArviZ would take them for measurements."""
    model, values = problem.model, problem.spec.rows.values
    added = [v for v in model.observed_RVs if v.name not in model.built_in]
    observed = {"X": values[~missing] if (missing := np.isnan(values)).any() else values}
    observed |= {v.name: model.rvs_to_values[v].eval(mode="FAST_COMPILE") for v in added}
    return {
        "observed_data": _labelled(model, observed),
        "constant_data": _labelled(model, stored_arrays(problem.spec)),
    }


def _adjusted(problem: Problem, values: dict[str, np.ndarray]) -> xr.Dataset:
    """Align the draws, spread any near-Gaussian sources over their subspace, and draw any bias
    that the chains did not need to."""
    findings, pilot = problem.spec.findings, problem.pilot
    noise = pilot.sigma if "sigma" in values else pilot.scale
    # Restrictions fix the sources' labels, and so does a user's term that can tell them apart.
    parts = restricted_parts(bounds := problem.spec.restrictions)
    if problem.symmetric and bounds is None:
        align(values, pilot.mixing, noise)
    if problem.symmetric and problem.spec.hyper.standardize and findings.near_gaussian:
        rotate_gaussian(values["A"], findings.near_gaussian, noise, bounds)
        values |= {name: values["A"][..., parts[name]] for name in parts.keys() & values.keys()}
    if problem.free_bias.sd.size:
        bias = problem.free_bias.draws(*values["A"].shape[:2])
        values |= {"A": values["A"] + bias, "A_bias": bias}
    return _labelled(problem.model, values, values["A"].shape[:2])


def _labelled(model: pm.Model, arrays: dict[str, Any], leading: tuple[int, ...] = ()) -> xr.Dataset:
    """The arrays with the model's dimensions, after (chain, draw) of the sizes in `leading`."""
    coords = {dim: np.arange(size) for dim, size in zip(("chain", "draw"), leading, strict=False)}
    variables, dims_of = {}, STORED_DIMS | model.named_vars_to_dims
    for name, array in arrays.items():
        unnamed = [f"{name}_dim_{axis}" for axis in range(np.ndim(array) - len(leading))]
        variables[name] = ((*coords, *(dims_of.get(name) or unnamed)), array)
    used = {dim for dims, _ in variables.values() for dim in dims}
    named = {
        dim: np.array(at) for dim, at in model.coords.items() if dim in used and at is not None
    }
    return xr.Dataset(variables, coords | named)


def _deterministics(model: pm.Model, posterior: xr.Dataset, names: list[str]) -> xr.Dataset:
    """The user's own deterministic variables, at each draw."""
    free = [variable for variable in model.free_RVs if variable.name not in LATENT]
    function = model.compile_fn(
        [model[name] for name in names], inputs=free, point_fn=False, on_unused_input="ignore"
    )
    inputs = [posterior[variable.name].to_numpy() for variable in free]
    shape = inputs[0].shape[:2]
    results = zip(*(function(*(x[at] for x in inputs)) for at in np.ndindex(shape)), strict=True)
    arrays = [np.reshape(result, (*shape, *np.shape(result[0]))) for result in results]
    return _labelled(model, dict(zip(names, arrays, strict=True)), shape)
