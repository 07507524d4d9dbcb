"""What is left of a table after screening, and its form in a saved fit."""

import json
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bica.data.indexes import restored_level, stored_level
from bica.data.tables import epoch_numbers

if TYPE_CHECKING:
    import xarray as xr

WIDE_GAPS = (
    "Such a table cannot have missing cells (NaN): drop their rows or channels, or fill them."
)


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
    columns : tuple of str
        Names of all the columns of the user's table, if `picks` chose the channels among them.
    text_names : bool
        Whether the names were given as text, and not as numbers.
    reduction : ndarray of shape (all channels, kept channels) or None
        For a table with too few rows for its channels. `values` then holds what its leading
        principal components give for the kept channels, which is ``(table - offset) @ reduction``.
    unreduced_variance : float or ndarray of shape (all channels,)
        The variance that those components leave in each channel.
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
    columns: tuple[str, ...] = ()
    text_names: bool = True
    reduction: np.ndarray | None = None
    unreduced_variance: Any = 0.0

    @property
    def used_channels(self) -> np.ndarray:
        """The positions of the channels from which `values` is made."""
        if self.reduction is None:
            return self.channels
        return np.flatnonzero(self.reduction.any(axis=1))

    def reduced(self, table: np.ndarray) -> np.ndarray:
        """New rows of all the channels, with the kept ones reduced as the fitted rows were."""
        if self.reduction is None:
            return table
        used = self.used_channels
        gaps = np.isnan(table[:, used])
        if (gaps.any(axis=1) & ~gaps.all(axis=1)).any():
            raise ValueError(f"This fit had more channels than rows. {WIDE_GAPS}")
        result = table.copy()
        result[:, self.channels] = (table - self.offset)[:, used] @ self.reduction[used]
        return result

    @property
    def loading_error(self) -> np.ndarray:
        """The standard error, in each channel, of a unit-variance source's part outside the
        principal components: that of regressing the channel on them. It is 0 without them."""
        return np.sqrt(self.unreduced_variance / max(len(self.rows) - len(self.channels) - 3, 1))

    def expanded(self, draws: np.ndarray) -> np.ndarray:
        """Draws of the mixing (..., source, kept channel), for all the channels."""
        result = draws @ self.expansion
        if self.reduction is not None:
            result += self.loading_error * np.random.default_rng(0).standard_normal(result.shape)
        return result

    def channel(self, place: int) -> np.ndarray:
        """The kept rows of any of the user's channels, as the kept channels give it."""
        on = np.flatnonzero(self.expansion[:, place])
        return self.values[:, on] @ self.expansion[on, place] + self.offset[place]

    def variances(self) -> np.ndarray:
        """Of each of the user's channels; 0 for one that is never known."""
        channels = map(self.channel, range(len(self.channel_names)))
        known = (values[~np.isnan(values)] for values in channels)
        return np.array([x.var() if len(x) else 0.0 for x in known]) + self.unreduced_variance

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
        sums = (np.abs(self.expansion + 1) < 0.01).all(axis=0)
        return self.reduction is None and bool(sums.any())

    def to_dataset(self) -> xr.Dataset:
        """Return everything as arrays and strings that a netCDF file can hold."""
        import xarray as xr

        variables: dict[str, Any] = {
            "kept_values": (("kept_row", "kept_channel"), self.values),
            "rows": ("kept_row", self.rows),
            "channels": ("kept_channel", self.channels),
            "expansion": (("kept_channel", "any_channel"), self.expansion),
            "offset": ("any_channel", self.offset),
        }
        if self.reduction is not None:
            variables["reduction"] = (("any_channel", "kept_channel"), self.reduction)
            variables["unreduced_variance"] = ("any_channel", self.unreduced_variance)
        if self.info is not None:  # as bytes, since it can be too long for an attribute
            encoded = json.dumps(self.info.to_json_dict()).encode()
            variables["mne_info"] = ("info_byte", np.frombuffer(encoded, np.uint8))
        levels = []
        for level in range(self.index.nlevels):
            stored, description = stored_level(self.index.get_level_values(level))
            variables[f"index_{level}"] = ("any_row", stored)
            levels.append(description)
        text = {"names": self.channel_names, "notes": self.notes, "named": self.named}
        text |= {"columns": self.columns, "text_names": self.text_names}
        return xr.Dataset(variables, attrs={"labels": json.dumps({**text, "levels": levels})})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Screened:
        """Rebuild what `to_dataset` stored."""
        text = json.loads(dataset.attrs["labels"])
        levels = [
            restored_level(dataset[f"index_{level}"].to_numpy(), *description)
            for level, description in enumerate(text["levels"])
        ]
        info, reduced = None, "reduction" in dataset
        if "mne_info" in dataset and find_spec("mne"):
            import mne

            info = mne.Info.from_json_dict(json.loads(dataset["mne_info"].to_numpy().tobytes()))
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
            info=info,
            columns=tuple(text.get("columns", ())),
            text_names=text.get("text_names", True),
            reduction=dataset["reduction"].to_numpy() if reduced else None,
            unreduced_variance=dataset["unreduced_variance"].to_numpy() if reduced else 0.0,
        )
