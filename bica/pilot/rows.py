"""Which of the screened rows are fitted, and with what values."""

from dataclasses import replace
from typing import Any

import numpy as np

from bica import autoregression as ar
from bica.arguments import check_count
from bica.data.blocks import block_labels
from bica.data.rank import spread_sample
from bica.data.screened import Screened
from bica.data.screening import name_rows
from bica.data.wording import counted
from bica.model.spec import FittedRows, Pilot
from bica.pilot.start import PilotFitter, Rows

_LEAST_BLOCK_ROWS = 10  # fewer say nothing of a block's scale
_MOST_CELLS = 12_000_000  # in a chain's tiles; a gradient then takes about 50 ms
# A source that is made of more rounded channels than this lies along no grid, and the joint moves
# of a row's cells would seldom keep them all in their intervals.
_MOST_ROUNDED = 8
_PASSAGE = 1000  # consecutive rows; of a very large table, only some such passages are fitted


def without_rows(data: Screened, marks: np.ndarray, kind: str, cause: str) -> Screened:
    rows = data.rows[marks]
    note = f"Left out {counted(rows, kind)}, {cause}: {name_rows(data.index, rows)}."
    return replace(
        data, values=data.values[~marks], rows=data.rows[~marks], notes=(*data.notes, note)
    )


def fitted_rows(fitter: PilotFitter, rows: Rows, exact: bool) -> FittedRows:
    """Where the sampler cannot keep rounded cells in their intervals, it gets the pilot's."""
    data, gauges, values = fitter.data, fitter.gauges, fitter.data.values
    if exact or (gauges.step > 0).sum() > _MOST_ROUNDED:
        gauges = gauges._replace(step=0 * gauges.step)
        values = fitter.restored if gauges.exact else fitter.restored.clip(gauges.low, gauges.high)
    labels = data.rows[rows], data.kept_names, fitter.block[rows]
    return FittedRows(
        *(values[rows], *labels, fitter.completed[rows], None if gauges.exact else gauges),
        regression=fitter.regression,
        covariates=None if fitter.covariates is None else fitter.covariates[rows],
    )


def row_blocks(data: Screened, count: Any, labels: Any) -> tuple[np.ndarray, list[Any]]:
    """Each kept row's block, numbered from 0, and the blocks' labels."""
    if count is None and labels is None:
        return np.zeros(len(data.rows), int), [0]
    return block_labels(count, labels, len(data.index), kept=data.rows, min_rows=_LEAST_BLOCK_ROWS)


def with_guard_noise(table: FittedRows, pilot: Pilot, sources: list[int]) -> FittedRows:
    """The table with the guard's noise added to those sources."""
    if not sources:
        return table
    shift = ar.guard_noise(len(sources), len(table.block)).T @ pilot.mixing[sources]
    values = np.where(table.latent, table.values, table.values + shift)
    return replace(table, values=values, guessed=table.completed + shift)


def checked_stride(thin: Any, block: np.ndarray, channels: int) -> int:
    check_count("thin", thin, also=["auto"])
    if thin == "auto":
        return 1
    fewest = np.bincount(block[::thin], minlength=block.max() + 1).min()
    if len(block) // int(thin) < channels + 2 or fewest < 2:
        raise ValueError(f"thin={thin} leaves too few of the {len(block):,} rows. Lower it.")
    return int(thin)


def _passages(block: np.ndarray, share: float) -> np.ndarray:
    """About that share of each block's rows, in passages from all over it. Unlike every k-th row,
    passages keep the spectra and cannot alias a rhythm."""
    if share >= 1:
        return np.arange(len(block))
    chosen = []
    for rows in np.split(np.argsort(block, kind="stable"), np.cumsum(np.bincount(block))[:-1]):
        wanted = max(share * len(rows), _LEAST_BLOCK_ROWS)
        passage = np.arange(len(rows)) // int(min(_PASSAGE, wanted))
        picks = spread_sample(np.arange(passage[-1] + 1), round(wanted / min(_PASSAGE, wanted)))
        chosen.append(rows[np.isin(passage, picks)])
    return np.sort(np.concatenate(chosen))


def affordable_rows(block: np.ndarray, channels: int, sources: int) -> np.ndarray:
    return _passages(block, _MOST_CELLS / len(block) / (channels + 2 * sources))
