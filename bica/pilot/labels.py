"""Matches the pilot's order and signs to a user's prior."""

from itertools import combinations, product
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model.transform.conditioning import remove_value_transforms

from bica.model.mixing import UserPrior
from bica.model.spec import Pilot


def match_labels(prior: Any, pilot: Pilot, channels: list[str]) -> Pilot:
    """Give the pilot the order and signs that a user's prior likes best."""
    coords = {"source": range(len(pilot.mixing)), "channel": channels}
    with pm.Model(coords=coords, model=None) as model:
        UserPrior(prior, pilot.mixing).add("A")
    model = remove_value_transforms(model)
    point, terms = model.initial_point(), model.logp([model["A"], *model.potentials], sum=False)
    log_prior = model.compile_fn(
        pt.concatenate([term.ravel() for term in terms]),
        inputs=model.value_vars,
        on_unused_input="ignore",
        mode="FAST_COMPILE",
    )

    def score(order: np.ndarray, signs: np.ndarray) -> tuple[int, float]:
        with np.errstate(all="ignore"):
            values = log_prior(point | {"A": pilot.mixing[order] * signs[:, None]})
        return np.isfinite(values).sum(), values[np.isfinite(values)].sum()

    m = len(pilot.mixing)
    order, signs = np.arange(m), np.ones(m)
    best, improved = score(order, signs), True
    moves = [([j], [-1]) for j in range(m)]
    moves += product(map(list, combinations(range(m), 2)), product((1, -1), repeat=2))  # type: ignore[arg-type]
    while improved:
        improved = False
        for which, flips in moves:
            trial_order, trial_signs = order.copy(), signs.copy()
            trial_order[which], trial_signs[which] = order[which[::-1]], signs[which[::-1]] * flips
            trial = score(trial_order, trial_signs)
            if trial > (best[0], best[1] + 1e-6):
                order, signs, best, improved = trial_order, trial_signs, trial, True
    return pilot.relabelled(order, signs)
