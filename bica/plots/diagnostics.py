"""How far a fit can be trusted: verdicts, predictive checks and the chains."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.special import ndtr, ndtri

from bica.arguments import check_count
from bica.blockica import STABLE
from bica.plots.panels import (
    DATA,
    DOUBTFUL,
    IDENTIFIED,
    Which,
    chosen,
    colour,
    columns_for,
    label,
    literal,
    panels,
    require_bayesian,
    source_grid,
)

_MOST_TICKS = 40  # whose labels fit along an axis


def reliability(fit: Any, *, ax: Axes | None = None) -> Axes:
    """A bar for each source: BICA's angular uncertainty and verdict, or BlockICA's stability.

    Returns
    -------
    Axes
    """
    numbers = chosen(fit, None)
    if hasattr(fit, "stability_"):
        lengths, caption = fit.stability_, "correlation between the two halves' estimates"
        shades = [IDENTIFIED if value >= STABLE else DOUBTFUL for value in lengths]
        remarks, reach = [f"{value:.3f}" for value in lengths], 1.0
    else:
        require_bayesian(fit)
        lengths, caption = fit.verdicts_["angle"], "degrees by which it may be off"
        shades, reach = [colour(fit, source) for source in numbers], max(30, lengths.max())
        slow = fit.identified_ & ~fit.verdicts_["converged"]
        remarks = [
            f"{row.verdict}{', not converged' * bool(slow[row.Index])}; "
            f"{f'group {row.group}; ' * (row.group in fit.groups_.index)}"
            f"{row.variance_share:.1%} of variance"
            for row in fit.verdicts_.itertuples()
        ]
    [axis] = panels(ax, 1, 1, (7.5, 0.4 + 0.22 * len(numbers)))
    axis.barh(numbers, lengths, color=shades, height=0.7)
    axis.set_yticks(numbers, [f"source {source}" for source in numbers])
    axis.set(xlabel=caption, xlim=(0, reach), ylim=(len(numbers) - 0.5, -0.5))
    beside = axis.get_yaxis_transform()
    for source, remark, shade in zip(numbers, remarks, shades, strict=True):
        axis.text(1.01, source, remark, transform=beside, va="center", size="small", color=shade)
    return axis


def checks(fit: Any, *, which: Which = None, ax: Any = None) -> Any:
    """Quantiles of the unmixed data beside those of replicates from BICA's posterior.

    Points that leave the band show where the learned density misses the data. A Gaussian source
    would give a straight line.

    Returns
    -------
    array of Axes, one for each source in `which`
    """
    require_bayesian(fit)
    numbers, found = chosen(fit, which), fit.predictive_checks()
    gaussian = np.linspace(1, -1, 51) * ndtri(1 / len(found.observed))
    levels = ndtr(gaussian)
    axes = source_grid(fit, numbers, ax, height=2.1 if len(numbers) <= 16 else 1.6)
    for axis, source in zip(axes, numbers, strict=True):
        replicated = np.quantile(found.replicated[:, :, source], levels, axis=1)
        low, high = replicated.min(axis=1), replicated.max(axis=1)
        name = f"range of {replicated.shape[1]} replicates"
        axis.fill_between(gaussian, low, high, color=DATA, linewidth=0, label=name)
        observed = np.quantile(found.observed[:, source], levels)
        axis.plot(gaussian, observed, ".", color=colour(fit, source), markersize=3, label="data")
        # One far value in a replicate would otherwise flatten the data.
        reach, (bottom, top) = np.ptp(observed) / 2, axis.get_ylim()
        axis.set_ylim(max(bottom, observed.min() - reach), min(top, observed.max() + reach))
        if found.density_misfit[source]:
            axis.text(0.05, 0.95, "misfit", transform=axis.transAxes, va="top", color="crimson")
    label(
        axes,
        "quantile of a Gaussian",
        "quantile of the " + ("innovations" if fit.lags_ else "source"),
        own_figure=ax is None,
    )
    return axes


def dependence(fit: Any, *, ax: Axes | None = None) -> Axes:
    """How much the sizes of each pair of sources rise and fall together, beyond BICA's model.

    A dot marks each pair whose dependence is beyond chance.

    Returns
    -------
    Axes
    """
    require_bayesian(fit)
    found, count = fit.predictive_checks(), fit.n_components_
    side = min(6.5, 2.2 + 0.2 * count)
    [axis] = panels(ax, 1, 1, (side + 0.8, side))
    reach = max(0.3, np.abs(found.dependence).max())
    excess = np.ma.masked_array(found.dependence, np.eye(count, dtype=bool))
    image = axis.imshow(excess, cmap="RdBu_r", vmin=-reach, vmax=reach)
    axis.plot(*np.nonzero(found.dependent), "o", color="white", mec="black", markersize=4)
    ticks = range(0, count, -(-2 * count // _MOST_TICKS))
    axis.set(xticks=ticks, yticks=ticks, xlabel="source", ylabel="source")
    axis.figure.colorbar(image, ax=axis, shrink=0.8, label="excess correlation of sizes")
    return axis


def traces(fit: Any, *, count: int = 6, ax: Any = None) -> Any:
    """The chains of the `count` entries of A and sigma that have the worst R-hat.

    Returns
    -------
    array of Axes, one for each entry
    """
    draws = slowest_draws(fit, count)
    count = draws.sizes["quantity"]
    axes = panels(ax, count, columns_for(count), (3.2, 1.9))
    for axis, quantity in zip(axes, draws, strict=True):
        axis.plot(quantity.to_numpy().T, linewidth=0.5, alpha=0.8)
        name, rhat = literal(quantity["channel"].item()), quantity["r_hat"].item()
        axis.set_title(f"{quantity['kind'].item()}, {name}\nR-hat {rhat:.3f}", fontsize="small")
        axis.ticklabel_format(axis="y", scilimits=(-3, 4))
        axis.yaxis.get_offset_text().set_fontsize("x-small")
    label(axes, "draw, with a colour for each chain", "", own_figure=ax is None)
    return axes


def slowest_draws(fit: Any, count: int) -> xr.DataArray:
    """Draws (quantity, chain, draw) of the entries of A and sigma with the worst R-hat.

    Sources that are not identified are left out, as they are from the verdict on convergence.
    """
    require_bayesian(fit)
    check_count("count", count)
    posterior, summary = fit.posterior_, fit.summary()
    judged = fit.convergence_.judged
    entries = [
        (rhat, f"source {source}", channel, "A", {"source": source, "channel": channel})
        for (source, channel), rhat in summary.mixing["r_hat"].dropna().items()
        if judged[source] or not (judged.any() or len(summary.noise))
    ]
    entries += [
        (rhat, "noise sd", channel, "sigma", {"channel": channel})
        for channel, rhat in summary.noise["r_hat"].items()
    ]
    worst = sorted(entries, key=lambda entry: -entry[0])[:count]
    rhats, kinds, channels, names, places = zip(*worst, strict=True)
    draws = [
        posterior[name].sel(place if posterior[name].ndim > 2 else {}).to_numpy()
        for name, place in zip(names, places, strict=True)
    ]
    labels = {"r_hat": rhats, "kind": kinds, "channel": channels}
    coords = {name: ("quantity", list(values)) for name, values in labels.items()}
    return xr.DataArray(np.array(draws), coords, ("quantity", "chain", "draw"), name="draws")
