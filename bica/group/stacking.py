"""Separates sources that look Gaussian in each short recording, by their shapes in all together.

A separate fit says nothing of how such sources are turned. Here every recording's are turned to the
same maps and their rows are stacked, which shows the shapes and the turn that suits them best. With
those shapes, one Newton step gives each recording's own estimate of the turn, and its variance.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import stats

from bica.group.channels import View

_ANGLES = np.radians(np.arange(-45, 45, 3))
_SWEEPS = 3  # over all pairs
_FEATURES = 3
# Of a pair's statistic. Gaussian sources pass it about once in 300 times,
# allowing for the search over angles.
_CHANCE = stats.chi2(2 * _FEATURES).isf(0.0005)


class _Turned:
    """One recording's near-Gaussian sources. `place` gives each population source's row."""

    def __init__(self, view: View, members: np.ndarray, centres: np.ndarray) -> None:
        sketch = view.sketch
        held = np.flatnonzero(np.isin(members, sketch.gaussian)).tolist()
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


class _Score(NamedTuple):
    weights: np.ndarray  # of the features, in the score function
    information: float  # in each row, beyond a Gaussian's
    by_chance: float  # the part of that which is due to estimating the weights
    statistic: float  # chi-squared, for a Gaussian series


def _score(y: np.ndarray) -> _Score:
    """Of a standardised series, by score matching."""
    values, slopes = _features(y)
    linear = (values @ y / len(y))[:, None]
    values -= values.mean(axis=1, keepdims=True) + linear * y
    terms = values * y - (slopes - linear)
    excess, error = terms.mean(axis=1), np.cov(terms) / len(y)
    inverse = np.linalg.pinv(np.cov(values))
    statistic = excess @ np.linalg.pinv(error) @ excess
    return _Score(inverse @ excess, excess @ inverse @ excess, np.trace(inverse @ error), statistic)


def _standardised(pairs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [pair / pair.std(axis=1, keepdims=True) for pair in pairs]


def _statistic(pairs: Sequence[np.ndarray], angle: float) -> float:
    stacked = np.hstack(_standardised([_rotation(angle) @ pair for pair in pairs]))
    return sum(_score(y).statistic for y in stacked)


def _own_turns(pairs: Sequence[np.ndarray]) -> list[tuple[float, float]]:
    """For each recording, the share of the second map that belongs in the first, and its variance.
    The estimating equation holds under any Gaussian noise, by Stein's lemma."""
    standard = _standardised(pairs)
    stacked = np.hstack(standard)
    scores = [_score(y) for y in stacked]
    seen = sum(x.information for x in scores)
    total = max(seen - sum(x.by_chance for x in scores), seen / 10)
    turns = []
    for pair, ys in zip(pairs, standard, strict=True):
        pulls = []
        for score, y, own, other in zip(scores, ys, pair, pair[::-1], strict=True):
            value, slope = (score.weights @ x for x in _features(y))
            pulls.append(np.mean((value - slope.mean() * y) * other) / own.std())
        turns.append(((pulls[0] - pulls[1]) / total, seen / total**2 / pair.shape[1]))
    return turns


def sharpened(
    views: Sequence[View], members: np.ndarray, centres: np.ndarray
) -> tuple[list[View], np.ndarray]:
    """The views, with better maps for near-Gaussian sources wherever the stacked rows give any,
    and the centres of those. `members` is (recording, population source)."""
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
            found = [_statistic(pairs, angle) for angle in _ANGLES]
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
    return _with_common_partners(result, members, centres)


def _with_common_partners(
    views: list[View], members: np.ndarray, centres: np.ndarray
) -> tuple[list[View], np.ndarray]:
    """Lay every recording's doubt along the population's maps. Its own differ a little from the
    others', and doubts in slightly different directions would seem to settle each other."""
    sums, sizes = np.zeros_like(centres), []
    for view, own in zip(views, members, strict=True):
        maps, seen = view.maps[own[own >= 0]], centres[own >= 0] @ view.projector
        lengths = np.linalg.norm(maps, axis=1) / np.linalg.norm(seen, axis=1)
        sizes.append(np.copysign(lengths, np.vecdot(maps, seen))[:, None])
        sums[own >= 0] += maps / sizes[-1] + centres[own >= 0] - seen
    centres = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    for r, (view, own) in enumerate(zip(views, members, strict=True)):
        partners = view.maps
        partners[own[own >= 0]] = sizes[r] * centres[own >= 0] @ view.projector
        views[r] = view._replace(partners=partners)
    return views, centres
