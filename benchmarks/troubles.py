"""Changes to a table of six channels after which ICA should find the same sources."""

import numpy as np


def with_cells(X, where, value):
    changed = X.copy()
    changed[where] = value
    return changed


TROUBLES = {
    "average reference": lambda X, _: X - X.mean(axis=1, keepdims=True),
    "the same in float32": lambda X, _: (X - X.mean(axis=1, keepdims=True)).astype(np.float32),
    "mean of two channels": lambda X, _: np.column_stack([X, X[:, :2].mean(axis=1)]),
    "duplicate channel": lambda X, _: np.column_stack([X[:, 3], X]),
    "constant channels": lambda X, _: np.pad(X, [(0, 0), (1, 1)], constant_values=7),
    "tiny units": lambda X, _: X * 1e-13,
    "mixed units": lambda X, _: X * np.repeat([1e-13, 1e-5], 3),
    "int16 with an offset": lambda X, _: (300 * X + 4000).astype(np.int16),
    "one spike": lambda X, _: with_cells(X, (700, 2), 1000),
    "rows of spikes": lambda X, rng: with_cells(X, [9, 800, 1500], rng.normal(0, 300, (3, 6))),
    "zero padding": lambda X, _: np.pad(X, [(0, 200), (0, 0)]),
    "10% missing": lambda X, rng: with_cells(X, rng.random(X.shape) < 0.1, np.nan),
    "40% missing": lambda X, rng: with_cells(X, rng.random(X.shape) < 0.4, np.nan),
    "missing block": lambda X, _: with_cells(with_cells(X, 5, np.nan), np.s_[99:400, :4], np.nan),
}
