"""Which of each recording's sources is which of the population's, if any.

Maps are compared by t, the squared tangent of the angle between them. About its population
source's map, a member has t ~ V F(2a, 6), where V is the squared spread plus the errors of both
maps. An unrelated map has t ~ scale BetaPrime(a, 1/2). That is exact for random directions in
2a + 1 channels if the scale is 1. Real maps are smooth and so alike by chance far more often, and
therefore a and the scale are fitted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from bica.group.channels import View
from bica.group.sketch import FOLDED

_TAIL = 3.0  # half of the F law's second degrees of freedom
# The widest is a correlation of 0.86 with the population's map.
_SPREADS = np.geomspace(0.005, 0.6, 30)
# A Bayes factor passes k by chance at most once in k times, however hard it is sought.
_LEAST_EVIDENCE = np.log(20)
_MOST_SEEDS, _TRIED_SEEDS = 400, 12  # in each round; the first keeps the search linear
_ROUNDS = 4  # of matching and averaging, which settle in two or three
_VAGUE = 0.1  # a map with a greater error than this says little about that law
_RANDOM_ANGLES = 10  # that the law of chance is fitted to as well, as a prior
_LEAST_SIZE_SD = 0.25  # of a source's log size between recordings


class Chance(NamedTuple):
    """The law of t between unrelated maps."""

    shape: float
    scale: float

    def log_ratio(self, t: np.ndarray, variance: np.ndarray, most_shape: np.ndarray) -> np.ndarray:
        """The log density of t for a member, less that for an unrelated map."""
        a = np.minimum(self.shape, most_shape)
        width = variance * _TAIL / a
        member = a * np.log(width) + (a + _TAIL) * np.log1p(t / width) + special.betaln(a, _TAIL)
        chance = a * np.log(self.scale) + (a + 0.5) * np.log1p(t / self.scale)
        return chance + special.betaln(a, 0.5) - member

    def share_within(self, t: np.ndarray, most_shape: np.ndarray) -> np.ndarray:
        return special.betainc(np.minimum(self.shape, most_shape), 0.5, 1 / (1 + self.scale / t))


class Cluster(NamedTuple):
    """A population source, as far as matching needs it."""

    members: np.ndarray  # for each recording, the number of its source, or -1
    centre: np.ndarray  # a map of length 1
    spread: float
    evidence: float  # the log Bayes factor against all of its members being unrelated


class Candidates:
    """Every map as a direction, in arrays (recording, source, ...) that are padded with NaN."""

    def __init__(self, views: Sequence[View], compared: np.ndarray) -> None:
        """`compared` marks the channels to use."""
        shape = len(views), max(len(view.maps) for view in views)
        self.maps = np.full((*shape, len(compared)), np.nan)
        self.error, self.log_size = np.full((2, *shape), np.nan)
        self.projectors = np.array([view.projector for view in views])
        self.projectors *= np.outer(compared, compared)
        for r, view in enumerate(views):
            for k, own in enumerate(view.maps * compared):
                length = np.linalg.norm(own).clip(1e-100)
                self.maps[r, k] = direction = own / length
                covariance = view.covariance(k, most_doubt=0)
                across = covariance.diagonal() @ compared - direction @ covariance @ direction
                self.error[r, k] = max(across, 0) / length**2
                self.log_size[r, k] = np.log(length) - view.log_gain
        # A fit with too many sources has spare ones: small, and either of no direction at all or
        # split off a larger source, from whose map they then differ by less than their error.
        larger = self.log_size[:, None] > self.log_size[:, :, None]
        apart = np.where(larger, 1 - (self.maps @ self.maps.mT) ** 2, 1).min(axis=2)
        spare = apart < self.error
        self.maps[spare] = self.error[spare] = np.nan
        for r, view in enumerate(views):  # near-Gaussian sources may be turned in any way
            count = max(len(view.sketch.gaussian), 1)
            self.error[r, view.sketch.gaussian] += FOLDED * np.log2(count)
        self.usable = np.isfinite(self.error)
        self.most_shape = (np.einsum("rii->r", self.projectors) - 1).clip(1) / 2

    def cosines(self, centres: np.ndarray, at: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Of each map with `centres` (recording or 1, centre, channel), as each recording would
        see them. The result is (recording, centre, source)."""
        seen = centres @ self.projectors[at]
        return seen @ self.maps[at].mT / np.linalg.norm(seen, axis=-1, keepdims=True).clip(1e-12)


