"""ArviZ's diagnostics, model comparison and trace plots for a BICA fit."""

import argparse

import arviz as az
import matplotlib.pyplot as plt

import bica

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--figure", help="an image file to write, such as traces.png")
options = parser.parse_args()

X = bica.simulate(["laplace", "bimodal"], channels=4, noise=0.3, rows=500, random_state=0).X
fit = bica.BICA(2, random_state=0).fit(X)

# The draws are aligned in order, sign and scale, so R-hat and ESS mean what they usually do.
print(az.summary(fit.idata_, var_names=["A", "sigma"]))
print("Divergences:", int(fit.idata_["sample_stats"]["diverging"].sum()))

# Leave-one-out cross-validation, with the sources integrated out.
fits = {"two sources": fit, "one source": bica.BICA(1, random_state=0).fit(X)}
print(az.compare({name: each.with_log_likelihood() for name, each in fits.items()}))

if options.figure:
    az.plot_trace(fit.idata_, var_names=["A", "sigma"])
    plt.savefig(options.figure, bbox_inches="tight")
