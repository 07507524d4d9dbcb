"""Section 3.6 of Eloyan (2010): the densities of the enzyme and galaxy data.

The folder must hold enzyme.csv and galaxy.csv, each one column under a header. They are the
`Enzyme` and `Galaxy` data of the R package mixAK (Richardson and Green 1997).
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import optimize, stats
from sklearn.model_selection import KFold

from bica import MixtureDensity

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--figure", help="an image file to write, such as figure.png")
options = parser.parse_args()


def sheather_jones(values):
    """The thesis's yardstick: a kernel estimate with the solve-the-equation bandwidth."""
    n, scale = len(values), min(values.std(ddof=1), stats.iqr(values, scale="normal"))
    gaps = np.subtract.outer(values, values)

    def roughness(order, width):
        hermite = np.polynomial.HermiteE.basis(order)(gaps / width)
        return abs(np.sum(hermite * stats.norm.pdf(gaps / width))) / (n * n * width ** (order + 1))

    ratio = roughness(4, 1.24 * scale * n ** (-1 / 7)) / roughness(6, 1.23 * scale * n ** (-1 / 9))

    def excess(width):
        pilot = 1.357 * ratio ** (1 / 7) * width ** (5 / 7)
        return width - (2 * np.sqrt(np.pi) * n * roughness(4, pilot)) ** -0.2

    width = optimize.brentq(excess, scale / 100, 2 * scale)
    return stats.gaussian_kde(values, width / values.std(ddof=1))


def gains_over_kde(density, train, test):
    """Equation 3.17's terms, and the fall in integrated squared error."""
    kde, grid = sheather_jones(train), np.linspace(-8, 8, 3201)
    density.fit(train)
    squares = np.trapezoid(kde(grid) ** 2 - density.pdf(grid) ** 2, grid)
    kl = density.score_samples(test) - kde.logpdf(test)
    return np.column_stack([kl, squares - 2 * (kde(test) - density.pdf(test))])


table = {}
figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for name, published_count, ax in zip(["enzyme", "galaxy"], [38, 30], axes, strict=True):
    rules = {
        "published count": MixtureDensity(published_count, grid="nested"),
        "thesis's test": MixtureDensity("test", min_knots=20, alpha=0.15),
        "default": MixtureDensity(),
    }
    values = stats.zscore(pd.read_csv(options.folder / f"{name}.csv").to_numpy().ravel())
    grid = np.linspace(values.min() - 0.5, values.max() + 0.5, 500)
    ax.hist(values, bins=35, density=True, color="0.85")
    ax.plot(grid, sheather_jones(values)(grid), "k--", label="kernel estimate")
    for rule, density in rules.items():
        folds = KFold(10, shuffle=True, random_state=0).split(values)
        held_out = np.vstack([gains_over_kde(density, values[i], values[j]) for i, j in folds])
        in_sample = gains_over_kde(density, values, values)
        table[name, rule] = [density.n_knots_, *in_sample.mean(axis=0), *held_out.mean(axis=0)]
        ax.plot(grid, density.pdf(grid), label=rule)
    ax.set(title=name, xlabel="standardised value", ylabel="density")
    ax.legend()

print("Gains over the kernel estimate")
columns = ["knots", "KL", "ISE", "KL held out", "ISE held out"]
print(pd.DataFrame(table.values(), pd.MultiIndex.from_tuples(table), columns).round(3).to_string())
if options.figure:
    figure.savefig(options.figure)
