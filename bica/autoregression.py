"""Autoregressive filters: z_t = s_t - sum_k phi_k s_(t-k), where z is the innovation.

A record is cut into stretches of consecutive rows. The first `lags` rows of a stretch are its
opening rows: they have no full past, and so no innovation. A span is the rest of a stretch.
Series are arrays of (series, rows), and filters of (series, lags).
"""

from typing import Any

import numpy as np
from scipy.signal import lfilter, lfiltic

from bica.arguments import check_count
from bica.matrices import Floats, Integers, add_term, entry_point, kernel

MOST_LAGS = 100  # a limit on input, far above any use
# More lags than this cost time in proportion, and found no more sources in real recordings.
MOST_AUTOMATIC_LAGS = 12
# Filters are fitted as if this share of a source's variance were added as white noise. Without it
# they would amplify any band that the recording's own filters emptied, and fit the residue there.
GUARD = 0.003
EXACT = GUARD / 10  # a series whose innovations have less of its variance is exactly predictable
_NOISE_SEED = 0x6B1CA5EED  # not a small number, or it could repeat a user's simulated innovations
_SORTED_SHARE = 0.95  # of the steps between rows, if they all go one way
STRONG_EVIDENCE = 5.0  # a Bayes factor of 150, which Kass and Raftery (1995) call very strong
_LEAST_ROWS_PER_LAG = 8  # in a typical stretch, so that few rows are opening rows
_PIECE = 2048  # rows, which stay in the first-level cache from one pass to the next


def stretches(rows: np.ndarray, *labels: np.ndarray) -> Integers:
    """(start, stop) of each run of consecutive `rows` in which no label changes."""
    cuts = np.diff(rows) != 1
    for label in labels:
        cuts |= label[1:] != label[:-1]
    edges = np.r_[0, np.flatnonzero(cuts) + 1, len(rows)]
    return np.column_stack([edges[:-1], edges[1:]]).astype(np.int64)


def is_sorted(values: np.ndarray) -> bool:
    """Whether the rows are in order of a channel or of their sum, and so not of time."""
    standard = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)
    steps = np.diff(np.column_stack([values, values.sum(axis=1), standard.sum(axis=1)]), axis=0)
    ups, downs = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    return bool((np.maximum(ups, downs) > _SORTED_SHARE * (ups + downs) + 1).any())


def spans_of(runs: Integers, lags: int) -> Integers:
    """The stretches less their opening rows. One that is too short leaves an empty span."""
    return np.column_stack([np.minimum(runs[:, 0] + lags, runs[:, 1]), runs[:, 1]])


def rows_in(spans: Integers) -> Integers:
    lengths = spans[:, 1] - spans[:, 0]
    return np.arange(lengths.sum()) + np.repeat(spans[:, 1] - np.cumsum(lengths), lengths)


@kernel
def _filter_piece(series: Any, weights: Any, start: int, out: Any) -> None:
    """Write the innovations of the `len(out)` rows from `start` on. Four lags share a pass, which
    saves loading and storing `out`."""
    own, whole = series[start:], len(weights) // 4 * 4
    for t in range(len(out)):
        out[t] = own[t]
    for k in range(0, whole, 4):
        a, b, c, d = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        past = series[start - k - 4 :]
        for t in range(len(out)):
            out[t] = out[t] - a * past[t + 3] - b * past[t + 2] - c * past[t + 1] - d * past[t]
    for k in range(whole, len(weights)):
        a, past = weights[k], series[start - k - 1 :]
        for t in range(len(out)):
            out[t] -= a * past[t]


@kernel
def _unfilter_piece(slopes: Any, series: Any, weights: Any, out: Any, d_weights: Floats) -> None:
    """The transpose: from `slopes` in the innovations of these rows and the next few, write those
    in the rows' own values, and add to those in the weights."""
    whole, zero = len(weights) // 4 * 4, slopes.dtype.type(0)
    for t in range(len(out)):
        out[t] = slopes[t]
    for k in range(0, whole, 4):
        a, b, c, d = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        later, d_a, d_b, d_c, d_d = slopes[k + 1 :], zero, zero, zero, zero
        for t in range(len(out)):
            value, w, x, y, z = series[t], later[t], later[t + 1], later[t + 2], later[t + 3]
            out[t] = out[t] - a * w - b * x - c * y - d * z
            d_a, d_b = add_term(d_a, value * w), add_term(d_b, value * x)
            d_c, d_d = add_term(d_c, value * y), add_term(d_d, value * z)
        for step, part in enumerate((d_a, d_b, d_c, d_d)):
            d_weights[k + step] -= part
    for k in range(whole, len(weights)):
        a, later, d_a = weights[k], slopes[k + 1 :], zero
        for t in range(len(out)):
            out[t] -= a * later[t]
            d_a = add_term(d_a, series[t] * later[t])
        d_weights[k] -= d_a


