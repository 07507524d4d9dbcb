"""Bayesian ICA as a PyMC script: build the model, sample it, and predict from it."""

import pymc as pm

import bica

mixture = bica.simulate("thesis", random_state=0)

model = bica.build_model(mixture.X, n_components=2, prior="normal", random_state=0)
idata = bica.sample(model, chains=4, random_state=0)

posterior = idata["posterior"]
A = posterior["A"].mean(("chain", "draw"))
print(f"Stopped after {posterior.sizes['draw']} draws a chain: {posterior.attrs['stopped']}")
print(A.to_pandas().round(3))
print(f"Amari error: {bica.amari_error(A.T, mixture.mixing):.4f}")

# The draws are those of the model's own variables, so PyMC's tools take them as they are.
some = idata.isel(draw=slice(25))
predicted = pm.sample_posterior_predictive(some, model, random_seed=0, progressbar=False)
replicates = predicted["posterior_predictive"]["X"]
print("Channel sds in the data:      ", mixture.X.std(axis=0).round(2))
print("Channel sds in the replicates:", replicates.std(("chain", "draw", "row")).values.round(2))
