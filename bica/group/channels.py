"""One set of channels and units, in which the maps of different recordings can be compared."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bica.data.wording import listed
from bica.group.sketch import Sketch

_MIXED_UNITS = 20  # channels whose sds differ by more than this factor are standardised
_FEWEST_CHANNELS = 2  # on which a map has a direction
_UNNAMED = (
    "Its channels have no names and are not as many as the other recordings', so they cannot be "
    "matched. Name the channels, or fill a missing one with NaN."
)


class View(NamedTuple):
    """A sketch on the common channels and in their units."""

    sketch: Sketch
    projector: np.ndarray  # (channel, channel): onto the part of a map that the recording sees
    carry: np.ndarray  # (own channel, channel): takes its maps there
    log_gain: float
    partners: np.ndarray  # (source, channel): the maps along which its doubt lies

    @property
    def maps(self) -> np.ndarray:
        return self.sketch.maps @ self.carry

    def covariance(self, source: int, most_doubt: float = np.inf) -> np.ndarray:
        doubt = self.sketch.doubt[source].clip(max=most_doubt)
        own = self.carry.T @ self.sketch.covariance[source] @ self.carry
        return own + self.partners.T * doubt @ self.partners


def unmatchable(sketches: Mapping[int, Sketch]) -> dict[int, str]:
    """The recordings whose channels cannot be matched with the others', and why."""
    widths = Counter(x.unnamed_width for x in sketches.values() if x.unnamed_width)
    allowed = {0, *(width for width, _ in widths.most_common(1))}
    found = {r: _UNNAMED for r, x in sketches.items() if x.unnamed_width not in allowed}
    held = Counter(name for r, x in sketches.items() if r not in found for name in x.channels)
    for r, sketch in sketches.items():
        shared = sum(held[name] > 1 for name in sketch.channels)
        if r not in found and shared < _FEWEST_CHANNELS and len(sketches) > 1:
            found[r] = (
                f"It shares fewer than {_FEWEST_CHANNELS} channels with the other recordings. "
                f"Channels are matched by name, and it has {listed(sketch.channels)}."
            )
    return found


class CommonChannels:
    """Every channel of any recording, by name."""

    def __init__(self, sketches: Sequence[Sketch]) -> None:
        self.names = pd.Index(pd.unique(np.hstack([x.channels for x in sketches])))
        self._widths = {x.unnamed_width for x in sketches}
        self.referenced = all(x.referenced for x in sketches)
        log_sd, kept = (
            pd.DataFrame([pd.Series(values, x.channels, float) for x, values in pairs])[self.names]
            for pairs in (((x, np.log(x.sd)) for x in sketches), ((x, x.kept) for x in sketches))
        )
        self.held = log_sd.count().to_numpy()  # by how many recordings
        self._usually_kept = kept.mean().to_numpy() > 0.5
        gains = (log_sd - log_sd.mean()).median(axis=1)
        self.log_sd = log_sd.sub(gains - gains.mean(), axis=0).mean().to_numpy()
        mixed = np.ptp(self.log_sd) > np.log(_MIXED_UNITS)
        self.unit = np.exp(self.log_sd if mixed else np.full(len(self.names), self.log_sd.mean()))
        self._mean_gain = 0.0
        self._mean_gain = float(np.mean([self.view(x).log_gain for x in sketches]))

    def view(self, sketch: Sketch) -> View:
        places = self.names.get_indexer(sketch.channels)
        used = places >= 0
        if sketch.unnamed_width not in {0, *self._widths}:
            raise ValueError(_UNNAMED)
        if used.sum() < _FEWEST_CHANNELS:
            raise ValueError(
                f"The recording shares fewer than {_FEWEST_CHANNELS} channels with the population, "
                f"which has {listed(self.names)}. It has {listed(sketch.channels)}."
            )
        log_gain = np.median(np.log(sketch.sd[used]) - self.log_sd[places[used]])
        # A channel that follows from others here but not elsewhere, such as a bridged or an
        # interpolated one, does not show what its sensor would have.
        if not sketch.referenced:
            used &= sketch.kept | ~self._usually_kept[places]
        select = np.eye(len(self.names))[places] * used[:, None]
        projector = select.T @ select
        if sketch.referenced or self.referenced:
            common = projector @ (1 / self.unit)
            projector -= np.outer(common, common) / (common @ common)
        carry = select / self.unit @ projector
        return View(
            sketch, projector, carry, float(log_gain) - self._mean_gain, sketch.maps @ carry
        )

    def to_recording(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """The matrix (channel, own channel) that gives a map as the recording would show it, and
        as rows the directions among its own channels of which the population says nothing."""
        places = self.names.get_indexer(view.sketch.channels)
        known = places >= 0
        matrix = (np.eye(len(self.names))[places] * known[:, None] * self.unit).T
        unknown = np.diag(view.sketch.sd)[~known]
        if view.sketch.referenced:
            matrix -= matrix[:, known].mean(axis=1, keepdims=True) * known
        if (view.sketch.referenced and not known.all()) or self.referenced > view.sketch.referenced:
            unknown = np.vstack([unknown, np.full(len(known), view.sketch.sd.max())])
        return matrix, unknown

    def in_units(self, maps: np.ndarray) -> np.ndarray:
        """Maps (..., channel) in the data's units."""
        maps = maps * self.unit
        return maps - self.referenced * maps.mean(axis=-1, keepdims=True)
