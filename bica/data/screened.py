"""What is left of a table after screening, and its form in a saved fit."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bica.data.tables import epoch_numbers

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Screened:
    """The part of a user's table that can be fitted, and the way back to the whole.

    Attributes
    ----------
    values : ndarray of shape (kept rows, kept channels)
        Float64, in the user's units and of full column rank.
    rows, channels : ndarray of int
        The positions kept, rising.
    channel_names : tuple of str
        Names of all the user's channels; x0, x1, ... if they had none.
    index : pandas.Index
        Labels of all the user's rows.
    expansion : ndarray of shape (kept channels, all channels)
    offset : ndarray of shape (all channels,)
        The kept rows of the user's table are ``values @ expansion + offset``. The offset
        of a channel that holds no value at all is NaN.
    notes : tuple of str
        Sentences that name what was set aside, and why.
    named : bool
        Whether the names are the user's.
    info : mne.Info or None
        Describes all the channels, if they came from MNE.
    """

    values: np.ndarray
    rows: np.ndarray
    channels: np.ndarray
    channel_names: tuple[str, ...]
    index: pd.Index
    expansion: np.ndarray
    offset: np.ndarray
    notes: tuple[str, ...]
    named: bool = False
    info: Any = None

    @property
    def kept_names(self) -> list[str]:
        """Names of the columns of `values`."""
        return [self.channel_names[channel] for channel in self.channels]

    @property
    def epochs(self) -> np.ndarray:
        """The number of each kept row's epoch; all zero if the rows are not in epochs."""
        return epoch_numbers(self.index)[self.rows]

    @property
    def referenced(self) -> bool:
        """Whether the channels sum to a constant, as they do after an average reference."""
        return bool((np.abs(self.expansion + 1) < 0.01).all(axis=0).any())

    def to_dataset(self) -> xr.Dataset:
        """Return everything but `info` as arrays and strings that a netCDF file can hold."""
        import xarray as xr

        variables: dict[str, Any] = {
            "kept_values": (("kept_row", "kept_channel"), self.values),
            "rows": ("kept_row", self.rows),
            "channels": ("kept_channel", self.channels),
            "expansion": (("kept_channel", "any_channel"), self.expansion),
            "offset": ("any_channel", self.offset),
        }
        levels = []
        for level, name in enumerate(self.index.names):
            labels = self.index.get_level_values(level)
            zone = getattr(labels, "tz", None)
            stored = np.asarray(labels.tz_convert(None) if zone else labels)
            if stored.dtype.kind not in "biufMm":
                stored = np.array([str(label) for label in labels], dtype=object)
            variables[f"index_{level}"] = ("any_row", stored)
            levels.append([None if name is None else str(name), zone and str(zone)])
        text = {"names": self.channel_names, "notes": self.notes, "named": self.named}
        return xr.Dataset(variables, attrs={"labels": json.dumps({**text, "levels": levels})})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Screened:
        """Rebuild what `to_dataset` stored."""
        text = json.loads(dataset.attrs["labels"])
        levels = []
        for level, (name, zone) in enumerate(text["levels"]):
            labels = pd.Index(dataset[f"index_{level}"].to_numpy(), name=name)
            levels.append(labels.tz_localize("UTC").tz_convert(zone) if zone else labels)
        return cls(
            values=dataset["kept_values"].to_numpy(),
            rows=dataset["rows"].to_numpy(),
            channels=dataset["channels"].to_numpy(),
            channel_names=tuple(text["names"]),
            index=levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels),
            expansion=dataset["expansion"].to_numpy(),
            offset=dataset["offset"].to_numpy(),
            notes=tuple(text["notes"]),
            named=text["named"],
        )