@kernel
def pull_back_one(
    slopes: Any, series: Any, weights: Any, spans: Integers, d_series: Any, d_weights: Floats
) -> None:
    """`pull_back` for one series. It writes `d_series` and adds to `d_weights`."""
    by_row = np.zeros(len(series) + len(weights), series.dtype)  # an opening row has no slope
    for span in range(len(spans)):
        rows = by_row[spans[span, 0] : spans[span, 1]]
        for t in range(len(rows)):
            rows[t] = slopes[t]
        slopes = slopes[len(rows) :]
    for at in range(0, len(series), _PIECE):
        _unfilter_piece(by_row[at:], series[at:], weights, d_series[at : at + _PIECE], d_weights)


@entry_point
def innovations(series: Any, filters: Any, spans: Integers) -> Any:
    """Each series' innovations in the spans, end to end."""
    out = np.empty((len(series), (spans[:, 1] - spans[:, 0]).sum()), series.dtype)
    for j in range(len(series)):
        at = 0
        for span in range(len(spans)):
            for start in range(spans[span, 0], spans[span, 1], _PIECE):
                count = min(_PIECE, spans[span, 1] - start)
                _filter_piece(series[j], filters[j], start, out[j, at : at + count])
                at += count
    return out


@entry_point
def pull_back(slopes: Any, series: Any, filters: Any, spans: Integers) -> tuple[Any, Floats]:
    """From slopes in what `innovations` returns to those in the series and in the filters."""
    d_series, d_filters = np.empty(series.shape, series.dtype), np.zeros(filters.shape)
    for j in range(len(series)):
        pull_back_one(slopes[j], series[j], filters[j], spans, d_series[j], d_filters[j])
    return d_series, d_filters


def lagged_covariances(series: np.ndarray, runs: Integers, lags: int) -> Floats:
    """(lags + 1, series, series): the mean products of rows 0, 1, ... apart, within stretches.

    The ends of each stretch are tapered. A sharp end would leak power into quiet bands, and so
    spoil the filter of a very predictable series.
    """
    lengths = np.repeat(runs[:, 1] - runs[:, 0], runs[:, 1] - runs[:, 0])
    place = np.arange(len(lengths)) - np.repeat(runs[:, 0], runs[:, 1] - runs[:, 0]) + 0.5
    taper = np.sin(np.pi / 2 * np.minimum(10 * np.minimum(place, lengths - place) / lengths, 1))
    # Zeros between the stretches keep a row from being paired with one of another.
    apart = np.insert(series * taper, runs[1:, 0].repeat(lags), 0, axis=1)
    products = [apart[:, lag:] @ apart[:, : apart.shape[1] - lag].T for lag in range(lags + 1)]
    return np.array(products) / (taper @ taper)


def autocovariances(covariances: Floats, unmixing: Floats) -> Floats:
    """(source, lags + 1), for the sources that `unmixing` (source, series) gives."""
    return ((unmixing @ covariances) * unmixing).sum(axis=2).T


def own_autocovariances(series: np.ndarray, runs: Integers, lags: int) -> Floats:
    return autocovariances(lagged_covariances(series, runs, lags), np.eye(len(series)))


def toeplitz(autocovariance: Floats) -> Floats:
    """Each series' covariance matrix of consecutive rows. SciPy's would loop over the series."""
    lags = np.arange(autocovariance.shape[1])
    return autocovariance[:, np.abs(lags[:, None] - lags)]


def yule_walker(autocovariance: Floats) -> tuple[Floats, Floats]:
    """Each series' guarded least-squares filter, and the variance of its innovations."""
    guarded = autocovariance + GUARD * autocovariance[:, :1] * np.eye(autocovariance.shape[1])[0]
    filters = np.linalg.solve(toeplitz(guarded)[:, 1:, 1:], guarded[:, 1:, None])[:, :, 0]
    return filters, guarded[:, 0] - (filters * guarded[:, 1:]).sum(axis=1)


def common_innovations(series: np.ndarray, autocovariance: Floats, spans: Integers) -> Any:
    """After the one filter that suits the sum of those autocovariances, and that filter. It leaves
    any mixing of the series as it is."""
    taps = yule_walker(autocovariance.sum(axis=0, keepdims=True))[0]
    return innovations(series, taps.repeat(len(series), 0).astype(series.dtype), spans), taps[0]


def joint_covariance(covariances: Floats) -> Floats:
    """That of a row and the rows before it, side by side, from what `lagged_covariances` gives."""
    lags = range(len(covariances))
    return np.block(
        [[covariances[k - j] if k >= j else covariances[j - k].T for k in lags] for j in lags]
    )


