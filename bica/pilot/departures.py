"""How far the record's departures from the model move each source.

A long real record fails every test, so a test only decides whether there is anything to measure.
The measure is a leak, as in `refits`. docs/assumptions.md explains each.
"""

import numpy as np
from scipy.stats import chi2

from bica import autoregression as ar
from bica.densities.gaussianity import looks_gaussian
from bica.densities.table import fitted_scores
from bica.identify import matching_order
from bica.model.spec import Departure, Pilot
from bica.pilot.dependence import LEVEL, delays, dependence
from bica.pilot.refits import SPLITS, STRETCHES, Refitter
from bica.pilot.spectra import predictable
from bica.pilot.start import PilotFitter

_MOST_LEVEL_CHANGES = 6  # a record with more has lost its verdicts by then


def find_departures(refitter: Refitter, pilot: Pilot, kept: np.ndarray) -> dict[str, Departure]:
    """By name, for each assumption that this record and model allow a check of."""
    fitter, runs = refitter.fitter, ar.stretches(refitter.rows, refitter.run)
    z, spectra = _innovations(refitter, pilot.filters[0], runs)
    found = {"independence": Departure(dependence(z, spectra), [])}
    if refitter.in_time_order:
        series = z if fitter.lags else pilot.sources(fitter.completed[kept]).T
        filtered_noise = bool(fitter.lags) and fitter.noise != "none"
        found["no delays"] = Departure(delays(series, filtered_noise), [])
        found["steady mixing"] = Departure(_changing_mixing(refitter, z), [])
        found["steady level"] = _changing_level(refitter, pilot, runs)
    if (m := refitter.sources) < (most := int(fitter.spanning.sum())):
        found |= _more_sources(fitter, pilot, min(most, m + max(2, m // 4)))
    return found


def _innovations(
    refitter: Refitter, filters: np.ndarray, runs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sources' standardised innovations, as the model sees them, and their autocovariances."""
    sources = refitter.unmixing @ refitter.series.T
    for rows in (refitter.block == block for block in np.unique(refitter.block)):
        sources[:, rows] /= sources[:, rows].std(axis=1, keepdims=True).clip(1e-6)
    if refitter.lags and (exact := predictable(sources, runs, filters)):
        sources[exact] += ar.guard_noise(len(exact), sources.shape[1])
    z = ar.innovations(sources, filters, ar.spans_of(runs, refitter.lags))
    z = (z - z.mean(axis=1, keepdims=True)) / z.std(axis=1, keepdims=True)
    return z, ar.own_autocovariances(sources, runs, refitter.lags)


def _changing_mixing(refitter: Refitter, z: np.ndarray) -> np.ndarray:
    """Refits to the rows before and after the likeliest change, and to the middle and the ends, if
    the sources' estimating equations differ between those. What chance would give is taken off."""
    (m, count), rows = z.shape, len(refitter.rows)
    scores, leak = np.array([fitted_scores(x) for x in z]), np.zeros((m, m))
    parts = np.array_split(np.arange(count), STRETCHES)
    sums, squares = (
        np.array([x[:, at] @ y[:, at].T * (1 - np.eye(m)) for at in parts])
        for x, y in [(scores, z), (scores**2, z**2)]
    )

    def contrast(split: np.ndarray) -> np.ndarray:
        """Each entry is chi-squared, with one degree of freedom, if the mixing is steady."""
        weights = split - split.mean()
        return (sums.T @ weights).T ** 2 / (squares.T @ weights**2).T.clip(1e-300)

    cuts = np.arange(STRETCHES) < np.arange(STRETCHES // 4, 3 * STRETCHES // 4 + 1)[:, None]
    for split in (max(cuts, key=lambda cut: (contrast(cut) ** 2).sum()), SPLITS[1]):
        found = np.maximum(contrast(split), contrast(split).T)
        if found.max() > chi2.isf(LEVEL / m, 1):
            marks = split[STRETCHES * np.arange(rows) // rows]
            for part in (marks, ~marks):
                chance = refitter.scatter * (1 / part.mean() - 1)
                excess = refitter.leak(part, refitter.unmixing) - chance
                leak = np.maximum(leak, excess * (found > chi2.isf(0.05, 1)))
    return leak


def _changing_level(refitter: Refitter, pilot: Pilot, runs: np.ndarray) -> Departure:
    """A refit without any steps and trend that an autoregression cannot account for."""
    fitter, series, rows = refitter.fitter, refitter.series, np.arange(len(refitter.rows))
    sources, lags = series @ refitter.unmixing.T, ar.most_automatic_lags(runs)
    regressors, m = [np.ones(len(rows))], refitter.sources

    def without(table: np.ndarray, *more: np.ndarray) -> np.ndarray:
        span = np.linalg.qr(np.transpose([*regressors, *more])).Q
        return table - span @ (span.T @ table)

    def cost(*more: np.ndarray) -> float:
        left = ar.own_autocovariances(without(sources, *more).T, runs, lags)
        return len(rows) * np.log(ar.yule_walker(left)[1]).sum()

    while len(regressors) <= min(_MOST_LEVEL_CHANGES, len(rows) // 50):
        sums = (without(sources).cumsum(axis=0)[:-1] ** 2).sum(axis=1)
        step = 1.0 * (rows > (sums / rows[1:] / rows[:0:-1]).argmax())
        best = min([step, rows / len(rows)], key=cost)
        if cost() - cost(best) < chi2.isf(LEVEL / len(rows), m):
            break
        regressors.append(best)
    if len(regressors) == 1:
        return Departure(np.zeros((m, m)), [])
    standard = (fitter.completed[refitter.rows] - pilot.centre) / pilot.scale
    moved = (standard - without(standard)).var(axis=0)
    leak = refitter.leak(rows >= 0, True, without(series))
    return Departure(leak, np.flatnonzero(moved > moved.max() / 4).tolist())


def _more_sources(fitter: PilotFitter, pilot: Pilot, count: int) -> dict[str, Departure]:
    """A refit with more sources. Further ones with a shape or a memory show up a blend. Gaussian
    ones are noise that the channels share, if taking them out sharpens the others."""
    larger, m = fitter.pilot(count), len(pilot.mixing)
    gains, larger_gains = (fitter.gains(x, slice(None)) for x in (pilot, larger))
    shaped, parts = ~looks_gaussian(larger_gains), pilot.unmixing @ larger.mixing.T
    own, signs = matching_order(parts.T)
    shares = parts**2 / (parts**2).sum(axis=1, keepdims=True) * shaped
    shares[range(m), own] = 0
    # A fitted source that shared noise had blurred may regain its shape, and is not a further one.
    further = shaped.sum() > (~looks_gaussian(gains)).sum() and np.delete(shaped, own).any()
    blend = shares[:, own] + np.diag(np.delete(shares, own, axis=1).sum(axis=1))
    if fitter.noise == "none":
        return {"enough sources": Departure(blend * further, [])}

    # A noise term reads the maps from the covariance, so whatever it takes for independent noise
    # can turn or stretch the map of a source that is itself unmixed rightly.
    maps, before = (x / pilot.scale for x in (larger.mixing[own] * signs[:, None], pilot.mixing))
    moved = np.diag(((maps - before) ** 2).sum(axis=1) / (before**2).sum(axis=1)).clip(max=1)
    gained = 2 * (larger_gains[own].sum() - gains.sum())
    shared = not further and gained > chi2.isf(LEVEL / 10, 2 * m * (count - m) + m)
    power = ((np.delete(larger.mixing, own, axis=0) / pilot.scale) ** 2).sum(axis=0)
    channels = np.flatnonzero(shared & (power > power.max() / 4)).tolist()
    return {
        "enough sources": Departure(np.maximum(blend, moved) * further, []),
        "independent noise": Departure(moved * shared, channels),
    }
