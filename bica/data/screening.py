"""The one place where every estimator's input is checked."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bica.arguments import check_components
from bica.data.counters import labels_rows
from bica.data.limits import MAX_SOURCES, check_shape, require_memory, rows_needed
from bica.data.principal import leading_components, source_count
from bica.data.rank import Dependence, chunks, find_dependences, spread_sample
from bica.data.recordings import UNFILTERED
from bica.data.screened import WIDE_GAPS, Screened
from bica.data.sensors import stuck_cells
from bica.data.spikes import find_spikes
from bica.data.tables import Table, as_table
from bica.data.wording import MOST_LISTED, counted, listed


def screen(
    X: Any,
    n_components: float | str | None = None,
    *,
    picks: Any = None,
    allow_missing: bool = False,
) -> Screened:
    """Check a table and set aside the rows and channels that would spoil a fit.

    Unless `allow_missing`, only complete rows are kept. `n_components` is checked against the rank.
    """
    check_components(n_components)
    table = as_table(X, picks=picks)
    count = int(n_components) if isinstance(n_components, Integral) else None
    check_shape(len(table.values), len(table.names), count)
    require_memory(1.2 * table.values.nbytes, "Checking the data", "Use fewer rows or channels.")

    is_wide = len(table.values) < rows_needed(len(table.names))
    sieve = _Sieve(table, count if is_wide else None)
    if table.info is not None and not table.info["highpass"]:
        sieve.notes.append(UNFILTERED)
    # A recording's types, and a file's reader, have already said which columns are channels.
    if picks is None and table.info is None and table is not X and not is_wide:
        sieve.drop_counters()
    sieve.drop_rows(table.bad_rows, "annotated as bad")
    sieve.blank_stuck()
    sieve.drop_gaps(allow_missing or is_wide)
    sieve.drop_padding()
    sieve.drop_constants()
    if count and is_wide:
        screened = sieve.reduced(count)
        _check_count(count, screened)
        return screened
    spikes = find_spikes(sieve.X, sieve.rows, sieve.channels)
    sieve.drop_rows(spikes, "with a spike, far beyond all other rows in its direction")
    if len(spikes):
        sieve.drop_constants()
    sieve.drop_dependent()
    screened = sieve.result()
    _check_count(source_count(screened, n_components), screened)
    return screened


def _check_count(n_components: Any, screened: Screened) -> None:
    rank = len(screened.channels)
    count = rank if n_components is None else 1 if n_components == "auto" else n_components
    if count > rank:
        raise ValueError(
            f"n_components={count} is more than the rank of the data, which is {rank} "
            f"({counted(screened.channel_names, 'channel')}). Ask for at most {rank}. "
            f"{' '.join(screened.notes)}".strip()
        )
    if count > MAX_SOURCES:
        raise ValueError(
            f"That would be {count:,} sources and the limit is {MAX_SOURCES}. "
            "Ask for fewer with n_components."
        )


class _Sieve:
    """The rows and channels still kept, and a record of the rest. The data is seldom copied."""

    def __init__(self, table: Table, reduced_to: int | None) -> None:
        self.table, self.reduced_to = table, reduced_to
        self.X = table.values
        self.rows = np.arange(self.X.shape[0])
        self.channels = np.arange(self.X.shape[1])
        self.offset = np.zeros(self.X.shape[1])
        self.dependences: list[Dependence] = []
        self.notes = list(table.notes)

    def names(self, channels: np.ndarray) -> str:
        return listed([self.table.names[channel] for channel in channels])

    def drop_rows(self, rows: np.ndarray, why: str, advice: str = "") -> None:
        if not len(rows):
            return
        where = name_rows(self.table.index, rows)
        self.notes.append(f"Set aside {counted(rows, 'row')} {why}: {where}.{advice}")
        self.rows = np.setdiff1d(self.rows, rows, assume_unique=True)
        if len(self.rows) < (needed := rows_needed(self.reduced_to or len(self.channels))):
            raise ValueError(
                f"Too few rows are left: {len(self.rows)}, where at least "
                f"{needed} are needed. {' '.join(self.notes)}"
            )

    def drop_channels(self, dropped: np.ndarray, offset: Any, kind: str, advice: str = "") -> None:
        if not dropped.any():
            return
        channels = self.channels[dropped]
        self.offset[channels] = offset
        self.notes.append(f"Set aside {counted(channels, kind)}: {self.names(channels)}.{advice}")
        self.channels = self.channels[~dropped]
        if not len(self.channels):
            raise ValueError(f"No channel varies, so there is nothing to fit. {self.notes[-1]}")

    def gaps(self) -> np.ndarray:
        return np.vstack([np.isnan(chunk) for chunk in chunks(self.X, self.rows, self.channels)])

    def extremes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.full((2, len(self.channels)), np.nan)
        for chunk in chunks(self.X, rows, self.channels):
            low = np.fmin(low, np.fmin.reduce(chunk))
            high = np.fmax(high, np.fmax.reduce(chunk))
        return low, high

    def drop_counters(self) -> None:
        found = np.array([*map(labels_rows, self.X.T, self.table.names, strict=True)])
        if found.any() and not found.all():
            advice = " To fit such a column as a channel, list the channels in picks."
            means = np.nanmean(self.X[:, found], axis=0)
            self.drop_channels(found, means, "counter, clock or label column", advice)

    def blank_stuck(self) -> None:
        stuck = stuck_cells(self.X)
        stuck[self.table.bad_rows] = False
        stuck[:, np.setdiff1d(range(self.X.shape[1]), self.channels)] = False
        for channel in np.flatnonzero(stuck.any(axis=0)):
            rows = np.flatnonzero(stuck[:, channel])
            self.notes.append(
                f"Channel '{self.table.names[channel]}' is stuck at one value in "
                f"{counted(rows, 'row')}, so it counts as missing there: "
                f"{name_rows(self.table.index, rows)}."
            )
        if stuck.any():
            self.X = np.where(stuck, np.nan, self.X)

    def drop_gaps(self, allow_missing: bool) -> None:
        if not self.gaps().any():
            return
        empty = np.asarray(self.gaps().all(axis=0))
        self.drop_channels(empty, np.nan, "empty (all NaN) channel")
        self.drop_constants()  # so that a useless channel's gaps cost no rows
        self.drop_rows(self.rows[self.gaps().all(axis=1)], "with every cell missing")
        if not allow_missing:
            gaps = self.gaps()
            worst = gaps.sum(axis=0).argmax()
            self.drop_rows(
                self.rows[gaps.any(axis=1)],
                "with missing cells (NaN), to use only complete rows",
                f" Channel {self.names(self.channels[[worst]])} misses the most, "
                f"{gaps[:, worst].sum():,}. BICA can use incomplete rows.",
            )

    def drop_padding(self) -> None:
        """Drop a run of identical rows at either end, unless such rows are common anyway."""
        for order in (-1, 1):
            rows = self.rows[::order]
            end, neighbour = self.X[np.ix_(rows[:2], self.channels)]
            if not np.array_equal(end, neighbour):
                continue
            same = np.concatenate(
                [(chunk == end).all(axis=1) for chunk in chunks(self.X, rows, self.channels)]
            )
            run = int(same.argmin())
            chance = (same[run:].sum() + 1) / (len(same) - run + 1)
            if chance**run < 1e-6:
                self.drop_rows(np.sort(rows[:run]), "of padding, all identical")

    def drop_constants(self) -> None:
        low, high = self.extremes(self.rows)
        constant = ~_varies(low, high)
        self.drop_channels(constant, low[constant], "constant channel")

    def drop_dependent(self) -> None:
        gaps = self.gaps()
        if not gaps.any():
            self.find_dependent(self.rows, np.ones(len(self.channels), dtype=bool))
        else:
            self.find_dependent_among_gaps(gaps)
        if not self.dependences:
            return
        dropped = [found.channel for found in self.dependences]
        self.channels = np.setdiff1d(self.channels, dropped)
        causes = [
            f"'{self.table.names[found.channel]}' follows from "
            + (self.names(found.on) if len(found.on) <= MOST_LISTED else f"{len(found.on)} others")
            for found in self.dependences
        ]
        self.notes.append(
            f"The data has rank {len(self.channels)}. Set aside "
            f"{counted(dropped, 'linearly dependent channel')}: {listed(causes, '({})')}."
        )

    def find_dependent_among_gaps(self, gaps: np.ndarray) -> None:
        """Compare each channel with as many of those most like it as enough rows hold together."""
        sample = spread_sample(np.arange(len(self.rows)), 20_000)
        gaps, rows = gaps[sample], self.rows[sample]
        likeness = pd.DataFrame(
            self.X[np.ix_(rows[:: len(rows) // 2000 + 1], self.channels)]
        ).corr()
        for first in range(len(self.channels)):
            free = ~np.isin(self.channels, [found.channel for found in self.dependences])
            among, complete = np.zeros_like(free), np.ones(len(rows), dtype=bool)
            for channel in np.argsort(-likeness[first].abs().to_numpy()):
                if free[channel] and (complete & ~gaps[:, channel]).sum() >= 2 * among.sum() + 12:
                    among[channel] = True
                    complete &= ~gaps[:, channel]
            self.find_dependent(rows[complete], among)
            if np.array_equal(among, free):
                break

    def find_dependent(self, rows: np.ndarray, among: np.ndarray) -> None:
        low, high = self.extremes(rows)
        among = among & _varies(low, high)
        if among.sum() > 1:
            span = (high - low)[among]
            self.dependences += find_dependences(self.X, rows, self.channels[among], span)

    def result(self) -> Screened:
        expansion = np.eye(self.X.shape[1])
        for found in reversed(self.dependences):  # an early one may rest on a later one
            expansion[:, found.channel] = expansion[:, found.on] @ found.weights
            self.offset[found.channel] = found.intercept + self.offset[found.on] @ found.weights
        values = np.ascontiguousarray(self.X[np.ix_(self.rows, self.channels)])
        for found in self.dependences if np.isnan(values).any() else ():
            # A channel set aside may still hold the one value that a kept channel lacks.
            weights, gaps = expansion[self.channels, found.channel], np.isnan(values)
            gaps &= np.abs(weights) > 0
            rows = np.flatnonzero(gaps.sum(axis=1) == 1)
            gap = gaps[rows].argmax(axis=1)
            known = np.nan_to_num(values[rows]) @ weights + self.offset[found.channel]
            values[rows, gap] = (self.X[self.rows[rows], found.channel] - known) / weights[gap]
        return self.screened(values, expansion[self.channels])

    def reduced(self, count: int) -> Screened:
        """The result for a table that has too few rows for its channels."""
        if self.gaps().any():
            raise ValueError(f"The data has more channels than rows. {WIDE_GAPS}")
        used, values = self.channels, self.X[np.ix_(self.rows, self.channels)]
        found = leading_components(values, count)
        self.notes.append(
            f"With {counted(self.rows, 'row')} for {counted(used, 'channel')}, the table was "
            f"reduced to its {counted(found.channels, 'leading principal component')}, which hold "
            f"{found.share:.1%} of the variance. If the table is only the wrong way round, "
            "transpose it."
        )
        weights, expansion = np.zeros((2, self.X.shape[1], len(found.channels)))
        weights[used], expansion[used] = found.weights, found.expansion.T
        self.offset[used], self.channels = found.offset, used[found.channels]
        reduced, left = (values - found.offset) @ found.weights, np.zeros(self.X.shape[1])
        left[used] = (values - reduced @ found.expansion).var(axis=0)
        screened = self.screened(reduced, expansion.T)
        return replace(screened, reduction=weights, unreduced_variance=left)

    def screened(self, values: np.ndarray, expansion: np.ndarray) -> Screened:
        return Screened(
            values=values,
            rows=self.rows,
            channels=self.channels,
            channel_names=self.table.names,
            index=self.table.index,
            expansion=expansion,
            offset=self.offset,
            notes=tuple(self.notes),
            named=self.table.named,
            info=self.table.info,
            columns=self.table.columns,
            text_names=self.table.text_names,
        )


def _varies(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return high - low > 16 * np.spacing(np.abs(high))


def name_rows(index: pd.Index, rows: np.ndarray) -> str:
    """Give the labels of the first few runs of consecutive rows."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1)[:MOST_LISTED] + 1)
    spans = []
    for run in runs[:MOST_LISTED]:
        ends = index[np.unique(run[[0, -1]])].tolist()
        parts = [end if isinstance(end, tuple) else (end,) for end in ends]
        spans.append(" to ".join(" ".join(map(str, part)) for part in parts))
    more = f" and {len(runs[-1]):,} more" if len(runs) > MOST_LISTED else ""
    return ", ".join(spans) + more