def predictable_directions(white: Floats, covariances: Floats, spans: Integers) -> Floats:
    """An orthonormal basis (series, direction) of the combinations of white series that the past
    predicts exactly, as it does a computed sinusoid."""
    n, joint, rows = len(white), joint_covariance(covariances), rows_in(spans)
    first = np.linalg.solve(joint + GUARD * np.eye(len(joint)), np.eye(len(joint), n))
    taps = np.linalg.solve(first[:n], first.T).reshape(n, -1, n).swapaxes(0, 1)
    residuals = np.zeros_like(white)
    for lag, weights in enumerate(taps):
        residuals[:, lag:] += weights @ white[:, : white.shape[1] - lag]
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(residuals[:, rows])))
    return directions[:, variances < EXACT]


def guard_noise(count: int, rows: int) -> Floats:
    """White noise (series, rows) of the guard's variance, always the same. A series that is exactly
    predictable has no density until this is added."""
    return np.random.default_rng(_NOISE_SEED).normal(0, GUARD**0.5, (count, rows))


def most_automatic_lags(runs: Integers) -> int:
    lengths = runs[:, 1] - runs[:, 0]
    typical = np.median(np.repeat(lengths, lengths))
    return int(min(MOST_AUTOMATIC_LAGS, typical // _LEAST_ROWS_PER_LAG))


def lag_evidence(autocovariance: Floats, rows: int) -> Floats:
    """Schwarz's log evidence (series, lags + 1) for each number of lags, against none."""
    counts = np.arange(autocovariance.shape[1])
    left = np.array([yule_walker(autocovariance[:, : lags + 1])[1] for lags in counts]).T
    return 0.5 * rows * np.log(left[:, :1] / left) - 0.5 * np.log(rows) * counts


def best_lags(autocovariance: Floats, rows: int) -> int:
    """The number of lags with the most evidence, summed over the sources that gain by them."""
    evidence = lag_evidence(autocovariance, rows).clip(0).sum(axis=0)
    return int(evidence.argmax()) if evidence.max() > STRONG_EVIDENCE else 0


def spectral_distances(autocovariance: Floats, rows: int) -> Floats:
    """(source, source): Schwarz's log evidence that two sources need different filters."""
    lags, relative = autocovariance.shape[1] - 1, autocovariance / autocovariance[:, :1]
    pooled = (relative[:, None] + relative).reshape(-1, lags + 1) / 2
    own, shared = (np.log(yule_walker(x)[1]) for x in (relative, pooled))
    gain = rows * (shared.reshape(len(own), -1) - (own[:, None] + own) / 2)
    return gain - 0.5 * np.log(rows) * lags


def alike(gaussian: np.ndarray, distances: Floats | float = 0.0) -> np.ndarray:
    """Which of the `gaussian` sources have another whose spectrum they are not shown to differ
    from. Nothing tells two such sources apart."""
    pairs = np.outer(gaussian, gaussian) & (distances < STRONG_EVIDENCE)
    return (pairs & ~np.eye(len(pairs), dtype=bool)).any(axis=1)


def check_lags(lags: Any, runs: Integers) -> None:
    """Refuse anything but "auto" or a count that leaves most rows their innovations."""
    check_count("lags", lags, 0, MOST_LAGS, also=["auto"])
    if lags == "auto":
        return
    left, rows = len(rows_in(spans_of(runs, int(lags)))), runs[-1, 1]
    if left < max(rows / 2, 3 * int(lags)):
        raise ValueError(
            f"lags={lags} leaves only {left:,} of the {rows:,} rows with that many rows before "
            "them. Epochs, blocks and rows that were set aside each start a new stretch. Use fewer "
            "lags or longer stretches."
        )


class RowOrder:
    """Which rows have `lags` rows before them in their stretch. The others are opening rows."""

    def __init__(self, stretch: np.ndarray, block: np.ndarray, lags: int) -> None:
        self.block, self.lags = block, lags
        self.runs = stretches(np.arange(len(stretch)), stretch)
        spans = spans_of(self.runs, lags)
        self.spans = spans[np.argsort(block[self.runs[:, 0]], kind="stable")]
        self.later = rows_in(self.spans)  # in order of block
        self.opening = np.setdiff1d(np.arange(len(stretch)), self.later)

    def run_filter(self, values: np.ndarray, filters: np.ndarray) -> np.ndarray:
        """Series (rows, series), from their opening rows and their other rows' innovations."""
        series = values.copy()
        for column, taps in zip(series.T, np.c_[np.ones(len(filters)), -filters], strict=True):
            for start, stop in self.spans[self.spans[:, 0] < self.spans[:, 1]] if self.lags else ():
                past = lfiltic([1], taps, column[start - self.lags : start][::-1])
                column[start:stop] = lfilter([1], taps, column[start:stop], zi=past)[0]
        return series
