"""From the pilot's searches to the fixed parts of the model."""

from dataclasses import replace

import numpy as np

from bica import autoregression as ar
from bica.densities import mixture_weights
from bica.model.mixtures import centred_exp
from bica.model.settings import Hyperparameters
from bica.model.spec import ExactConstants, FittedRows, MixtureConstants, Pilot
from bica.pilot.knots import place_knots
from bica.pilot.misfit import BATCHES

# Of the Dirichlet prior. docs/model.md says why the noisy model's weights are sparse. With smooth
# kernels there is no need for gaps, and the prior is uniform on the sphere of the weights' roots.
_SPARSE, _SMOOTH = 0.13, 0.5
_LEAST_SIGNAL = 0.2  # share of a pilot source's variance; the pilot's noise sd is only rough


def fixed_parts(
    table: FittedRows,
    pilot: Pilot,
    hyper: Hyperparameters,
    record: tuple[np.ndarray, np.ndarray, bool] | None,
) -> tuple[MixtureConstants, ExactConstants | None]:
    """`record` holds the runs, the covariance and whether there is noise, for the model with memory
    or without noise. It is None for the noisy model of independent rows."""
    if record is None:
        return noisy_constants(table, pilot, hyper), None
    runs, covariance, noisy = record
    return exact_constants(table, runs, pilot, covariance, noisy, hyper)


def noisy_constants(table: FittedRows, pilot: Pilot, hyper: Hyperparameters) -> MixtureConstants:
    """For the noisy model of independent rows."""
    sources, block = pilot.sources(table.completed), table.block
    log_scale = np.log([sources[block == at].std(axis=0) for at in range(len(table.shares))])
    levelled = sources / centred_exp(log_scale)[block]
    steps = (table.gauges.step if table.gauges else 0) * pilot.unmixing
    knots, bandwidth = place_knots(
        levelled, hyper, np.linalg.norm(steps, axis=1)[:, None] / 12**0.5
    )
    blur = ((pilot.sigma * pilot.unmixing) ** 2).sum(axis=1)
    blur += bandwidth.min(axis=1) ** 2 * hyper.standardize  # where the smoothing starts
    theta = _weights(levelled.T[None], knots, np.sqrt(bandwidth**2 + blur[:, None]))
    return MixtureConstants(knots, bandwidth, hyper.concentration or _SPARSE, theta, log_scale)


def _weights(values: np.ndarray, knots: np.ndarray, bandwidth: np.ndarray) -> np.ndarray:
    """For values (search, source, row). No kernel starts with less than a tenth of a row."""
    theta = np.array(
        [[*map(mixture_weights, found, knots, bandwidth, strict=True)] for found in values]
    )
    theta += 0.1 / values.shape[2]
    return theta / theta.sum(axis=2, keepdims=True)


def exact_constants(
    table: FittedRows,
    runs: np.ndarray,
    pilot: Pilot,
    covariance: np.ndarray,
    noisy: bool,
    hyper: Hyperparameters,
) -> tuple[MixtureConstants, ExactConstants]:
    """`covariance` is the whole record's, of which `table` may be a part."""
    m, lags = pilot.filters.shape[1:]
    stretch = np.repeat(np.arange(len(runs)), runs[:, 1] - runs[:, 0])
    order = ar.RowOrder(stretch, table.block, lags)
    correlation = covariance / np.outer(pilot.scale, pilot.scale)
    to_white = pilot.white_basis(correlation).T / pilot.scale
    white = to_white @ (table.completed - pilot.centre).T
    sources, leftover, rows = white[:m], white[m:], len(order.later)

    z = np.array(
        [
            ar.innovations(search @ sources, filters, order.spans)
            for search, filters in zip(pilot.searches, pilot.filters, strict=True)
        ]
    )
    sd, block = z[0].std(axis=1), table.block[order.later]
    parts = [z[0][:, block == at] for at in range(table.block.max() + 1)]
    log_scale = np.log([part.std(axis=1) if part.shape[1] > 1 else sd for part in parts])
    z /= centred_exp(log_scale)[block].T
    # Every search's innovations get the same width, by a measure that heavy tails do not sway.
    width = np.sqrt(np.abs(z)).mean(axis=2) ** 2
    scale = z[0].std(axis=1) * width / width[0]
    z /= scale[:, :, None]
    covered = z[0].copy()
    covered[range(m), z[0].argmin(axis=1)] = z.min(axis=(0, 2))
    covered[range(m), z[0].argmax(axis=1)] = z.max(axis=(0, 2))
    knots, bandwidth = place_knots(covered.T, replace(hyper, standardize=False))
    theta = _weights(z, knots, bandwidth)
    heights = (knots**2 + bandwidth**2) ** 0.25
    heights -= (theta[0] * heights).sum(axis=1, keepdims=True)
    heights /= np.sqrt((theta[0] * heights**2).sum(axis=1, keepdims=True)).clip(1e-3)

    taps, residuals = np.zeros(lags), leftover
    if len(leftover) and not noisy:
        autocovariance = ar.own_autocovariances(leftover, order.runs, lags)
        residuals, taps = ar.common_innovations(leftover, autocovariance, order.spans)
    scatter = residuals @ residuals.T / residuals.shape[1]
    ones = np.ones((1, white.shape[1]))
    # Filled cells add nothing to what the record's moments measure.
    reliance = (to_white * pilot.scale) ** 2
    seen = np.sqrt(reliance @ (~np.isnan(table.values)).mean(axis=0) / reliance.sum(axis=1))
    seen[m:] = np.sqrt((~np.isnan(table.values)).mean(axis=0).min())
    noise = noisy * ((pilot.unmixing * pilot.sigma) ** 2).sum(axis=1)
    # Noise adds to the error of a source's variance, but not to the variance.
    signal = (1 - noise).clip(_LEAST_SIGNAL)
    mixtures = MixtureConstants(knots, bandwidth, hyper.concentration or _SMOOTH, theta, log_scale)
    return mixtures, ExactConstants(
        to_white=to_white,
        white_covariance=to_white @ covariance @ to_white.T,
        row_stretch=stretch,
        heights=heights,
        # The guard against empty bands, as a prior, for what the noise does not supply. Without it
        # a smooth source's innovations would sink far below the noise, and pin the chains.
        filter_sd=(1 + rows * (ar.GUARD - noise).clip(0) / sd**2) ** -0.5,
        frame_sd=np.array([np.full(m, rows**-0.5), _log_sd_error(sources) / seen[:m] / signal]),
        level_sd=_product_error(ones, white)[0] / seen,
        outside_sd=_product_error(sources, leftover) / seen[m:],
        leftover_filter=taps,
        leftover_root=np.linalg.inv(np.linalg.cholesky(scatter)).T,
        opening_weight=np.diag(scatter).mean() if len(scatter) and not noisy else np.float64(1),
        start_scale=scale,
    )


def _product_error(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The standard error of the mean product of each series in `left` with each in `right`.

    It comes from the scatter between long batches of rows, and so allows for serial dependence.
    """
    batches = np.array_split(np.arange(left.shape[1]), min(BATCHES, left.shape[1]))
    means = np.array([left[:, at] @ right[:, at].T / len(at) for at in batches])
    return (means.std(axis=0, ddof=1) / len(batches) ** 0.5).clip(1 / left.shape[1])


def _log_sd_error(sources: np.ndarray) -> np.ndarray:
    return 0.5 * np.diag(_product_error(sources, sources)) / (sources**2).mean(axis=1)