def _tangents(cosines: np.ndarray) -> np.ndarray:
    return (1 / (cosines**2).clip(1e-12) - 1).clip(1e-12)


def _directions(candidates: Candidates) -> float:
    """In how many directions a map differs from the nearest one in the next recording. Recordings
    that span one subspace have no others than lie within it, however many channels there are."""
    within, others, every = [], [], candidates
    for r, usable in enumerate(every.usable):
        maps, theirs = every.maps[r, usable], every.maps[r - 1, every.usable[r - 1]]
        if len(maps) > 1 and len(theirs):
            nearest = np.abs(maps @ theirs.T).argmax(axis=1)
            steps = theirs[nearest] - maps * np.vecdot(maps, theirs[nearest])[:, None]
            inside = ((steps @ np.linalg.qr(maps.T).Q) ** 2).sum(axis=1)
            inside -= every.error[r, usable] + every.error[r - 1, every.usable[r - 1]][nearest]
            within += [*(inside / (steps**2).sum(axis=1).clip(1e-12)).clip(0)]
            others += len(maps) * [len(maps) - 1]
    return max(sum(others) / sum(within), 1) if sum(within) else np.inf


def fit_chance(candidates: Candidates) -> Chance:
    """By maximum likelihood, from each map's angles to those of the next recording. The least of
    them may be a true match, so it counts only as being less than the second."""
    most = float(min(candidates.most_shape.max(), _directions(candidates) / 2))
    sharp = np.where(candidates.error < _VAGUE, 1, np.nan)
    cosines = candidates.cosines(np.roll(candidates.maps * sharp[:, :, None], 1, axis=0))
    t = np.sort(_tangents(cosines * sharp[:, None]))
    t = t.reshape(-1, t.shape[-1])
    t = t[np.isfinite(t).sum(axis=1) > 1]
    if not len(t):
        return Chance(most, 1.0)
    # A map with a clear match has the same angles in every recording, which are no news.
    weights = (t[:, 0] / t[:, 1]) ** 2
    random = stats.betaprime.ppf((np.arange(_RANDOM_ANGLES) + 0.5) / _RANDOM_ANGLES, most, 0.5)

    def cost(logs: np.ndarray) -> float:
        law = {"a": np.exp(logs[0]), "b": 0.5, "scale": np.exp(logs[1])}
        each = np.nansum(stats.betaprime.logpdf(t[:, 1:], **law), axis=1)
        each += np.log(stats.betaprime.cdf(t[:, 1], **law).clip(1e-300))
        return -(weights @ each + stats.betaprime.logpdf(random, **law).sum()) / t.size

    bounds = np.log([(0.5, most), (1e-4, 1)])
    return Chance(*np.exp(optimize.minimize(cost, bounds[:, 1], bounds=bounds).x))


