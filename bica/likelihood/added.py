"""A user's prior and added terms, compiled by PyTensor into a function that kernels can call."""

import warnings
from collections.abc import Mapping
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

from bica.compiling import function_pointer
from bica.matrices import Floats
from bica.model.graph import ICAModel

LATENT = ("S", "gaps")
_VECTORS = np.zeros(0), np.zeros(0)
_SIGNATURE = numba.typeof(_VECTORS[:1])(numba.typeof(_VECTORS))
# Fits that differ only in their data share a graph, and so a compiled function.
_compiled: list[tuple[list[Any], list[Any], Any]] = []


@dataclass(frozen=True)
class AddedTerms:
    """`function` takes one vector of the variables `used` and the added free ones, unconstrained,
    and another of `constants`. It gives the log density, its slopes in the first vector, and then
    the added free variables, constrained."""

    function: Any
    constants: np.ndarray
    used: list[str]
    start: np.ndarray  # of the added free variables, unconstrained
    shapes: dict[str, tuple[int, ...]]  # of the same, constrained


def _no_terms(arguments: tuple[Floats, Floats]) -> tuple[Floats]:
    return (np.zeros(1),)


def compile_added(model: ICAModel, drawn: Mapping[str, np.ndarray]) -> AddedTerms:
    """`drawn` holds an example of each variable that the kernels draw themselves."""
    added = [v for v in model.basic_RVs if v.name not in model.built_in]
    if not added and not model.potentials:
        return AddedTerms(function_pointer(_no_terms, _VECTORS), np.zeros(0), [], np.zeros(0), {})
    hypers = [v for v in model.free_RVs if v in added and v.name not in drawn]
    if discrete := [v.name for v in hypers if not v.dtype.startswith("float")]:
        raise ValueError(f"The tuned sampler cannot move the discrete {discrete}; use pm.sample.")
    values = {v: v.type() for v in model.free_RVs}
    values |= {v: model.rvs_to_values[v] for v in [*hypers, *model.observed_RVs]}
    transforms = {v: model.rvs_to_transforms[v] if v in hypers else None for v in values}
    given: dict[str, Any] = {"rvs_to_values": values, "rvs_to_transforms": transforms}
    derived = pm.logprob.utils.replace_rvs_by_values([*model.potentials, *hypers], **given)
    terms = [*transformed_conditional_logp(added, **given), *derived[: len(model.potentials)]]
    outputs = [pt.add(0.0, *(term.sum() for term in terms)), *derived[len(model.potentials) :]]
    reached = list(ancestors(outputs))
    used = [v for v in model.free_RVs if v not in hypers and values[v] in reached]
    if latent := [v.name for v in used if v.name in LATENT]:
        raise ValueError(
            f"The tuned sampler keeps {' and '.join(latent)} to itself, so no added term may "
            "depend on it. Use pm.sample for such a model."
        )

    point = hypers and pm.initial_point.make_initial_point_fn(model=model, jitter_rvs=set())(0)
    starts = {values[v]: point[values[v].name] for v in hypers}
    shared = {v: np.asarray(v.get_value()) for v in reached if isinstance(v, SharedVariable)}
    inputs = [pt.dvector(), pt.dvector()]
    replacements = _unpack(inputs[0], {values[v]: drawn[v.name] for v in used} | starts)
    outputs = graph_replace(outputs, replacements | _unpack(inputs[1], shared), strict=False)
    constants, start = (np.hstack([[], *map(np.ravel, x.values())]) for x in (shared, starts))
    shapes = {v.name: tuple(v.shape.eval(mode="FAST_COMPILE")) for v in hypers}
    return AddedTerms(_compile(inputs, outputs), constants, [v.name for v in used], start, shapes)


def _unpack(vector: Any, examples: dict[Any, np.ndarray]) -> dict[Any, Any]:
    """For each variable, the stretch of the vector that replaces it, in its example's shape."""
    parts, at = {}, 0
    for old, example in examples.items():
        new = vector[at : at + example.size].reshape(example.shape) if example.ndim else vector[at]
        parts[old], at = old.type.filter_variable(new.astype(old.dtype)), at + example.size
    return parts


def _compile(inputs: list[Any], outputs: list[Any]) -> Any:
    for known_inputs, known_outputs, function in _compiled:
        if len(outputs) == len(known_outputs) and equal_computations(
            outputs, known_outputs, inputs, known_inputs
        ):
            return function
    copies: Any = clone_replace(outputs)  # rewriting works in place
    logp, *constrained = copies
    logp = pm.pytensorf.rewrite_pregrad(logp)
    slopes: Any = pytensor.grad(logp, inputs[0], disconnected_inputs="ignore")
    joined = pt.concatenate([part.ravel() for part in (logp, slopes, *constrained)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)
        dispatcher = pm.compile(inputs, [joined], mode="NUMBA", on_unused_input="ignore").vm.jit_fn
        dispatcher.compile(_SIGNATURE)
    function = numba.types.CompileResultWAP(dispatcher.overloads[_SIGNATURE.args])
    _compiled[:] = [(inputs, outputs, function), *_compiled[:15]]
    return function
