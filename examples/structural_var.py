"""A structural VAR, identified by non-Gaussian shocks, with bands for its impulse responses.

    python examples/structural_var.py svars_usa.csv [picture.png]

The data are those of Herwartz and Ploedt (2016), from the R package svars.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bica


def lagged(series, order):
    """The covariates of a VAR. Its first rows are missing, and bica leaves those out."""
    return pd.concat([series.shift(k).add_suffix(f" lag {k}") for k in range(1, order + 1)], axis=1)


def impulse_responses(posterior, horizon):
    """(chain, draw, step, shock, variable), each from one draw of A and of the coefficients."""
    A, coefficients = (posterior[name].to_numpy() for name in ("A", "coefficients"))
    by_lag = np.split(coefficients, coefficients.shape[2] // A.shape[3], axis=2)
    responses = [A]
    for _ in range(horizon):
        responses.append(sum(x @ C for x, C in zip(reversed(responses), by_lag, strict=False)))
    return np.stack(responses, axis=2)


if __name__ == "__main__":
    series = pd.read_csv(sys.argv[1])[["x", "pi", "i"]]
    series.columns = ["output gap", "inflation", "interest rate"]
    # Each shock is named after a variable that it raises at once. That fixes only its label.
    signs = np.where(np.eye(3), "+", None)
    fit = bica.BICA(restrictions=signs, lags=0, noise="none", random_state=0)
    fit.fit(series, covariates=lagged(series, 6))
    print(fit.summary())

    lower, middle, upper = np.quantile(
        impulse_responses(fit.posterior_, 20), [0.05, 0.5, 0.95], (0, 1)
    )
    figure, axes = plt.subplots(
        3, 3, sharex=True, sharey="row", figsize=(9, 6), layout="constrained"
    )
    for (variable, shock), ax in np.ndenumerate(axes):
        ax.fill_between(range(21), lower[:, shock, variable], upper[:, shock, variable], alpha=0.3)
        ax.plot(middle[:, shock, variable])
        ax.axhline(0, color="grey", linewidth=0.8)
        axes[0, shock].set_title(f"Shock {shock}: {fit.verdicts_['verdict'][shock]}")
        axes[variable, 0].set_ylabel(series.columns[variable])
        axes[2, shock].set(xlabel="quarters", xticks=range(0, 21, 4))
    figure.savefig(sys.argv[2] if sys.argv[2:] else "structural_var.png", dpi=90)
