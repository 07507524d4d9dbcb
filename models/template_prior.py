"""A prior that penalises A's Amari distance from a known template (Eloyan 2010, section 5.1.1)."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import bica


def template_prior(template, strength):
    """`template` is (sources, channels). The log prior falls by `strength` a unit of distance."""
    unmixing = np.linalg.pinv(template)

    def prior(name, shape):
        # The distance ignores order and signs; centring this vague prior on the template sets them.
        A = pm.Normal(name, template, 3 * np.abs(template).max(), shape=shape)
        gain = pt.abs(A @ unmixing)
        excess = sum((gain.sum(axis) / gain.max(axis) - 1).sum() for axis in (0, 1))
        distance = pm.Deterministic("template_distance", excess / (2 * shape[0]))
        pm.Potential("template_penalty", -strength * distance)
        return A

    return prior


if __name__ == "__main__":
    data = bica.simulate("oblique", rows=200, random_state=0)
    for label, prior in [("Normal", "normal"), ("template", template_prior(data.mixing.T, 100))]:
        fit = bica.BICA(prior=prior, random_state=0).fit(data.X)
        print(f"{label} prior: Amari error {bica.amari_error(fit.mixing_, data.mixing):.3f}")
