"""Rank-normalised R-hat and bulk ESS (Vehtari et al. 2021), for many quantities at once.

They equal ArviZ's, which takes one quantity at a time: many seconds for the mixing matrix of an EEG
recording, in every round of sampling and at every `load`.
"""

import numpy as np
from scipy import fft, special, stats

_CELLS = 2**20  # draws times quantities in one batch, to bound the memory


def rhat_and_ess(draws: np.ndarray) -> np.ndarray:
    """For draws (chain, draw, ...), as (2, ...). A single chain's R-hat compares its quarters."""
    flat = np.moveaxis(draws.reshape(*draws.shape[:2], -1), 2, 0)
    found = []
    for batch in np.array_split(flat, min(1 + flat.size // _CELLS, len(flat))):
        normal = _normal_scores(halves := _halves(batch))
        ess = _ess(normal)
        if len(draws) == 1:
            normal = _normal_scores(halves := _halves(halves))
        folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
        found.append([np.fmax(_rhat(normal), _rhat(_normal_scores(folded))), ess])
    return np.hstack(found).reshape(2, *draws.shape[2:])


def _halves(chains: np.ndarray) -> np.ndarray:
    """Here and below, `chains` is (quantity, chain, draw)."""
    half = chains.shape[2] // 2
    return np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    ranks = stats.rankdata(chains.reshape(len(chains), -1), axis=1)
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(chains.shape)


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within the chains, and of the whole posterior."""
    within, count = chains.var(axis=2, ddof=1).mean(axis=1), chains.shape[2]
    return within, within * (1 - 1 / count) + chains.mean(axis=2).var(axis=1, ddof=1)


def _rhat(chains: np.ndarray) -> np.ndarray:
    within, whole = _variances(chains)
    return np.sqrt(whole / within)


def _ess(chains: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence of the sums of pairs of autocorrelations."""
    count, total = chains.shape[2], chains[0].size
    size = fft.next_fast_len(2 * count, real=True)
    power = np.abs(fft.rfft(chains - chains.mean(axis=2, keepdims=True), size)) ** 2
    autocovariance = fft.irfft(power.mean(axis=1), size)[:, : (count - 1) // 2 * 2] / count
    within, whole = _variances(chains)
    correlation = 1 - (within[:, None] - autocovariance) / whole[:, None]
    correlation[:, 0] = 1
    pairs = correlation[:, ::2] + correlation[:, 1::2]
    counted = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    end = np.arange(len(pairs)), counted.sum(axis=1)
    last = correlation[:, ::2][end]
    time = 2 * (np.minimum.accumulate(pairs[:, :-1], axis=1) * counted).sum(axis=1) - 1
    time += last * ((last > 0) | (pairs[end] >= 0))
    return total / time.clip(1 / np.log10(total))
