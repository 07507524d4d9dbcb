"""Appendix G of Eloyan (2010) in plain PyMC: latent sources, and a Normal prior on A.

The labels Z are summed out, so that NUTS applies. Run this file to sample a small example.
"""

import numpy as np
import pymc as pm

import bica


def appendix_g(X, knots, bandwidth, *, noise=(2, 1), mixing_variance=(2, 3), concentration=1.0):
    """`knots` is (sources, knots), and `bandwidth` holds each source's kernel sd."""
    with pm.Model() as model:
        variance_a = pm.InverseGamma("variance_a", *mixing_variance)
        A = pm.Normal("A", 0, pm.math.sqrt(variance_a), shape=(len(knots), X.shape[1]))
        observe(X, A, knots, bandwidth, noise, concentration)
    return model


def observe(X, A, knots, bandwidth, noise, concentration):
    """The part that Appendices G and H share: X = S A + e."""
    variance_e = pm.InverseGamma("variance_e", *noise)
    theta = pm.Dirichlet("theta", np.full(knots.shape, concentration))
    S = pm.NormalMixture("S", theta, knots, bandwidth[:, None], shape=(len(X), len(knots)))
    pm.Normal("X", S @ A, pm.math.sqrt(variance_e), observed=X)


def small_example():
    """Few rows and much noise: with more rows or less, S and A pin each other and NUTS stalls."""
    X = bica.simulate("thesis", rows=100, noise=0.5, random_state=0).X
    knots = np.array([np.linspace(-2, 4, 7), np.linspace(-4, 4, 7)])
    return X, knots, 2 * (knots[:, 1] - knots[:, 0]) / 3


if __name__ == "__main__":
    idata = pm.sample(model=appendix_g(*small_example()), chains=1, random_seed=0)
    print(idata["posterior"]["A"].mean(("chain", "draw")).to_numpy())
