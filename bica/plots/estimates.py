"""The mixing matrix and the sources' densities."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bica import autoregression as ar
from bica.arguments import check_probability
from bica.data.tables import epoch_numbers
from bica.plots.panels import (
    DATA,
    Which,
    chosen,
    colour,
    is_bayesian,
    label,
    literal,
    source_grid,
    starts_row,
)
from bica.plots.series import channel_values, own_covariates
from bica.posterior.blocks import block_posterior

_MOST_NAMES = 40  # that fit beside a panel
_MOST_DRAWS = 200  # ten beyond each end of a 90% band
_MOST_IMPUTED_ROWS = 2000  # enough for a smooth histogram


def mixing(
    fit: Any,
    *,
    which: Which = None,
    prob: float = 0.9,
    standardise: bool | None = None,
    ax: Any = None,
) -> Any:
    """Each source's weight in each channel, with BICA's credible intervals.

    Parameters
    ----------
    fit : BICA or a point estimator
    which : list of int, optional
        The sources to draw.
    prob : float
        The probability in each interval.
    standardise : bool, optional
        Divide by each channel's sd. By default this is done if the sds differ more
        than tenfold, as they do in mixed units. The axis label says which.
    ax : array of Axes, optional

    Returns
    -------
    array of Axes, one for each source
    """
    numbers, names = chosen(fit, which), fit.channel_names_
    sd = np.sqrt(fit.channel_variance_)
    if standardise is None:
        standardise = sd.max() > 10 * sd[sd > 0].min()
    scale = np.where(sd > 0, sd, 1) if standardise else np.ones_like(sd)
    caption = f"weight, in {'sds of the channel' if standardise else 'the units of the data'}"
    if is_bayesian(fit):
        lower, upper = _ends(fit.mixing_draws().to_numpy(), prob, (0, 1)) / scale
        caption += f", with {prob:.0%} intervals"

    places = np.arange(len(names))
    named = places[:: -(-len(names) // _MOST_NAMES)]
    axes = source_grid(
        fit, numbers, ax, height=0.8 + max(0.13 * len(named), 0.3 * len(named) ** 0.8)
    )
    for axis, source in zip(axes, numbers, strict=True):
        shade, size = colour(fit, source), 3 if len(names) <= _MOST_NAMES else 1
        axis.hlines(named, 0, 1, "#ececec", linewidth=0.6, transform=axis.get_yaxis_transform())
        axis.axvline(0, color="grey", linewidth=0.8)
        if is_bayesian(fit):
            axis.hlines(places, lower[source], upper[source], shade, linewidth=size, alpha=0.45)
        axis.plot(fit.mixing_[:, source] / scale, places, "o", color=shade, markersize=size)
        axis.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
        axis.ticklabel_format(axis="x", scilimits=(-3, 4))
        axis.xaxis.get_offset_text().set_fontsize("x-small")
        if starts_row(axis, axes):
            axis.set_yticks(named, [literal(names[place]) for place in named], fontsize="small")
    label(axes, caption, "", own_figure=ax is None)
    return axes


def densities(
    fit: Any, X: Any = None, *, which: Which = None, prob: float = 0.9, ax: Any = None
) -> Any:
    """Each source's learned density, with BICA's credible band, over a histogram.

    The histogram is of the linearly unmixed data, which still hold noise. So for BICA it is the
    dashed curve, the density blurred by that noise, that should match it. With lags, both are of
    the source's innovations.

    Parameters
    ----------
    fit : BICA or a point estimator
        BlockICA learns no densities, and gives only the histograms.
    X : table or recording, optional
        By default the data that BICA was fitted to.
    which : list of int, optional
        The sources to draw.
    prob : float
        The probability in the pointwise band.
    ax : array of Axes, optional

    Returns
    -------
    array of Axes, one for each source
    """
    numbers, unmixed = chosen(fit, which), _unmixed(fit, X)
    axes = source_grid(fit, numbers, ax, height=2.1 if len(numbers) <= 16 else 1.6)
    for axis, source in zip(axes, numbers, strict=True):
        low, high = np.quantile(unmixed[:, source], [0.002, 0.998])
        grid = np.linspace(low - 0.05 * (high - low), high + 0.05 * (high - low), 200)
        bins = int(np.clip(1.3 * len(unmixed) ** 0.5, 8, 70))
        counts, edges = np.histogram(unmixed[:, source], bins, (grid[0], grid[-1]))
        heights = counts / len(unmixed) / np.diff(edges)
        axis.stairs(heights, edges, fill=True, color=DATA, label="unmixed data")
        if is_bayesian(fit):
            _posterior_density(axis, fit, source, grid, prob)
        elif hasattr(fit, "densities_"):
            curve = fit.densities_[source].pdf(grid)
            axis.plot(grid, curve, color=colour(fit, source), label="learned density")
        axis.set(xlim=grid[[0, -1]], ylim=(0, None))
    label(
        axes,
        "innovation" if getattr(fit, "lags_", 0) else "source value",
        "density",
        own_figure=ax is None,
    )
    return axes


def _unmixed(fit: Any, X: Any) -> np.ndarray:
    """Complete rows may be few and untypical, so BICA fills in a sample of all of them."""
    (values, index), kept = channel_values(fit, X, slice(None)), fit.kept_channels_
    if getattr(fit, "lags_", 0):
        return fit.predictive_checks().observed if X is None else _innovations(fit, values, index)
    if (covariates := own_covariates(fit, X)) is not None:
        values = values - covariates @ fit.coefficients_.T
    gaps = np.isnan(values[:, kept])
    usable = ~gaps.all(axis=1) if is_bayesian(fit) else ~gaps.any(axis=1)
    if not usable.any():
        raise ValueError("Every row has missing cells, so there is nothing to draw.")
    values = values[usable]
    if gaps[usable].any():
        values = np.random.default_rng(0).permutation(values)[:_MOST_IMPUTED_ROWS]
        zeros = None if covariates is None else 0 * covariates[: len(values)]
        values = fit.impute(values, covariates=zeros)
    return (values - fit.mean_)[:, kept] @ fit.components_[:, kept].T


def _innovations(fit: Any, values: np.ndarray, index: pd.Index) -> np.ndarray:
    kept = fit.kept_channels_
    sources = fit.components_[:, kept] @ (values - fit.mean_)[:, kept].T
    runs = ar.stretches(np.arange(len(values)), epoch_numbers(index))
    z = ar.innovations(sources, fit.filters_, ar.spans_of(runs, fit.lags_)).T
    z = z[~np.isnan(z).any(axis=1)]
    if len(z) < 2:
        raise ValueError(
            f"X has too few runs of {fit.lags_ + 1} rows without a missing cell, so there are no "
            "innovations to draw."
        )
    return z if is_bayesian(fit) else z / z.std(axis=0)


def _posterior_density(axis: Axes, fit: Any, source: int, grid: np.ndarray, prob: float) -> None:
    posterior = block_posterior(fit.posterior_.isel(source=[source]), fit.spec_.rows.shares)
    arrays = [posterior[name].to_numpy()[:, :, 0] for name in ("theta", "knots", "bandwidth")]
    if fit.lags_ or fit.noise_ == "none":  # from each draw's scale to that of the histogram
        gains = posterior["A"].to_numpy()[:, :, 0] @ fit.data_.expansion @ fit.components_.T
        arrays[1:] = [x * np.linalg.norm(gains, axis=2, keepdims=True) for x in arrays[1:]]
    draws = np.reshape(arrays, (3, -1, 1, arrays[0].shape[-1]))
    theta, knots, bandwidth = draws[:, :: -(-draws.shape[1] // _MOST_DRAWS)]

    def curves(variance: np.ndarray) -> np.ndarray:
        heights = theta / np.sqrt(2 * np.pi * variance)
        return (heights * np.exp(-0.5 * (grid[:, None] - knots) ** 2 / variance)).sum(axis=-1)

    clean, shade = curves(bandwidth**2), colour(fit, source)
    axis.plot(grid, clean.mean(axis=0), color=shade, linewidth=1.2, label="learned density")
    lower, upper = _ends(clean, prob, 0)
    axis.fill_between(grid, lower, upper, color=shade, alpha=0.25, lw=0, label=f"{prob:.0%} band")
    if fit.noise_ != "none":
        blur = fit.components_[source] ** 2 @ fit.noise_variance_
        noisy = curves(bandwidth**2 + blur * (1 + fit.filters_[source] @ fit.filters_[source]))
        axis.plot(grid, noisy.mean(axis=0), "--", color="black", linewidth=0.8, label="with noise")


def _ends(draws: np.ndarray, prob: float, axis: Any) -> np.ndarray:
    check_probability("prob", prob)
    return np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=axis)
