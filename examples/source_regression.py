"""A regression on sources that the data give only roughly.

python examples/source_regression.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import bica
from bica.studies.metrics import matched


def slope_draws(sources, y, rng):
    """A draw of y's slopes on the sources for each of their draws, (draw, row, source).

    A regression on one draw would be biased towards zero, since the draw has errors of its own that
    y knows nothing of. The posterior mean has none, so it serves as an instrument.
    """
    count, rows, m = sources.shape
    sources, y = sources - sources.mean(axis=1, keepdims=True), y - y.mean()
    mean = sources.mean(axis=0)
    slopes = np.linalg.solve(mean.T @ mean, mean.T @ y)
    # What the sources' own uncertainty does not explain of the residuals is y's noise.
    noise = np.var(y - mean @ slopes, ddof=m + 1) - np.var((sources - mean) @ slopes)
    errors = rng.normal(0, max(noise, 0) ** 0.5, (count, rows))
    return np.linalg.solve(mean.T @ sources, ((y - errors) @ mean)[..., None])[..., 0]


def study(seed, **options):
    """Draws of the slopes, in the labels of the truth; the same by least squares; and the truth."""
    rng, truth = np.random.default_rng(seed), np.array([1.0, -0.5])
    data = bica.simulate(["laplace", "bimodal"], channels=5, noise=1.0, rows=500, random_state=rng)
    y = data.sources @ truth + 0.3 * rng.standard_normal(500)
    fit = bica.BICA(2, random_state=seed, **options).fit(data.X)
    order, signs = matched(fit.mixing_, data.mixing)
    sources = np.concatenate(fit.source_draws(data.X).to_numpy())[..., order] * signs
    naive = np.array([np.linalg.lstsq(np.c_[x, np.ones(500)], y)[0][:2] for x in sources])
    return slope_draws(sources, y, rng), naive, truth


if __name__ == "__main__":
    slopes, naive, truth = study(0)
    print("90% intervals:", np.quantile(slopes, [0.05, 0.95], axis=0).T.round(2).tolist())
    figure, axes = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
    for j, ax in enumerate(axes):
        ax.hist(slopes[:, j], 30, density=True, alpha=0.6, label="with the mean as instrument")
        ax.hist(naive[:, j], 30, density=True, alpha=0.6, label="least squares on each draw")
        ax.axvline(truth[j], color="black", label="truth")
        ax.set(xlabel=f"slope on source {j}", yticks=[])
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    figure.savefig(sys.argv[1] if sys.argv[1:] else "source_regression.png", dpi=90)
