"""Which block each row belongs to."""

from typing import Any

import numpy as np
import pandas as pd

from bica.arguments import check_count
from bica.data.wording import listed


def block_labels(
    blocks: int | None,
    labels: Any,
    rows: int,
    *,
    kept: np.ndarray | None = None,
    min_rows: int = 1,
) -> tuple[np.ndarray, list[Any]]:
    """The block of each `kept` row, numbered in order of first appearance, and each block's label.

    `labels` has one for each of the table's rows. Without them, the kept rows are cut into that
    many consecutive `blocks`. No block may have fewer than `min_rows`.
    """
    kept = np.arange(rows) if kept is None else kept
    if labels is None:
        return _from_count(blocks, len(kept), min_rows)
    if np.ndim(labels) != 1 or len(labels) != rows:
        raise ValueError(
            f"fit's blocks must hold one label for each of the {rows:,} rows, but has shape "
            f"{np.shape(labels)}. A count of blocks goes to the estimator's constructor."
        )
    codes, names = pd.factorize(pd.Series(labels).iloc[kept])
    if (codes < 0).any():
        raise ValueError(
            f"Rows {listed(kept[codes < 0], '{}')} have no block label. Label them, or drop them."
        )
    if len(small := names[np.bincount(codes) < min_rows]):
        raise ValueError(
            f"Each block needs at least {min_rows} usable rows, and these have fewer: "
            f"{listed(small)}. Merge them with others, or drop their rows."
        )
    return codes, names.tolist()


def _from_count(count: Any, rows: int, min_rows: int) -> tuple[np.ndarray, list[int]]:
    if np.ndim(count):
        raise ValueError("blocks must be a count here. Labels go to fit(X, blocks=labels).")
    check_count("blocks", count)
    if rows // int(count) < min_rows:
        raise ValueError(
            f"{rows:,} usable rows cannot fill {count:,} blocks of at least {min_rows} rows. "
            "Use fewer blocks, fewer components or more rows."
        )
    return np.arange(rows) * int(count) // rows, list(range(int(count)))
