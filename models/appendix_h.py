"""Appendix H of Eloyan (2010) in plain PyMC: latent sources, and A = L U.

The defaults are the appendix's, whose `dnorm(0, 0.5)` has variance 2. Run this file to sample a
small example.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from appendix_g import observe, small_example


def appendix_h(
    X, knots, bandwidth, *, noise=(2, 1), sd=2**0.5, diagonal=(3, 0.5), concentration=1.0
):
    """`knots` is (sources, knots), and `bandwidth` holds each source's kernel sd."""
    m = len(knots)
    below, above = np.tril_indices(m, -1), np.triu_indices(m, 1)
    with pm.Model() as model:
        p = pm.Bernoulli("p", 0.5, shape=m)
        g = pm.Gamma("g", *diagonal, shape=m)
        L = pt.eye(m)[below].set(pm.Normal("l", 0, sd, shape=len(below[0])))
        U = pt.diag(g * p - g * (1 - p))[above].set(pm.Normal("u", 0, sd, shape=len(above[0])))
        observe(X, pm.Deterministic("A", L @ U), knots, bandwidth, noise, concentration)
    return model


if __name__ == "__main__":
    idata = pm.sample(model=appendix_h(*small_example()), chains=1, random_seed=0)
    print(idata["posterior"]["A"].mean(("chain", "draw")).to_numpy())
