"""The number of sources, by an approximation to each count's evidence."""

from functools import cache

import numpy as np

from bica.data.limits import MAX_SOURCES
from bica.model.pilot import PilotFitter

# The log prior odds against each further source. It settles counts that all fit the covariance
# exactly, as two or three sources in three channels do.
_PRICE = 2.0
_MOST_WITH_OWN_PILOT = 8


def source_evidence(fitter: PilotFitter, stride: int) -> dict[int, float]:
    """The log evidence, against the best, of the counts visited by a climb to the best.

    It is Schwarz's approximation, for a likelihood that is the Gaussian factor model's plus each
    pilot source's gain over a Gaussian. That gain is what tells two sources in two channels from
    one source and noise.
    """
    n = len(fitter.scale)
    rows = (1 - fitter.missing[::stride] / n).sum()
    most = min(n, MAX_SOURCES)
    penalty = 0.5 * np.log(rows)

    @cache
    def gaussian(m: int) -> float:
        if m == n:
            deviance = np.linalg.slogdet(fitter.covariance).logabsdet + n
        else:
            deviance = fitter.factors(m).deviance
        parameters = m * n - m * (m - 1) / 2 + fitter.noise_groups(m).max() + 1
        return -0.5 * rows * deviance - penalty * min(parameters, n * (n + 1) / 2) - _PRICE * m

    def earnings(m: int) -> np.ndarray:
        """Each source's gain once it has paid for its shape and its rotation, largest first."""
        kept = slice(None, None, stride)
        gains = fitter.gains(fitter.pilot(m), kept) * rows / len(fitter.fullest(m, kept))
        return np.sort(np.maximum(gains - penalty * (m + 1) / 2, 0))[::-1]

    start, best = 1, gaussian(1)
    for m in range(2, most + 1):
        if (value := gaussian(m)) > best:
            start, best = m, value
        elif m > start + 2:
            break
    earned: dict[int, np.ndarray] = {}
    visited = {start, most if most <= 2 * start + 2 else start}
    while True:
        # The factor model's subspace ignores shape, so a pilot with sources to spare may find
        # the first m better than the pilot for m does. Large counts share such a pilot.
        for m in sorted(visited - earned.keys(), reverse=True):
            if m <= _MOST_WITH_OWN_PILOT:
                earned[m] = earnings(m)
            elif m > max(earned, default=0):
                earned[min(most, m + m // 4)] = earnings(min(most, m + m // 4))
        evidence = {
            m: gaussian(m) + max(earned[k][:m].sum() for k in earned if k >= m) for m in visited
        }
        leader = max(evidence, key=evidence.__getitem__)
        unseen = {m for m in (leader - 1, leader + 1) if 1 <= m <= most} - visited
        if not unseen:
            return {m: float(evidence[m] - evidence[leader]) for m in sorted(evidence)}
        visited |= unseen