class Matcher:
    def __init__(self, candidates: Candidates, chance: Chance) -> None:
        self.candidates, self.chance = candidates, chance

    def search(self) -> list[Cluster]:
        """Take out the best supported source again and again, and then match all of them afresh."""
        free, clusters = self.candidates.usable.copy(), []
        while found := [self._grown(seed, free) for seed in self._seeds(free)]:
            best = max(found, key=lambda cluster: cluster.evidence)
            if best.evidence < _LEAST_EVIDENCE:
                break
            clusters.append(best)
            free &= best.members[:, None] != np.arange(free.shape[1])
        for _ in range(_ROUNDS):
            matched, clusters = zip(self.assign(clusters)[0].T, clusters, strict=True), []
            free = self.candidates.usable.copy()
            for members, old in matched:
                if (new := self._fitted(members, old.centre, free)).evidence >= _LEAST_EVIDENCE:
                    clusters.append(new)
                    free &= members[:, None] != np.arange(free.shape[1])
        return clusters

    def assign(
        self, clusters: list[Cluster], new: Candidates | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each recording and population source, the matching source or -1, and the chance that
        there is one. Each recording is judged against the others only."""
        usable = (new or self.candidates).usable
        members, presence = np.full((len(usable), len(clusters)), -1), []
        if not clusters:
            return members, np.zeros(members.shape)
        every = np.stack([self._log_odds(cluster, new) for cluster in clusters], axis=1)
        for r, odds in enumerate(np.where(usable[:, None], every, -np.inf)):
            members[r], chances = _best_matching(odds, usable[r])
            presence.append(chances)
        return members, np.array(presence)

    def _seeds(self, free: np.ndarray) -> list[Cluster]:
        """The free maps with the most close neighbours in other recordings, each with those."""
        every, (r, k) = self.candidates, np.nonzero(free)
        r, k = (x[:: len(r) // _MOST_SEEDS + 1] for x in (r, k))
        if not len(r):
            return []
        t = np.where(free[:, None], _tangents(every.cosines(every.maps[None, r, k])), np.inf)
        nearest = t.argmin(axis=2)
        error = np.take_along_axis(np.nan_to_num(every.error), nearest, 1) + every.error[r, k]
        variance = 2 * _SPREADS[::3, None, None] ** 2 + error
        ratio = self.chance.log_ratio(
            t.min(axis=2).clip(max=1e12), variance, every.most_shape[:, None]
        )
        ratio -= np.log(free.sum(axis=1, keepdims=True).clip(1))
        ratio[:, r, range(len(r))] = 0
        scores = np.logaddexp(0, ratio).sum(axis=1)
        seeds = []
        for at in np.argsort(-scores.max(axis=0), kind="stable")[:_TRIED_SEEDS]:
            close = (ratio[scores[:, at].argmax(), :, at] > 0) & free.any(axis=1)
            members = np.where(close, nearest[:, at], -1)
            members[r[at]] = k[at]
            seeds.append(self._fitted(members, every.maps[r[at], k[at]], free))
        return seeds

    def _grown(self, cluster: Cluster, free: np.ndarray) -> Cluster:
        for _ in range(_ROUNDS):
            if (cluster.members >= 0).sum() < 2:
                break
            odds = np.where(free, self._log_odds(cluster), -np.inf)
            likely = odds.max(axis=1) > np.log(free.sum(axis=1).clip(1))
            members = np.where(likely, odds.argmax(axis=1), -1)
            if np.array_equal(members, cluster.members):
                break
            cluster = self._fitted(members, cluster.centre, free)
        return cluster

    def _member_maps(self, members: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, ...]:
        """The recordings, their errors, and their maps. Those have the centre's sign, and its
        values in what they do not see."""
        every, r = self.candidates, np.flatnonzero(members >= 0)
        maps, seen = every.maps[r, members[r]], every.projectors[r] @ centre
        lengths = np.copysign(np.linalg.norm(seen, axis=1), maps @ centre)
        return r, every.error[r, members[r]], maps * lengths[:, None] + centre - seen

    def _fitted(self, members: np.ndarray, centre: np.ndarray, free: np.ndarray) -> Cluster:
        """The evidence is a product of predictions, each member's from those before it. `free`
        marks the maps that earlier sources have left."""
        every, count, spread = self.candidates, (members >= 0).sum(), _SPREADS[-1]
        if count < 2:
            return Cluster(members, centre, spread, -np.inf)
        for _ in range(2):
            r, error, maps = self._member_maps(members, centre)
            weights = 1 / (_SPREADS[:, None] ** 2 + error)
            earlier = np.cumsum(weights.T[:, :, None] * maps[:, None], axis=0)
            cosines = every.cosines(earlier[:-1], r[1:])[range(count - 1), :, members[r[1:]]]
            variance = 1 / weights[:, 1:] + 1 / weights.cumsum(axis=1)[:, :-1]
            ratios = self.chance.log_ratio(_tangents(cosines.T), variance, every.most_shape[r[1:]])
            best = ratios.sum(axis=1).argmax()
            centre, spread = earlier[-1, best] / np.linalg.norm(earlier[-1, best]), _SPREADS[best]
        # The prior chance of just these members, if the source's prevalence is uniform.
        prior = special.betaln(count + 1, len(members) - count + 1)
        # Where maps are crowded, one of them is near by chance. The runner-up shows how crowded.
        t = np.where(free[r], _tangents(every.cosines(centre[None, None], r))[:, 0], np.nan)
        t[range(count), members[r]] = np.nan
        shares = self.chance.share_within(np.fmin.reduce(t, axis=1), every.most_shape[r])
        choices = free[r].sum(axis=1)
        prior += np.log(np.fmin(1 / choices, shares).clip(1e-300))[1:].sum() - np.log(choices[0])
        evidence = special.logsumexp(ratios.sum(axis=1), b=1 / len(_SPREADS)) + prior
        return Cluster(members, centre, spread, float(evidence))

    def _log_odds(self, cluster: Cluster, new: Candidates | None = None) -> np.ndarray:
        """(recording, source): that the map is this source's, against the source being absent, if
        the recording had no other map."""
        r, error, maps = self._member_maps(cluster.members, cluster.centre)
        judged = new or self.candidates
        weights = 1 / (cluster.spread**2 + error)
        own_weight, own_map = np.zeros(len(judged.maps)), np.zeros(judged.maps.shape[::2])
        if new is None:
            own_weight[r], own_map[r] = weights, weights[:, None] * maps
        t = _tangents(judged.cosines((weights @ maps - own_map)[:, None]))[:, 0]
        variance = cluster.spread**2 + judged.error + 1 / (weights.sum() - own_weight)[:, None]
        ratio = self.chance.log_ratio(t, variance, judged.most_shape[:, None])

        # A map of a very different size is another source, however well its direction fits.
        sizes = self.candidates.log_size[r, cluster.members[r]]
        sd = max(stats.median_abs_deviation(sizes, scale="normal"), _LEAST_SIZE_SD)
        z = (judged.log_size - np.median(sizes)) / sd
        ratio += np.minimum(0, 1 - 2.5 * np.log1p(z**2 / 4))

        present, others = len(r) - (own_weight > 0), len(cluster.members) - (new is None)
        return ratio + np.log((present + 1) / (others - present + 1))[:, None]


def _best_matching(odds: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From one recording's log odds (population source, source). A source that is present is as
    likely to be any of the maps that no other has taken."""
    sources, count = odds.shape
    members = np.full(sources, -1)

    def given_the_rest() -> np.ndarray:
        taken = members[:, None] == np.arange(count)
        return taken | (usable & ~taken.any(axis=0))

    for _ in range(_ROUNDS):
        gains = (odds - np.log(given_the_rest().sum(axis=1, keepdims=True).clip(1))).clip(0)
        j, k = optimize.linear_sum_assignment(gains, maximize=True)
        members[:] = -1
        members[j] = np.where(gains[j, k] > 0, k, -1)
    free = given_the_rest()
    # A map that was not taken counts as absent, however many poor candidates there are.
    best = np.where(free, odds, -np.inf).max(axis=1) - np.log(free.sum(axis=1).clip(1))
    return members, special.expit(best)
