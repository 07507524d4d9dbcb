"""Where a mixture's kernels sit, and how wide they are."""

import numpy as np


def asinh_knots(
    values: np.ndarray, count: int, spread: float = 2.0
) -> tuple[np.ndarray, np.ndarray]:
    """Knots even in asinh(value / spread) over the values' range, and their bandwidths.

    Gaps are nearly equal within `spread` of zero and grow in proportion beyond it, so that a few
    knots cover a heavy tail. Each bandwidth is half the local gap.
    """
    ends = np.arcsinh(np.array([np.min(values), np.max(values)]) / spread)
    even, step = np.linspace(ends[0], ends[1], count, retstep=True)
    return spread * np.sinh(even), spread * np.cosh(even) * step / 2
