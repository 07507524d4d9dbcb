"""A model's own priors, compiled by PyTensor into a function that the numba kernels can call."""

import warnings
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.compile import SharedVariable
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import ancestors

# The kernels hold these terms themselves, in coordinates where they stay finite.
LATENT = ("S", "gaps")
_UNREACHABLE = (*LATENT, "filter", "innovation_scale")
_IN_KERNEL = (*_UNREACHABLE, "theta", "X", "frame", "level", "outside")
BY_BLOCK = ("block_tilt", "block_log_scale")  # first among the hyperparameters, in this order
_ARGUMENTS = (2, 1, 1, 2, 1, 1, 1)  # the dimensions of what LogPrior takes
SIGNATURE = numba.types.Tuple((numba.float64[:],))(
    numba.types.Tuple([numba.types.Array(numba.float64, ndim, "C") for ndim in _ARGUMENTS])
)
# Fits that differ only in their data share a graph, and so a compiled function.
_compiled: list[tuple[list[Any], list[Any], Any]] = []


@dataclass(frozen=True)
class ModelPrior:
    function: Any
    constants: np.ndarray
    start: np.ndarray  # of the hyperparameters, unconstrained
    shapes: dict[str, tuple[int, ...]]  # of the hyperparameters, constrained


def core_variables(model: pm.Model) -> list[Any]:
    """The free variables for A, mean, sigma, theta and smoothing; None where there is none."""
    free = {variable.name: variable for variable in model.free_RVs}
    names = (("A", "A_raw"), ("mean",), ("sigma", "group_sigma"), ("theta",), ("smoothing",))
    return [next((free[name] for name in either if name in free), None) for either in names]


def compile_prior(model: pm.Model) -> ModelPrior:
    core = core_variables(model)
    hypers = [v for v in model.free_RVs if v not in core and v.name not in _UNREACHABLE]
    hidden = [v for v in model.free_RVs if v.name in _UNREACHABLE]
    hypers.sort(key=lambda v: (*BY_BLOCK, v.name).index(v.name))
    if discrete := [v.name for v in hypers if not v.dtype.startswith("float")]:
        raise ValueError(f"The tuned sampler cannot move the discrete {discrete}; use pm.sample.")
    inputs = [pt.tensor(dtype="float64", shape=(None,) * ndim) for ndim in _ARGUMENTS]
    values = {v: v.type() for v in core if v is not None}
    values |= {v: model.rvs_to_values[v] for v in [*hypers, *model.observed_RVs, *hidden]}
    transforms = {v: model.rvs_to_transforms[v] if v in hypers else None for v in values}
    terms = transformed_conditional_logp(
        [v for v in values if v.name not in _IN_KERNEL],
        rvs_to_values=values,
        rvs_to_transforms=transforms,
    )
    derived = pm.logprob.utils.replace_rvs_by_values(
        [*model.potentials, *hypers], rvs_to_values=values, rvs_to_transforms=transforms
    )
    terms += derived[: len(model.potentials)]
    outputs = [pt.add(0.0, *(term.sum() for term in terms)), *derived[len(model.potentials) :]]
    if used := [v.name for v in hidden if values[v] in set(ancestors(outputs))]:
        raise ValueError(
            f"The tuned sampler keeps {' and '.join(used)} to itself, so no added term may depend "
            "on it. Use pm.sample for such a model."
        )

    starts = _starts(model, hypers)
    replacements = {
        values[v]: argument if v.ndim else argument[0]
        for v, argument in zip(core, inputs, strict=False)
        if v is not None
    }
    replacements |= _unpack(inputs[5], {values[v]: start for v, (start, _) in starts.items()})
    shared = {v: v.get_value() for v in ancestors(outputs) if isinstance(v, SharedVariable)}
    outputs = graph_replace(
        outputs, _typed(replacements | _unpack_data(inputs[6], shared)), strict=False
    )
    sizes = [size for value in shared.values() for size in np.shape(value)]
    return ModelPrior(
        _compile(inputs, outputs),
        np.concatenate(
            [sizes, *(np.ravel(v) for v in sorted(shared.values(), key=np.ndim))], dtype=float
        ),
        np.concatenate([[], *(start.ravel() for start, _ in starts.values())]),
        {v.name: shape for v, (_, shape) in starts.items()},
    )


def _starts(model: pm.Model, hypers: list[Any]) -> dict[Any, tuple[np.ndarray, tuple[int, ...]]]:
    """Each hyperparameter's unconstrained starting value, and its constrained shape."""
    if not hypers:
        return {}
    point = pm.initial_point.make_initial_point_fn(model=model, jitter_rvs=set())(0)
    return {
        v: (point[model.rvs_to_values[v].name], tuple(v.shape.eval(mode="FAST_COMPILE")))
        for v in hypers
    }


def _unpack(vector: Any, parts: dict[Any, np.ndarray]) -> dict[Any, Any]:
    stops = np.cumsum([part.size for part in parts.values()], dtype=int)
    return {
        key: vector[stop - part.size : stop].reshape(part.shape) if part.ndim else vector[stop - 1]
        for (key, part), stop in zip(parts.items(), stops, strict=True)
    }


def _unpack_data(vector: Any, data: dict[Any, Any]) -> dict[Any, Any]:
    """Read the model's data from a vector that starts with its shapes, then its scalars.

    With no size in the graph, one compilation serves data of every size.
    """
    sizes = iter(vector[at].astype("int64") for at in range(sum(map(np.ndim, data.values()))))
    shapes = {key: [next(sizes) for _ in np.shape(value)] for key, value in data.items()}
    at, parts = sum(map(len, shapes.values())), {}
    for key in sorted(data, key=lambda key: len(shapes[key])):
        shape = shapes[key]
        stop = at + (pt.mul(1, *shape) if shape else 1)
        part = vector[at:stop] if shape else vector[at]
        parts[key], at = part.reshape(shape) if len(shape) > 1 else part, stop
    return parts


def _typed(replacements: dict[Any, Any]) -> dict[Any, Any]:
    return {
        old: old.type.filter_variable(new.astype(old.dtype)) for old, new in replacements.items()
    }


def _compile(inputs: list[Any], outputs: list[Any]) -> Any:
    for known_inputs, known_outputs, function in _compiled:
        if len(outputs) == len(known_outputs) and equal_computations(
            outputs, known_outputs, inputs, known_inputs
        ):
            return function
    copies: Any = clone_replace(outputs)  # rewriting works in place
    logp, *constrained = copies
    logp = pm.pytensorf.rewrite_pregrad(logp)
    gradients: Any = pytensor.grad(logp, inputs[:6], disconnected_inputs="ignore")
    joined = pt.concatenate([part.ravel() for part in (logp, *gradients, *constrained)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)
        dispatcher = pm.compile(inputs, [joined], mode="NUMBA", on_unused_input="ignore").vm.jit_fn
        dispatcher.compile(SIGNATURE)
    function = numba.types.CompileResultWAP(dispatcher.overloads[SIGNATURE.args])
    _compiled[:] = [(inputs, outputs, function), *_compiled[:15]]
    return function
