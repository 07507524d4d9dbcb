"""A sparse prior on A, for sources that each reach only a few channels."""

import numpy as np
import pymc as pm

import bica


def sparse_prior(name, shape):
    """Cauchy entries with a learned scale: small ones shrink to zero, large ones are left alone."""
    scale = pm.HalfNormal("sparse_scale", 0.1)
    return pm.Cauchy(name, 0, scale, shape=shape)


if __name__ == "__main__":
    mixing = np.kron(np.eye(3), np.ones((3, 1)))
    sources = ["laplace", "gamma4", "uniform"]
    X = bica.simulate(sources, mixing=mixing, rows=300, noise=0.5, random_state=0).X
    for label, prior in [("Normal", "normal"), ("sparse", sparse_prior)]:
        fit = bica.BICA(3, prior=prior, random_state=0).fit(X)
        print(f"{label} prior: Amari error {bica.amari_error(fit.mixing_, mixing):.3f}")
