"""Serial dependence. The model takes rows as independent, so it is given rows that nearly are."""

from functools import cache

import numpy as np

# Variances are at most this much larger than independent rows would make them.
_TOLERATED = 1.15
_MOST_MULTIPLES = 8
_MOST_ROWS = 100_000


def independent_stride(sources: np.ndarray, least_rows: int) -> tuple[int, float]:
    """The least k for which every k-th row is as good as independent, and what inflation is left.

    The likelihood's gradient in the mixing is a sum over rows of psi_i(s_i) s_j, so its variance,
    and the estimate's, grow by the autocorrelation time of those products. The stride stops at
    what leaves `least_rows` rows; the inflation is 1 unless it had to.
    """
    longest = max(len(sources) // least_rows, 1)
    s = sources[:_MOST_ROWS].astype(np.float32)
    s -= s.mean(axis=0)
    scores = np.tanh(s)
    scores -= scores.mean(axis=0)
    rows, m = s.shape
    pairs = ~np.eye(m, dtype=bool) if m > 1 else np.ones((1, 1), dtype=bool)
    means = scores.T @ s / rows

    @cache
    def autocovariance(lag: int) -> np.ndarray:
        late, early = slice(lag, rows), slice(rows - lag)
        products = (scores[late] * scores[early]).T @ (s[late] * s[early])
        return (products / (rows - lag) - means**2)[pairs]

    noise = np.sqrt(2 / (rows * max(m * (m - 1), 2)))  # of the mean autocorrelation, by chance
    for stride in range(1, longest + 1):
        inflation = 1.0
        for lag in range(stride, min(stride * _MOST_MULTIPLES, rows // 2) + 1, stride):
            correlation = float(np.mean(autocovariance(lag) / autocovariance(0)))
            if correlation < (3.5 if lag == 1 else 1) * noise:
                break
            inflation += 2 * correlation
        if inflation <= _TOLERATED:
            return stride, 1.0
    return longest, inflation
