"""How much too narrow the model with memory would make the intervals of A: a sandwich estimate."""

import numpy as np
from scipy.stats import chi2

from bica import autoregression as ar
from bica.densities.table import fitted_scores
from bica.model.spec import Inflation, Pilot

BATCHES = 20  # of consecutive rows; their scatter allows for any dependence within a batch
_LEVEL = 0.01  # so that a model which holds is seldom widened


def misfit_inflation(sources: np.ndarray, pilot: Pilot, runs: np.ndarray) -> Inflation | None:
    """The scatter of the unmixing's gradient between batches over what the model expects, as a mean
    over the pairs of sources. None if it is within chance of 1, as it is where the model holds."""
    filters, (m, n) = pilot.filters[0], pilot.mixing.shape
    spans = ar.spans_of(runs, filters.shape[1])
    length = len(ar.rows_in(spans)) // BATCHES
    if m < 2 or length < 2:
        return None
    sums, h = np.empty((BATCHES, m, m)), np.empty((m, m))
    for i in range(m):
        z = ar.innovations(sources, np.tile(filters[i], (m, 1)), spans)[:, : BATCHES * length]
        scores = fitted_scores(z[i]) / z[i].std()
        h[i] = (scores**2).mean() * z.var(axis=1)
        sums[:, i] = (z * scores).reshape(m, BATCHES, length).sum(axis=2).T
    sums -= sums.mean(axis=0)
    own, cross = (
        (sums * x).sum(axis=0) / (BATCHES - 1) / length for x in (sums, sums.swapaxes(1, 2))
    )
    # Half the trace of the pair's inverse curvature, [[h_ij, 1], [1, h_ji]], times that scatter.
    # Pairs that nothing tells apart have no such inverse.
    pairs = np.triu(h * h.T > 1.05, 1)
    ratios = (h.T * own + h * own.T - 2 * cross)[pairs] / (2 * (h * h.T - 1)[pairs])
    freedom = 2 * len(ratios) * (BATCHES - 1)
    if not freedom or ratios.mean() * freedom < chi2.isf(_LEVEL, freedom):
        return None
    return between_sources(np.full((m, n), ratios.mean()), float(ratios.mean()))


def between_sources(factors: np.ndarray, typical: float) -> Inflation:
    """Those factors (source, coordinate), for the mixing of one source into another alone. The
    model with memory takes its other standard errors from batches already."""
    m, n = factors.shape
    between = (np.arange(n) < m) & ~np.eye(m, n, dtype=bool)
    return Inflation(np.where(between, factors, 1), np.ones(n), typical)
