"""The population that a set of sketches implies, and the prior that it gives each recording."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bica.group.channels import CommonChannels, View
from bica.group.matching import Candidates, Chance, Cluster, Matcher, fit_chance
from bica.group.pooling import PooledSource, deviation
from bica.group.sketch import UNKNOWN, Sketch
from bica.group.stacking import sharpened
from bica.trust.assumptions import ASSUMPTIONS, SAME_DEGREES

_CHAINS, _DRAWS = 4, 500  # the draws are independent; they are in chains for ArviZ's sake


class Population:
    """`found` is a saved result of the search, which is otherwise made here."""

    def __init__(
        self, sketches: Sequence[Sketch], found: tuple[Chance, list[Cluster]] | None = None
    ) -> None:
        self.channels = CommonChannels(sketches)
        self.views = [self.channels.view(sketch) for sketch in sketches]
        candidates = self._candidates(self.views)
        self.matcher = Matcher(candidates, found[0] if found else fit_chance(candidates))
        self.clusters = found[1] if found else self._ordered(self.matcher.search())
        self.members = (
            np.array([x.members for x in self.clusters], int).reshape(-1, len(sketches)).T
        )

    def _candidates(self, views: Sequence[View]) -> Candidates:
        return Candidates(views, self.channels.held > 1)

    def _ordered(self, clusters: list[Cluster]) -> list[Cluster]:
        """The commonest first and then the largest, each with its largest loading positive."""

        def rank(cluster: Cluster) -> tuple[int, float]:
            r = np.flatnonzero(cluster.members >= 0)
            return -len(r), -self.matcher.candidates.log_size[r, cluster.members[r]].mean()

        return [
            x._replace(centre=x.centre * np.sign(x.centre[np.abs(x.centre).argmax()]))
            for x in sorted(clusters, key=rank)
        ]

    @cached_property
    def presence(self) -> np.ndarray:
        """(recording, source). It is over a half just where the recording is a member, even if
        the last round of matching left a close call on the other side."""
        chances = self.matcher.assign(self.clusters)[1]
        return np.where(self.members >= 0, chances.clip(0.501), chances.clip(max=0.499))

    @cached_property
    def sources(self) -> list[PooledSource]:
        return [self._pooled(j, np.arange(len(self.views))) for j in range(len(self.clusters))]

    @cached_property
    def _sharpened(self) -> tuple[list[View], np.ndarray]:
        centres = np.array([x.centre for x in self.clusters])
        return sharpened(self.views, self.members, centres)

    def _pooled(self, source: int, among: np.ndarray) -> PooledSource:
        views, centres = self._sharpened
        members = [(views[r], k) for r in among if (k := self.members[r, source]) >= 0]
        return PooledSource(members, centres[source])

    def draw(self, rng: np.random.Generator, among: np.ndarray | None = None) -> xr.Dataset:
        """The posterior, or that of the recordings numbered in `among` alone. A source that none
        of those holds has only a prevalence."""
        shape = _CHAINS * _DRAWS, len(self.clusters)
        maps = np.full((*shape, len(self.channels.names)), np.nan)
        log_size, spread = np.full((2, *shape), np.nan)
        rows = slice(None) if among is None else among
        for j in np.flatnonzero((self.members[rows] >= 0).any(axis=0)).tolist():
            pooled = self.sources[j] if among is None else self._pooled(j, among)
            maps[:, j], log_size[:, j], spread[:, j] = pooled.draw(shape[0], rng).values()
        chances = self.presence[rows]
        present = sum(rng.random(shape) < chance for chance in chances)
        root = len(self.channels.names) ** 0.5
        variables = {
            "A": self.channels.in_units(maps * np.exp(log_size)[:, :, None]),
            "map": self.channels.in_units(maps) / self.channels.unit * root,
            "log_size": log_size - np.log(root),
            "spread": spread,
            "prevalence": rng.beta(1 + present, 1 + len(chances) - present),
        }
        coords: dict[str, Any] = {"chain": np.arange(_CHAINS), "draw": np.arange(_DRAWS)}
        coords |= {"source": np.arange(shape[1]), "channel": self.channels.names.to_numpy(str)}
        arrays = {k: x.reshape(_CHAINS, _DRAWS, *x.shape[1:]) for k, x in variables.items()}
        return xr.Dataset({k: ([*coords][: x.ndim], x) for k, x in arrays.items()}, coords)

    def verdicts(self, posterior: xr.Dataset) -> pd.DataFrame:
        """docs/group.md explains the columns."""
        maps, spread = (posterior[name].to_numpy() for name in ("map", "spread"))
        maps = maps / np.linalg.norm(maps, axis=-1, keepdims=True)
        mean = maps.mean(axis=(0, 1))
        cosines = np.vecdot(maps, mean) / np.linalg.norm(mean, axis=-1)
        angle = np.degrees(np.arccos(_over_draws(cosines, 0.1).clip(-1, 1)))
        failed = {assumption.verdict for assumption in ASSUMPTIONS.values()}
        verdicts = []
        for pooled, vague in zip(self.sources, angle > SAME_DEGREES, strict=True):
            own = [(view.sketch.verdicts[k], view.sketch.doubt[k]) for view, k in pooled.members]
            faults = Counter(str(verdict) for verdict, _ in own if verdict in failed)
            # One recording may find a shape in Gaussian sources by chance.
            if sum(doubt.max() < UNKNOWN / 2 for _, doubt in own) < 2:
                verdicts.append("near-Gaussian")
            elif faults.total() > len(own) / 2:
                verdicts.append(faults.most_common(1)[0][0])
            else:
                verdicts.append("uncertain" if vague else "identified")
        columns = {
            "verdict": pd.array(verdicts, "str"),
            "recordings": (self.members >= 0).sum(axis=0),
            "log_evidence": np.array([cluster.evidence for cluster in self.clusters]),
            "angle": angle,
            "spread": _over_draws(spread, 0.5),
            "spread_lower": _over_draws(spread, 0.05),
            "spread_upper": _over_draws(spread, 0.95),
        }
        return pd.DataFrame(columns, pd.RangeIndex(len(verdicts), name="source"))

    def match(self, sketch: Sketch) -> tuple[View, np.ndarray, np.ndarray]:
        """A new recording's view, its source for each of the population's, and their chances."""
        view = self.channels.view(sketch)
        members, chances = self.matcher.assign(self.clusters, self._candidates([view]))
        return view, members[0], chances[0]

    def own_prior(self, recording: int, identified: np.ndarray) -> Any:
        return self.prior(self.views[recording], self.members[recording], identified, recording)

    def prior(
        self, view: View, members: np.ndarray, identified: np.ndarray, recording: int | None
    ) -> Any:
        """The prior for that recording from all the others, or for a new one from all."""
        from bica.model.anchored import AnchoredPrior  # which needs PyMC

        sketch, labels = view.sketch, labels_of(members, len(view.maps))
        kept, m = sketch.kept, len(sketch.maps)
        order = np.full(m, -1)
        order[labels[labels >= 0]] = members[labels >= 0]
        order[order < 0] = np.setdiff1d(range(m), order)
        maps, expected = sketch.maps[order], sketch.maps[order]
        # A source of the recording's own has a prior a little wider than a separate fit's.
        mean, covariance = 0 * maps, np.array(m * [np.diag(2 * sketch.sd**2 / m)])
        to_own, unknown = self.channels.to_recording(view)
        for j in np.flatnonzero(members >= 0):
            pooled, at = self.sources[j], labels[j]
            found = deviation(view, members[j], pooled.centre)
            member = None if recording is None else int((self.members[:recording, j] >= 0).sum())
            centre, scatter = pooled.prediction(found, member)
            # Only the direction is borrowed: the size may be anything within about its own.
            mean[at] = abs(found.size) * centre @ to_own
            covariance[at] = found.size**2 * to_own.T @ scatter @ to_own + unknown.T @ unknown
            covariance[at] += np.outer(mean[at], mean[at])
            maps[at] *= np.sign(found.size)
            error = sketch.maps.T * sketch.doubt[order[at]] @ sketch.maps
            error += sketch.covariance[order[at]]
            both = ((error + covariance[at]) / np.outer(sketch.sd, sketch.sd))[kept][:, kept]
            pull = np.linalg.solve(both, ((mean[at] - maps[at]) / sketch.sd)[kept])
            expected[at] = maps[at] + error[:, kept] @ (pull / sketch.sd[kept])
        left, _, right = np.linalg.svd((expected / sketch.sd) @ np.linalg.pinv(maps / sketch.sd))
        anchored = labels[(labels >= 0) & identified].tolist()
        return AnchoredPrior(
            mean[:, kept], covariance[:, kept][:, :, kept], maps[:, kept], left @ right, anchored
        )


def labels_of(members: np.ndarray, count: int) -> np.ndarray:
    """The number that each population source gets in a fit of `count` sources, or -1. It is its
    own number wherever the fit has that many sources."""
    labels = np.where(members >= 0, np.arange(len(members)), -1)
    beyond = labels >= count
    labels[beyond] = np.setdiff1d(range(count), labels)[: beyond.sum()]
    return labels


def _over_draws(draws: np.ndarray, prob: float) -> np.ndarray:
    return np.quantile(np.concatenate(draws), prob, axis=0)
