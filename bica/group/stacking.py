"""Separates sources that look Gaussian in each short recording, by their shapes in all together.

A separate fit says nothing of how such sources are turned. Here every recording's are turned to the
same maps and their rows are stacked, which shows the shapes and the turn that suits them best. With
those shapes, one Newton step gives each recording's own estimate of the turn, and its variance.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import stats

from bica.group.channels import View

_ANGLES = np.radians(np.arange(-45, 45, 3))
_SWEEPS = 3  # over all pairs
_FEATURES = 3
# Of a pair's information, summed over the rows. Gaussian sources pass it about once in 300 times,
# allowing for the search over angles.
_CHANCE = stats.chi2(2 * _FEATURES).isf(0.0005)


class _Turned:
    """One recording's near-Gaussian sources. `place` gives each population source's row."""

    def __init__(self, view: View, members: np.ndarray, centres: np.ndarray) -> None:
        sketch = view.sketch
        held = np.flatnonzero(np.isin(members, sketch.gaussian))
        self.place = {j: sketch.gaussian.tolist().index(members[j]) for j in held}
        # A source of the recording's own stays as near to where it is as the others let it.
        wanted = 1e-3 * np.eye(len(sketch.gaussian))
        found = (centres[held] @ np.linalg.pinv(view.maps))[:, sketch.gaussian]
        wanted[[*self.place.values()]] = found / np.linalg.norm(found, axis=1, keepdims=True)
        left, _, right = np.linalg.svd(wanted)
        self.turn, self.sketch = left @ right, sketch

    def pair(self, j: int, k: int) -> np.ndarray:
        return self.turn[[self.place[j], self.place[k]]] @ self.sketch.series

    def rotate(self, j: int, k: int, angle: float) -> None:
        rows = [self.place[j], self.place[k]]
        self.turn[rows] = _rotation(angle) @ self.turn[rows]


def _rotation(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _features(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Functions for heavy tails, light tails and skew, and their slopes: (feature, row)."""
    tanh, root = np.tanh(y), np.sqrt(1 + y**2)
    values = [tanh, y * root, root]
    return np.array(values), np.array([1 - tanh**2, root + y**2 / root, y / root])


def _score(y: np.ndarray) -> tuple[np.ndarray, float]:
    """The features' weights in the score function of a standardised series, and the information
    in each row beyond a Gaussian's. This is score matching."""
    values, slopes = _features(y)
    linear = values @ y / len(y)
    excess = linear - slopes.mean(axis=1)
    weights = np.linalg.lstsq(np.cov(values - linear[:, None] * y), excess)[0]
    return weights, float(weights @ excess)


def _standardised(pairs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [pair / pair.std(axis=1, keepdims=True) for pair in pairs]


def _information(pairs: Sequence[np.ndarray], angle: float) -> float:
    stacked = np.hstack(_standardised([_rotation(angle) @ pair for pair in pairs]))
    return stacked.shape[1] * sum(_score(y)[1] for y in stacked)


def _own_turns(pairs: Sequence[np.ndarray]) -> list[tuple[float, float]]:
    """For each recording, the share of the second map that belongs in the first, and its variance.
    The estimating equation holds under any Gaussian noise, by Stein's lemma."""
    standard = _standardised(pairs)
    stacked = np.hstack(standard)
    scores = [_score(y) for y in stacked]
    total = sum(information for _, information in scores) - _FEATURES * 2 / stacked.shape[1]
    turns = []
    for pair, ys in zip(pairs, standard, strict=True):
        pulls = []
        for (weights, _), y, own, other in zip(scores, ys, pair, pair[::-1], strict=True):
            value, slope = (weights @ x for x in _features(y))
            pulls.append(np.mean((value - slope.mean() * y) * other) / own.std())
        turns.append(((pulls[0] - pulls[1]) / total, 1 / (total * pair.shape[1])))
    return turns


def sharpened(views: Sequence[View], members: np.ndarray, centres: np.ndarray) -> list[View]:
    """The views, with better maps for near-Gaussian sources wherever the stacked rows give any.
    `members` is (recording, population source)."""
    turned = {
        r: _Turned(view, members[r], centres)
        for r, view in enumerate(views)
        if len(view.sketch.gaussian)
    }
    holders = {
        (j, k): [r for r, x in turned.items() if {j, k} <= x.place.keys() and x.sketch.series.size]
        for j, k in combinations(range(len(centres)), 2)
    }
    holders = {pair: some for pair, some in holders.items() if len(some) > 1}
    shaped = set()
    for _ in range(_SWEEPS):
        for (j, k), some in holders.items():
            pairs = [turned[r].pair(j, k) for r in some]
            found = [_information(pairs, angle) for angle in _ANGLES]
            if max(found) > _CHANCE:
                shaped.add((j, k))
                for r in some:
                    turned[r].rotate(j, k, _ANGLES[np.argmax(found)])

    steps = {r: np.eye(len(x.turn)) for r, x in turned.items()}
    doubts = {r: x.sketch.doubt.copy() for r, x in turned.items()}
    for j, k in sorted(shaped):
        found_turns = _own_turns([turned[r].pair(j, k) for r in holders[j, k]])
        for r, (share, variance) in zip(holders[j, k], found_turns, strict=True):
            at, own = [turned[r].place[j], turned[r].place[k]], members[r, [j, k]]
            steps[r][at, at[::-1]] = share, -share
            doubts[r][own, own[::-1]] = variance
    result = list(views)
    for r, x in turned.items():
        maps = x.sketch.maps.copy()
        maps[x.sketch.gaussian] = steps[r] @ x.turn @ maps[x.sketch.gaussian]
        result[r] = views[r]._replace(sketch=x.sketch._replace(maps=maps, doubt=doubts[r]))
    return result
