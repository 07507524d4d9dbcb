"""A `ModelSpec` as a generative PyMC model. docs/model.md and docs/memory.md write it out."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bica.model.blocks import add_blocks
from bica.model.frame import add_mean, tie_knots, tie_to_record
from bica.model.memory import add_memory, add_series
from bica.model.mixing import mixing_prior
from bica.model.mixtures import derived_variables, raw_mixtures
from bica.model.noise import add_noise, observe
from bica.model.noiseless import observe_exactly
from bica.model.sources import add_smoothing, add_weights
from bica.model.spec import ExactConstants, ModelSpec

_DIMS = {"A": ("source", "channel"), "mean": ("channel",), "sigma": ("channel",)}
_MIXTURE = ("theta", "knots", "bandwidth")


class ICAModel(pm.Model):
    """The model of `spec`. `built_in` names the variables that bica has kernels for."""

    def __init__(self, spec: ModelSpec) -> None:
        (m, K), rows = spec.mixtures.raw_knots.shape, spec.rows
        coords = {"row": rows.positions, "source": range(m), "channel": rows.channels}
        super().__init__(coords=coords | {"knot": range(K), "lag": range(1, spec.lags + 1)})
        if (missing := np.isnan(rows.values)).any():
            self.add_coord("cell", np.arange((~missing).sum()))
        self.spec, prior = spec, mixing_prior(spec)
        with self:
            prior.add("A" if spec.hyper.standardize else "A_raw")
            users = set(self.named_vars) if callable(spec.prior) else set()
            self._add_parameters()
            self._set_starts(**prior.start)
            if spec.exact is None:
                self._add_independent_rows()
            else:
                self._add_rows_with_memory(spec.exact)
        self.built_in = set(self.named_vars) - users

    def _add_parameters(self) -> None:
        spec = self.spec
        if spec.hyper.standardize:
            add_mean(spec)
        if spec.noise_groups is not None:
            add_noise(spec, spec.noise_groups)
        add_weights(spec)
        if spec.exact is not None:
            add_memory(spec, spec.exact)
        elif spec.hyper.standardize:
            add_smoothing(spec)
        if len(spec.rows.shares) > 1:
            add_blocks(spec)
        for name, value in derived_variables(spec, {v.name: v for v in self.free_RVs}).items():
            dims = _DIMS.get(name, ("block", "source", "knot")[-value.ndim :])
            pm.Deterministic(name, value, dims=dims)

    def _add_independent_rows(self) -> None:
        spec, pilot = self.spec, self.spec.pilot
        mixture = [self[name] for name in _MIXTURE]
        if len(spec.rows.shares) > 1:
            mixture = [self[f"block_{name}"][spec.rows.block] for name in _MIXTURE]
        raw = raw_mixtures(spec, {v.name: x for v, x in self.rvs_to_initial_values.items()})
        sources = (pilot.sources(spec.rows.completed) - raw.location) / raw.spread
        S = pm.NormalMixture("S", *mixture, dims=("row", "source"), initval=sources)
        observe(spec.rows, self["mean"] + S @ self["A"], self["sigma"])
        if spec.hyper.standardize:
            tie_knots(spec, raw_mixtures(spec, self.named_vars))
            mean = pilot.centre + raw.location @ pilot.mixing
            self._set_starts(A=pilot.mixing * raw.spread[:, None], mean=mean)
        else:
            self._set_starts(A_raw=pilot.mixing)

    def _add_rows_with_memory(self, constants: ExactConstants) -> None:
        spec, pilot, blocks = self.spec, self.spec.pilot, len(self.spec.rows.shares) > 1
        mixture = [self[f"block_{name}"] if blocks else self[name][None] for name in _MIXTURE]
        filters = self["filter"] if spec.lags else pt.zeros((len(pilot.mixing), 0))
        law = (*mixture, filters, tie_to_record(spec, constants))
        if spec.noise_groups is None:
            observe_exactly(spec, constants, self["A"], law)
        else:
            S = add_series(spec.order, law, pilot.sources(spec.rows.completed))
            observe(spec.rows, pilot.centre + S @ self["A"], self["sigma"])
        self._set_starts(A=pilot.mixing, mean=pilot.centre)

    def _set_starts(self, **values: Any) -> None:
        for name, value in values.items():
            self.set_initval(self[name], value)
