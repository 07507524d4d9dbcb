"""Small records whose sources have memory, and their models."""

import numpy as np
from scipy.signal import lfilter

import bica


def record(rows=90, channels=2, gaps=False):
    """Two sources with memory, in noisy channels of unequal scale and centre."""
    rng = np.random.default_rng(0)
    innovations = rng.laplace(size=rows), rng.uniform(-2, 2, rows)
    S = np.column_stack(
        [*map(lfilter, ([1], [1]), ([1, -0.7], [1, 0.4]), innovations, strict=True)]
    )
    X = S @ [[0.6, 1, -0.5, 0.3], [1, -0.4, 0.7, 0.5]] + rng.normal(0, 0.3, (rows, 4))
    X = (X * [1, 3, 0.7, 2] + [5, -2, 0, 1])[:, :channels]
    if gaps:  # some in opening rows, some side by side, and the last
        X[[0, 1, 7, 7, 8, 15, rows // 2, -1], [0, 1, 0, 2, 0, 1, 2, 1]] = np.nan
    return X


def model_of(rows=90, channels=2, gaps=False, **options):
    options = dict(lags=2, noise="none", knots=5, random_state=0) | options
    return bica.build_model(record(rows, channels, gaps), 2, **options)
