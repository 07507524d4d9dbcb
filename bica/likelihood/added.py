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
from pytensor.compile import SharedVariable
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import ancestors

from bica.compiling import function_pointer
from bica.matrices import Floats
from bica.model.graph import ICAModel
from bica.model.terms import user_terms

_VECTORS = np.zeros(0), np.zeros(0)
_SIGNATURE = numba.typeof(_VECTORS[:1])(numba.typeof(_VECTORS))
# Fits that differ only in their data share a graph, and so a compiled function.
_compiled: list[tuple[list[Any], list[Any], Any]] = []


@dataclass(frozen=True)
class AddedTerms:
    """`function` takes one vector of the variables `used` and the added free ones, unconstrained,
    and another of `constants`. It gives the log density, its slopes in the first vector, and then
    the added free variables, constrained.

    If A is derived from those, `derivation` takes them and then weights for A's entries, followed
    by `constants`. It gives the weighted sum of A, its slopes, and A.
    """

    function: Any
    derivation: Any
    constants: np.ndarray
    used: list[str]
    start: np.ndarray  # of the added free variables, unconstrained
    shapes: dict[str, tuple[int, ...]]  # of the same, constrained


def _no_terms(arguments: tuple[Floats, Floats]) -> tuple[Floats]:
    return (np.zeros(1),)


def compile_added(model: ICAModel, drawn: Mapping[str, np.ndarray]) -> AddedTerms:
    """`drawn` holds an example of each variable that the kernels draw themselves."""
    nothing = function_pointer(_no_terms, _VECTORS)
    if (terms := user_terms(model)) is None:
        return AddedTerms(nothing, nothing, np.zeros(0), [], np.zeros(0), {})
    constrained = {k: x for k, x in terms.constrained.items() if k != model.mixing}
    outputs = [pt.add(0.0, *(x.sum() for x in terms.log_densities)), *constrained.values()]
    reached = ancestors(outputs + [terms.mixing] * model.derived)
    shared = {v: np.asarray(v.get_value()) for v in reached if isinstance(v, SharedVariable)}
    used = {variable: drawn[name] for name, variable in terms.used.items()}
    function, derivation = _compile(outputs, used | terms.own, shared), nothing
    if model.derived:
        weights = pt.dmatrix()
        outputs = [(weights * terms.mixing).sum(), terms.mixing]
        derivation = _compile(outputs, terms.own, {weights: drawn[model.mixing]} | shared)
    constants, start = (np.hstack([[], *map(np.ravel, x.values())]) for x in (shared, terms.own))
    shapes = {name: tuple(model[name].shape.eval(mode="FAST_COMPILE")) for name in constrained}
    return AddedTerms(function, derivation, constants, [*terms.used], start, shapes)


def _unpack(vector: Any, examples: dict[Any, np.ndarray]) -> dict[Any, Any]:
    """For each variable, the stretch of the vector that replaces it, in its example's shape."""
    parts, at = {}, 0
    for old, example in examples.items():
        new = vector[at : at + example.size].reshape(example.shape) if example.ndim else vector[at]
        parts[old], at = old.type.filter_variable(new.astype(old.dtype)), at + example.size
    return parts


def _compile(outputs: Any, variables: dict[Any, Any], constants: dict[Any, Any]) -> Any:
    inputs = [pt.dvector(), pt.dvector()]
    replacements = _unpack(inputs[0], variables) | _unpack(inputs[1], constants)
    outputs = graph_replace(outputs, replacements, strict=False)
    for known_inputs, known_outputs, function in _compiled:
        if len(outputs) == len(known_outputs) and equal_computations(
            outputs, known_outputs, inputs, known_inputs
        ):
            return function
    copies: Any = clone_replace(outputs)  # rewriting works in place
    logp, *constrained = copies
    logp = pm.pytensorf.rewrite_pregrad(logp)
    slopes: Any = pytensor.grad(logp, inputs[0], disconnected_inputs="ignore")
    joined = pt.concatenate(
        [part.ravel().astype("float64") for part in (logp, slopes, *constrained)]
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)
        dispatcher = pm.compile(inputs, [joined], mode="NUMBA", on_unused_input="ignore").vm.jit_fn
        dispatcher.compile(_SIGNATURE)
    function = numba.types.CompileResultWAP(dispatcher.overloads[_SIGNATURE.args])
    _compiled[:] = [(inputs, outputs, function), *_compiled[:15]]
    return function
