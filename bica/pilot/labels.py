"""Matches the pilot's order and signs to the terms that a user has put in the model."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy.optimize import minimize

from bica.model.graph import ICAModel
from bica.model.mixing import restricted_parts
from bica.model.spec import ModelSpec
from bica.model.terms import UserTerms, user_terms
from bica.pilot.constants import fixed_parts

_LEAST_GAIN = 0.01  # in log density: a smaller one is no reason to relabel
_ROUGH_STEPS, _FINE_STEPS = 25, 500  # of a search for the variables that give the pilot's A

# From an order and signs to the number of terms that are finite there, and their sum.
Score = Callable[[np.ndarray, np.ndarray], tuple[int, float]]


def match_labels(model: ICAModel) -> None:
    """Rebuild the model in the labels that its user's terms like best, and start the variables
    from which A is derived, if it is, where they come nearest to the pilot's."""
    terms = user_terms(model)
    if terms is None or not (model.derived or any(_by_source(model, x) for x in terms.used)):
        return
    score = _Derivation(model, terms).score if model.derived else _plain_score(model, terms)
    order, signs = _best_labels(score, len(model.spec.pilot.mixing), model.bounds)
    if (order != np.arange(len(order))).any() or (signs < 0).any():
        model.rebuild(_relabelled(model.spec, order, signs))
    if model.derived and (terms := user_terms(model)):
        model.set_starts(**_Derivation(model, terms).nearest())


def _by_source(model: ICAModel, name: str) -> bool:
    parts = restricted_parts(model.spec.restrictions)
    return name in parts or "source" in model.named_vars_to_dims.get(name, ())


def _used_values(model: ICAModel, terms: UserTerms, order: Any, signs: Any) -> list[np.ndarray]:
    """The starts of the variables that the terms use, in those labels."""
    values = model.mixing_starts(model.starts[model.mixing][order] * signs[:, None])
    for name in terms.used.keys() - values.keys():
        values[name] = model.rvs_to_initial_values[model[name]]
        if _by_source(model, name):
            axis = model.named_vars_to_dims[name].index("source")
            values[name] = np.take(values[name], order, axis)
    return [np.asarray(values[name], x.dtype) for name, x in terms.used.items()]


def _compiled(terms: UserTerms, outputs: Any, *more: Any) -> Any:
    inputs = [*terms.own, *terms.used.values(), *more]
    return pm.compile(inputs, outputs, on_unused_input="ignore", mode="FAST_COMPILE")


def _plain_score(model: ICAModel, terms: UserTerms) -> Score:
    log_densities = _compiled(terms, pt.concatenate([x.ravel() for x in terms.log_densities]))

    def score(order: np.ndarray, signs: np.ndarray) -> tuple[int, float]:
        with np.errstate(all="ignore"):
            values = log_densities(*terms.own.values(), *_used_values(model, terms, order, signs))
        return np.isfinite(values).sum(), values[np.isfinite(values)].sum()

    return score


class _Derivation:
    """Searches a user's variables for the most probable that give about the pilot's A."""

    def __init__(self, model: ICAModel, terms: UserTerms) -> None:
        self.model, self.terms, goal, weights = model, terms, pt.dmatrix(), pt.dmatrix()
        cost = 0.5 * (((terms.mixing - goal) @ weights) ** 2).sum()
        cost = pm.pytensorf.rewrite_pregrad(cost - sum(x.sum() for x in terms.log_densities))
        slopes: Any = pytensor.grad(cost, [*terms.own], disconnected_inputs="ignore")
        self.cost = _compiled(
            terms, [cost, pt.concatenate([x.ravel() for x in slopes])], goal, weights
        )
        start = np.hstack([*map(np.ravel, terms.own.values())])
        # A product of variables has a saddle where they are all zero.
        self.start = start + 0.05 * np.random.default_rng(0).standard_normal(len(start))
        self.root_rows = len(model.spec.rows.block) ** 0.5

    def score(self, order: np.ndarray, signs: np.ndarray) -> tuple[int, float]:
        weights = np.diag(self.root_rows / self.model.spec.pilot.scale)
        return 0, -self._search(order, signs, weights, _ROUGH_STEPS).fun

    def nearest(self) -> dict[str, np.ndarray]:
        spec, terms, ones = self.model.spec, self.terms, np.ones(len(self.model.spec.pilot.mixing))
        covariance = np.atleast_2d(np.cov(spec.rows.completed.T))
        weights = self.root_rows * np.linalg.inv(np.linalg.cholesky(covariance)).T
        found = self._search(order := np.arange(len(ones)), ones, weights, _FINE_STEPS).x
        wanted = terms.constrained | {self.model.mixing: terms.mixing}
        used = _used_values(self.model, terms, order, ones)
        values = _compiled(terms, [*wanted.values()])(*self._unpacked(found), *used)
        return dict(zip(wanted, values, strict=True))

    def _unpacked(self, vector: np.ndarray) -> list[np.ndarray]:
        starts = self.terms.own.values()
        parts = np.split(vector, np.cumsum([x.size for x in starts])[:-1])
        return [
            part.reshape(x.shape).astype(x.dtype) for part, x in zip(parts, starts, strict=True)
        ]

    def _search(self, order: np.ndarray, signs: np.ndarray, weights: np.ndarray, steps: int) -> Any:
        goal = self.model.spec.pilot.mixing[order] * signs[:, None]
        given = *_used_values(self.model, self.terms, order, signs), goal, weights
        with np.errstate(all="ignore"):
            return minimize(
                lambda x: self.cost(*self._unpacked(x), *given),
                self.start,
                method="L-BFGS-B",
                jac=True,
                options={"maxiter": steps},
            )


def _best_labels(score: Score, m: int, bounds: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """By flips and swaps while any helps. Labels that the bounds have settled stay."""
    order, signs = np.arange(m), np.ones(m)
    best, improved = score(order, signs), True
    moves = [([j], [-1]) for j in range(m)]
    moves += product(map(list, combinations(range(m), 2)), product((1, -1), repeat=2))  # type: ignore[arg-type]
    while improved:
        improved = False
        for which, flips in moves:
            trial_order, trial_signs = order.copy(), signs.copy()
            trial_order[which], trial_signs[which] = order[which[::-1]], signs[which[::-1]] * flips
            if bounds is not None:
                moved = np.sort(bounds[:, trial_order] * trial_signs[:, None], axis=0)
                if not np.array_equal(np.sign(moved), np.sign(bounds)):
                    continue
            trial = score(trial_order, trial_signs)
            if trial > (best[0], best[1] + _LEAST_GAIN):
                order, signs, best, improved = trial_order, trial_signs, trial, True
    return order, signs


def _relabelled(spec: ModelSpec, order: np.ndarray, signs: np.ndarray) -> ModelSpec:
    pilot, record = spec.pilot.relabelled(order, signs), None
    if spec.exact is not None:
        record = spec.order.runs, spec.exact.covariance, spec.noise_groups is not None
    mixtures, exact = fixed_parts(spec.rows, pilot, spec.hyper, record)
    findings = spec.findings.reordered(order)
    return replace(spec, pilot=pilot, mixtures=mixtures, exact=exact, findings=findings)
