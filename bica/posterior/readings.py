"""Rows that can be read in more than one way. A band must then hold under each reading."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from bica.model.spec import ModelSpec

_BATCHES = 10  # few, so that each is long beside a source's memory
_LEVEL = 0.001  # of the test for an offset


def unclipped(values: np.ndarray, spec: ModelSpec, level: float) -> np.ndarray:
    """The rows with each clipped cell at that quantile of its distance beyond the limit, under a
    normal law given the rest of its row. They are the same array if no cell is clipped."""
    gauges, pilot = spec.rows.gauges, spec.pilot
    if gauges is None or not (clipped := gauges.clipped(values)).any():
        return values
    (row, channel), mixing = np.nonzero(clipped), pilot.mixing / pilot.scale
    precision = np.linalg.inv(mixing.T @ mixing + np.diag((pilot.sigma / pilot.scale) ** 2))
    standard = np.nan_to_num((values[row] - pilot.centre) / pilot.scale)
    sd, side = np.diag(precision)[channel] ** -0.5, np.where(values >= gauges.high, 1, -1)[clipped]
    limit = side * sd * (standard * precision[channel]).sum(axis=1)  # in sds from the cell's mean
    result = values.copy()
    result[clipped] += (
        side * sd * pilot.scale[channel] * (stats.truncnorm.ppf(level, limit, np.inf) - limit)
    )
    return result


def envelope(bands: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The bounds that hold all of those bands, each of which ends in its two bounds."""
    return np.min([x[-2] for x in bands], axis=0), np.max([x[-1] for x in bands], axis=0)


def clear_offset(deviations: np.ndarray, unmixing: np.ndarray) -> np.ndarray:
    """The mean of rows (rows, channels) less the fit's mean, or zeros if chance could give it.

    The test is Student's, on each source's means over batches of consecutive rows.
    """
    complete = deviations[~np.isnan(deviations).any(axis=1)]
    if (count := min(len(complete), _BATCHES)) < 3:
        return np.zeros(deviations.shape[1])
    means = np.array([x.mean(axis=0) for x in np.array_split(complete, count)]) @ unmixing.T
    limit = stats.t.isf(_LEVEL / len(unmixing), count - 1) * means.std(axis=0, ddof=1) / count**0.5
    return complete.mean(axis=0) * (np.abs(means.mean(axis=0)) > limit).any()
