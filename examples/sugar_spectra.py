"""Unmixes Raman spectra of three sugars, whose concentrations cannot be negative.

    python examples/sugar_spectra.py carbs_mixtures.csv [picture.png]

The data are `carbs` from the R package mdatools. The files of true concentrations and pure spectra
should lie beside the mixtures.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bica
from bica.studies.metrics import matched

path = Path(sys.argv[1])
spectra = pd.read_csv(path, index_col=0)  # a row for each shift, and a channel for each mixture
pure, amounts = (
    pd.read_csv(path.with_name(f"carbs_{name}.csv"), index_col=0)
    for name in ("pure", "concentrations")
)
truth = (amounts * pure.std()).to_numpy()  # for sources of unit variance

# The noise is slight, and a term for it would make the chains many times slower.
free, fit = (
    bica.BICA(3, restrictions=x, noise="none", random_state=0).fit(spectra) for x in (None, "+")
)
for name, each in {"Free": free, "Non-negative": fit}.items():
    print(f"{name}: Amari error {bica.amari_error(each.mixing_, truth):.3f}")
print(*fit.summary().verdict, sep="\n")

order, _ = matched(fit.mixing_, truth)
sources, draws = fit.transform(spectra), fit.mixing_draws()
lower, upper = draws.quantile([0.05, 0.95], ("chain", "draw")).to_numpy()
figure, axes = plt.subplots(
    3, 2, sharex="col", figsize=(9, 6), width_ratios=[2, 1], layout="constrained"
)
for (left, right), (at, sugar), j in zip(axes, enumerate(pure), order, strict=True):
    standard = (pure[sugar] - pure[sugar].mean()) / pure[sugar].std()
    left.plot(spectra.index, sources[:, j], linewidth=0.8, label="estimate")
    left.plot(spectra.index, standard, color="black", linewidth=0.5, label="truth")
    left.set_ylabel(sugar)
    right.vlines(np.arange(1, 22), lower[j], upper[j], linewidth=4)
    right.plot(np.arange(1, 22), truth[:, at], "k.", markersize=3)
axes[0, 0].set_title("Spectrum, standardised")
axes[0, 0].legend(frameon=False)
axes[0, 1].set_title("Loading: 90% interval and truth")
axes[2, 0].set_xlabel("Raman shift (1/cm)")
axes[2, 1].set(xlabel="mixture", xticks=range(1, 22, 4))
figure.savefig(sys.argv[2] if sys.argv[2:] else "sugar_spectra.png", dpi=90)
