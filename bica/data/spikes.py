"""Telling spikes from the tails of real sources.

Size alone cannot: a heavy-tailed source has rows far larger than the rest. But its large rows
line up, in whitened space, and step down to the ordinary ones. A spike has nothing behind it
in its own direction.
"""

import numpy as np

from bica.data.rank import LEAST_ROUNDING, chunks, spread_sample

# A spike is this many times as far out as any accepted row, along its own direction: the
# least where the tail there is light, the most where it is heavy.
LEAST_GAP, MOST_GAP = 4.0, 30.0
TAIL_ROWS = 20  # from which a tail's index is estimated, to about a fifth
MOST_SPIKES = 1000  # bounds the cost of comparing every suspect with every other
_SLIGHT = 0.02  # of a row's largest jump


def find_spikes(X: np.ndarray, rows: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """Return those of `rows` that are spikes. X may have NaN; no channel may be constant."""
    if len(rows) < max(30, 3 * len(channels)):
        return rows[:0]
    most = min(max(len(rows) // 50, 3), MOST_SPIKES)
    sample = spread_sample(rows, max(8192, 10 * len(channels)))
    whiten = _Whitener(X[np.ix_(sample, channels)], most / len(rows))
    radius = np.concatenate([_length(whiten(chunk)) for chunk in chunks(X, rows, channels)])

    largest = np.argsort(-radius)[: 5 * most]
    far = largest[:most][radius[largest[:most]] > 2 * radius[largest[most]]]
    if not len(far):
        return rows[:0]
    ordinary = np.setdiff1d(np.union1d(sample, rows[largest]), rows[far])
    suspects = X[np.ix_(rows[far], channels)]
    is_spike = _unsupported(
        whiten(suspects, exact=True),
        whiten(X[np.ix_(ordinary, channels)]),
        _looks_electrical(suspects, whiten.centre, whiten.scale),
        usual=radius[largest[most]],
    )
    return np.sort(rows[far[is_spike]])


class _Whitener:
    """Whitening by a covariance in which no row counts for more than a large ordinary one."""

    def __init__(self, sample: np.ndarray, tail: float) -> None:
        order = np.sort(sample, axis=0)  # NaN goes last
        seen, columns = (~np.isnan(sample)).sum(axis=0), np.arange(sample.shape[1])
        low, self.centre, high = (
            order[(share * (seen - 1)).astype(int), columns] for share in (0.05, 0.5, 0.95)
        )
        span = order[seen - 1, columns] - order[0]
        self.scale = np.where(high > low, high - low, np.where(span > 0, span, 1.0))
        self.matrix = np.eye(len(columns))
        standard = self(sample)
        for _ in range(3):
            radius = _length(standard @ self.matrix)
            cap = np.sort(radius)[int((1 - tail) * (len(radius) - 1))] or 1.0
            capped = standard * (cap / np.maximum(radius, cap))[:, None]
            variances, axes = np.linalg.eigh(capped.T @ capped / len(capped))
            self.matrix = axes / np.sqrt(np.maximum(variances, LEAST_ROUNDING**2))

    def __call__(self, rows: np.ndarray, exact: bool = False) -> np.ndarray:
        """Whiten rows. A gap counts as the median, or if `exact` as its likeliest value."""
        with np.errstate(over="ignore"):
            standard = np.clip((rows - self.centre) / self.scale, -1e100, 1e100)
        gaps = np.isnan(standard)
        standard[gaps] = 0
        white = standard @ self.matrix
        for row in np.flatnonzero(gaps.any(axis=1)) if exact else ():
            free = self.matrix[gaps[row]].T
            white[row] -= free @ np.linalg.lstsq(free, white[row])[0]
        return white


def _length(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _looks_electrical(rows: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Mark rows that jump in a single channel, or alike in all, as mixtures seldom do."""
    jumps = rows - centre
    # The other channels may hold a large ordinary value, which is still nothing beside the jump.
    sizes = np.abs(jumps) / scale
    in_one = (sizes > np.maximum(2, _SLIGHT * np.nanmax(sizes, axis=1, keepdims=True))).sum(1) <= 1
    by_one_amount = np.nanmax(jumps, axis=1) - np.nanmin(jumps, axis=1) < 2 * scale.max()
    return in_one | by_one_amount | (np.nanmax(rows, axis=1) == np.nanmin(rows, axis=1))


def _unsupported(
    suspects: np.ndarray, ordinary: np.ndarray, electrical: np.ndarray, usual: float
) -> np.ndarray:
    """Accept each suspect that accepted rows lead up to, in turn, and mark the rest.

    `usual` is the length of a large ordinary row.
    """
    radius = np.maximum(_length(suspects), 1e-100)
    direction = suspects / radius[:, None]
    # A direction that keeps coming back is a sparse source, however wide the gap below it.
    # Its rows differ in angle by no more than the ordinary rows added to them explain.
    cosine = np.abs(direction @ direction.T)
    leeway = np.minimum(usual / np.minimum.outer(radius, radius), 0.3) + 1e-6
    aligned = 1 - cosine**2 < leeway**2
    recurring = aligned.sum(axis=1) >= np.where(electrical, 10, 3)
    # In few dimensions any two rows overlap by chance, so that spikes would shield each other.
    vouches = aligned | recurring | (suspects.shape[1] > 4)
    ordinary_reach = np.abs(direction @ ordinary.T)
    ordinary_reach = np.partition(ordinary_reach, -TAIL_ROWS - 1)[:, -TAIL_ROWS - 1 :]
    left = ~recurring
    while True:
        reach = np.hstack([ordinary_reach, cosine * radius * (vouches & ~left)])
        tail = np.log(np.sort(reach)[:, -TAIL_ROWS - 1 :] + 1e-100)
        # In a power-law tail the log ratio of the top two rows is exponential, with the mean
        # that Hill's estimator gives; ten means is passed about three times in 10,000.
        hill = (tail[:, 1:] - tail[:, :1]).mean(axis=1)
        log_gap = np.clip(10 * hill, np.log(LEAST_GAP), np.log(MOST_GAP))
        supported = left & (np.log(radius) <= tail[:, -1] + log_gap)
        if not supported.any():
            return left
        left &= ~supported
