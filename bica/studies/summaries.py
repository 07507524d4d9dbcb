"""The thesis's tables and box plots, from the results of `compare`."""

from typing import TYPE_CHECKING

import pandas as pd

from bica.studies.metrics import log_efficiency, mean_rank

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def paired_errors(results: pd.DataFrame) -> pd.DataFrame:
    """The errors with a row for each (case, run) and a column for each method."""
    errors = results.pivot(index=["case", "run"], columns="method", values="error")
    return errors[results["method"].unique()]


def quantile_table(results: pd.DataFrame) -> pd.DataFrame:
    """Quantiles of the error and the mean rank, for each case and method, as in Table 4.1.

    A fit that failed is left out of the quantiles and ranks last. The `unconverged` column
    counts those fits too, and is NA for a method that gives no verdict. `coverage` and `width`
    are means over the runs, for the 90% intervals of the mixing.
    """
    errors = paired_errors(results)
    tables = {}
    for case, records in results.groupby("case", sort=False):
        quantiles = errors.loc[case].quantile([0.1, 0.25, 0.5, 0.75, 0.9]).T
        table = quantiles.rename(columns="{:.0%}".format).join(mean_rank(errors.loc[case]))
        table["unconverged"] = (~records["converged"]).groupby(records["method"]).sum(min_count=1)
        intervals = records.groupby("method")[["coverage", "width"]].mean()
        tables[case] = table.join(intervals.dropna(axis=1, how="all"))
    return pd.concat(tables, names=["case"])


def box_plot(
    results: pd.DataFrame, ax: Axes | None = None, *, reference: str | None = None
) -> Axes:
    """Box plots of each method's errors, side by side for each case.

    Parameters
    ----------
    results : DataFrame
        From `compare`.
    ax : matplotlib Axes, optional
        By default a new figure's.
    reference : str, optional
        Plot the other methods' log-efficiency (4.6) against this one, as in Figure 4.1.
    """
    import matplotlib.pyplot as plt

    errors = paired_errors(results)
    values = errors if reference is None else log_efficiency(errors, reference)
    if values.empty:
        raise ValueError(f"There is no other method to set against {reference!r}.")
    cases, width = results["case"].unique(), 0.8 / values.shape[1]
    if ax is None:
        inches = min(16, max(6.4, 0.3 * len(cases) * values.shape[1]))
        ax = plt.subplots(figsize=(inches, 4.4), layout="constrained")[1]
    for place, method in enumerate(values):
        ax.boxplot(
            [values.loc[case, method].dropna() for case in cases],
            positions=[group - 0.4 + width * (place + 0.5) for group in range(len(cases))],
            widths=0.8 * width,
            patch_artist=True,
            boxprops={"facecolor": f"C{errors.columns.get_loc(method)}", "alpha": 0.7},
            medianprops={"color": "black"},
            flierprops={"markersize": 3},
            manage_ticks=False,
            label=method,
        )
    if len(cases) == 1:
        places = [width * (place + 0.5) - 0.4 for place in range(values.shape[1])]
        ax.set_xticks(places, values.columns)
        ax.set_title(cases[0])
    else:
        ax.set_xticks(range(len(cases)), cases, rotation=90 * (len(cases) > 6))
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    if reference is None:
        ax.set(yscale="log", ylabel="Amari error")
    else:
        ax.axhline(0, color="grey", linewidth=0.8)
        ax.set_ylabel(f"log(error / {reference}'s error)")
    return ax
