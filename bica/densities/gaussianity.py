"""Which sources look Gaussian. ICA cannot tell two such sources apart by their shapes."""

import numpy as np

from bica.densities.table import TabulatedDensity

# A Gaussian source gains some log-likelihood by chance. ICA seeks the least Gaussian directions,
# so that gain grows with the number of Gaussian sources among which it can choose.
_CHANCE_GAIN, _CHANCE_GAIN_PER_SOURCE = 3.0, 1.5


def shape_gains(densities: list[TabulatedDensity], rows: int) -> np.ndarray:
    """The log-likelihood of each fitted mixture over a standard normal's, after AIC."""
    return rows * (np.log(2 * np.pi * np.e) / 2 - np.array([x.cost for x in densities]))


def looks_gaussian(gains: np.ndarray) -> np.ndarray:
    """Marks the largest set of sources whose gains chance alone would give."""
    sizes = np.arange(1, len(gains) + 1)
    size = sizes[np.sort(gains) < _CHANCE_GAIN + _CHANCE_GAIN_PER_SOURCE * sizes].max(initial=0)
    return np.argsort(np.argsort(gains)) < size
