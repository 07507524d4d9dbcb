"""From a user's table to the rows that a fit is asked about.

Some rows can be read in more than one way, and a band must then hold under each reading.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bica.autoregression import stretches
from bica.covariates import covariate_table
from bica.data.screened import Screened
from bica.data.sensors import stuck_cells
from bica.data.tables import Table, epoch_numbers
from bica.data.wording import listed
from bica.model.spec import ModelSpec
from bica.posterior.blocks import GivenRows

_BATCHES = 10  # few, so that each is long beside a source's memory
_COMPARED_ROWS = 2000  # at a time: the first usually settle it, and they stay in the cache
_LEVEL = 0.001  # of the test for an offset


@dataclass(frozen=True)
class TableReader:
    data: Screened
    spec: ModelSpec
    row_blocks: np.ndarray  # of each kept row
    block_names: list[Any]
    covariates: np.ndarray | None  # of all the rows given to the fit

    def read(
        self, table: Table, blocks: Any, covariates: Any, prob: float | None
    ) -> tuple[np.ndarray, list[GivenRows]]:
        """The table's values, less a stuck sensor's, and the readings of its fitted channels:
        with any clipped cells at their median and, given `prob`, at their extremes. A row with a
        missing covariate is read as empty."""
        data, values = self.data, table.values
        kept, rows = values.take(data.channels, axis=1), np.arange(len(values))
        if not (own := self._is_fitted(kept)):
            stuck = stuck_cells(values) & np.isin(range(values.shape[1]), data.channels)
            stuck[table.bad_rows] = False
            if stuck.any():
                values = np.where(stuck, np.nan, values)
                own = self._is_fitted(kept := values.take(data.channels, axis=1))
        design = self.covariates_for(
            len(rows), self.covariates if own and covariates is None else covariates
        )
        if regression := self.spec.rows.regression:
            design = regression.design(design)
        kept[np.isnan(design).any(axis=1)], design = np.nan, np.nan_to_num(design)
        # Rows that were set aside, or are marked bad, stand alone.
        block, bad = self._block_numbers(len(rows), blocks), np.isin(rows, table.bad_rows)
        if own:
            aside = np.delete(rows, data.rows)
            bad[aside] |= ~np.isnan(kept[aside]).all(axis=1)
            if blocks is None:
                block[data.rows] = self.row_blocks
        # An empty row has no block in the fit, but its neighbours still say what it held.
        around = block[np.maximum.accumulate(rows * (block >= 0))]
        epochs = epoch_numbers(data.index if own else table.index)
        runs = stretches(rows, epochs, around, np.where(bad, rows, -1))
        readings = [unclipped(kept, design, self.spec, 0.5)]
        if prob is not None and readings[0] is not kept:
            readings += [unclipped(kept, design, self.spec, (1 + x * prob) / 2) for x in (-1, 1)]
        return values, [GivenRows(reading, block, runs, design) for reading in readings]

    def covariates_for(self, rows: int, covariates: Any) -> np.ndarray:
        """Those given for that many rows, checked against the fit's."""
        regression = self.spec.rows.regression
        if regression is None and covariates is not None:
            raise ValueError("The fit has no covariates. Give them to `fit`, or leave them out.")
        if regression is None:
            return np.zeros((rows, 0))
        if covariates is None:
            raise ValueError(
                f"The fit has the covariates {listed(regression.names)}, so new rows need theirs: "
                "pass covariates=."
            )
        return covariate_table(covariates, rows, regression.names).to_numpy()

    def _is_fitted(self, kept: np.ndarray) -> bool:
        data = self.data
        if len(kept) != len(data.index):
            return False
        for start in range(0, len(data.rows), _COMPARED_ROWS):
            at = slice(start, start + _COMPARED_ROWS)
            given, fitted = kept[data.rows[at]], data.values[at]
            if (given != fitted).any() and not np.array_equal(given, fitted, equal_nan=True):
                return False
        return True

    def _block_numbers(self, rows: int, labels: Any) -> np.ndarray:
        """Each row's block, or -1 where it is not known."""
        block = np.full(rows, -1)
        if labels is not None:
            if np.shape(labels) != block.shape:
                raise ValueError(f"blocks must hold one label for each of the {len(block):,} rows.")
            given = pd.Index([str(label) for label in pd.Series(labels).tolist()])
            block = pd.Index([str(name) for name in self.block_names]).get_indexer(given)
            if (block < 0).any():
                raise ValueError(
                    f"The fit has no block {listed(given[block < 0].unique())}. Leave out `blocks` "
                    "for rows of new blocks, and they get the density pooled over all blocks."
                )
        return block


def unclipped(values: np.ndarray, design: np.ndarray, spec: ModelSpec, level: float) -> np.ndarray:
    """The rows with each clipped cell at that quantile of its distance beyond the limit, under a
    normal law given the rest of its row. They are the same array if no cell is clipped."""
    gauges, pilot = spec.rows.gauges, spec.pilot
    if gauges is None or not (clipped := (values == gauges.low) | (values == gauges.high)).any():
        return values
    (row, channel), mixing = np.nonzero(clipped), pilot.mixing / pilot.scale
    precision = np.linalg.inv(mixing.T @ mixing + np.diag((pilot.sigma / pilot.scale) ** 2))
    trend = design[row] @ spec.rows.regression.effects if spec.rows.regression else 0
    standard = np.nan_to_num((values[row] - trend - pilot.centre) / pilot.scale)
    sd, side = np.diag(precision)[channel] ** -0.5, np.where(values >= gauges.high, 1, -1)[clipped]
    limit = side * sd * (standard * precision[channel]).sum(axis=1)  # in sds from the cell's mean
    result = values.copy()
    result[clipped] += (
        side * sd * pilot.scale[channel] * (stats.truncnorm.ppf(level, limit, np.inf) - limit)
    )
    return result


def envelope(bands: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The bounds that hold all of those bands, each of which ends in its two bounds."""
    if len(bands) == 1:
        return bands[0][-2], bands[0][-1]
    return np.min([x[-2] for x in bands], axis=0), np.max([x[-1] for x in bands], axis=0)


def clear_offset(deviations: np.ndarray, unmixing: np.ndarray) -> np.ndarray:
    """The mean of rows (rows, channels) less the fit's mean, or zeros if chance could give it.

    The test is Student's, on each source's means over batches of consecutive rows.
    """
    complete = deviations[~np.isnan(deviations.sum(axis=1))]
    if (count := min(len(complete), _BATCHES)) < 3:
        return np.zeros(deviations.shape[1])
    means = np.array([x.mean(axis=0) for x in np.array_split(complete, count)]) @ unmixing.T
    limit = stats.t.isf(_LEVEL / len(unmixing), count - 1) * means.std(axis=0, ddof=1) / count**0.5
    return complete.mean(axis=0) * (np.abs(means.mean(axis=0)) > limit).any()
