"""A start for MICA that lies in the basin of the best optimum."""

from itertools import combinations

import numpy as np

from bica.compiling import cached_kernel
from bica.data.rank import spread_sample

_ANGLES = 16  # in a quarter turn, so the best is within 3 degrees of one of them
_SCAN_ROWS = 2000  # enough to pick an angle, which all the rows then confirm
_MAX_SWEEPS = 6  # only ends the turning of sources that nothing tells apart
_SAME_SOURCE = 0.95  # the least correlation between two estimates of one source


def find_start(
    white: np.ndarray, first: np.ndarray, rng: np.random.Generator, restarts: int
) -> np.ndarray:
    """The rotation of `white` (sources, rows) with the least entropy, from several tries.

    A restart replaces the try from `first` only by finding different sources. So with a fixed
    `first` the seed does not matter, unless the data have rival optima.
    """
    best = fixed_point(white, first)
    least = _turn_pairs(best, best @ white)
    for _ in range(restarts):
        rotation = fixed_point(white, random_rotation(len(white), rng))
        entropy = _turn_pairs(rotation, rotation @ white)
        if entropy < least and np.abs(rotation @ best.T).max(axis=1).min() < _SAME_SOURCE:
            best, least = rotation, entropy
    return best


def random_rotation(size: int, rng: np.random.Generator) -> np.ndarray:
    return _nearest_rotation(rng.standard_normal((size, size)))


def fixed_point(white: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """A rough FastICA solution, in single precision for speed."""
    white = white.astype(np.float32)
    for _ in range(40):
        score = np.tanh(rotation.astype(np.float32) @ white)
        slope = white.shape[1] - np.einsum("st,st->s", score, score)
        previous = rotation
        rotation = _nearest_rotation(score @ white.T - slope[:, None] * rotation)
        if np.abs((rotation * previous).sum(axis=1)).min() > 1 - 1e-3:
            break
    return rotation


def _nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _turn_pairs(rotation: np.ndarray, sources: np.ndarray) -> float:
    """Turn each pair of sources, in place, to its best angle of all; return the total entropy.

    A gradient method stops at whichever optimum is nearest, and multimodal sources have several.
    """
    scanned = sources.take(spread_sample(np.arange(sources.shape[1]), _SCAN_ROWS), axis=1)
    entropies = np.array([_entropy(source, source, 0.0) for source in sources])
    unsettled = set(range(len(sources)))
    for _ in range(_MAX_SWEEPS):
        turned = set()
        for i, j in combinations(range(len(sources)), 2):
            if i not in unsettled and j not in unsettled:
                continue
            angle = _best_angle(scanned[i], scanned[j])
            if angle == 0:
                continue
            trial = [_entropy(sources[i], sources[j], angle + turn) for turn in (0, np.pi / 2)]
            if sum(trial) < entropies[i] + entropies[j]:
                turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
                for rows in (rotation, sources, scanned):
                    rows[[i, j]] = turn @ rows[[i, j]]
                entropies[[i, j]] = trial
                turned |= {i, j}
        unsettled = turned
    return entropies.sum()


def best_turn(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The angle, up to 45 degrees, by which a pair of unit-variance series, once uncorrelated,
    would be turned to be least Gaussian. Also the log-likelihood that this gains in each row."""
    total, difference = (x / x.std() / 2**0.5 for x in (first + second, first - second))
    first, second = total + difference, total - difference
    scanned = spread_sample(np.arange(len(first)), _SCAN_ROWS)
    angle = _best_angle(first[scanned], second[scanned])
    before, after = (
        _entropy(first, second, x) + _entropy(first, second, x + np.pi / 2) for x in (0.0, angle)
    )
    return min(angle, np.pi / 2 - angle), before - after


@cached_kernel
def _best_angle(first: np.ndarray, second: np.ndarray) -> float:
    best, least = 0.0, np.inf
    for step in range(_ANGLES):
        angle = step * np.pi / 2 / _ANGLES
        total = _entropy(first, second, angle) + _entropy(first, second, angle + np.pi / 2)
        if total < least:
            best, least = angle, total
    return best


@cached_kernel(fastmath=True, error_model="numpy")
def _entropy(first: np.ndarray, second: np.ndarray, angle: float) -> float:
    """A smoothed histogram's entropy, up to a constant, for one direction in a pair's plane.

    The histogram is of s / (4 + |s|), so that no tail falls outside it.
    """
    rows, single = len(first), np.float32
    half, cosine, sine = int(8 * rows**0.25), np.cos(angle), np.sin(angle)
    places, reach, middle = np.empty(rows, np.uint32), single(256 * half), single(256 * half + 768)
    for row in range(rows):  # in 256ths of a bin
        value = single(cosine * first[row] + sine * second[row])
        places[row] = np.int32(reach * value / (single(4) + abs(value)) + middle)
    # One addition counts a value in the high bits of its bin, and sums its place in the low ones.
    sums = np.zeros(2 * half + 7, np.int64)
    for row in range(rows):
        sums[places[row] >> np.uint32(8)] += (1 << 36) + (places[row] & 255)
    counts = np.zeros(len(sums))
    for node in range(len(sums) - 1):
        upper = (sums[node] & (1 << 36) - 1) / 256
        counts[node] += (sums[node] >> 36) - upper
        counts[node + 1] = upper
    entropy = 0.0
    for node in range(1, len(counts) - 1):
        share = (counts[node - 1] + 2 * counts[node] + counts[node + 1]) / (4 * rows)
        if share > 0:
            squash = max(1 - abs(node - half - 3) / half, 0.5 / half)
            entropy -= share * np.log(single(share * squash**2))
    return entropy
