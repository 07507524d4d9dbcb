"""A `ModelSpec` as a generative PyMC model. docs/model.md and docs/memory.md write it out."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bica.model.blocks import add_blocks
from bica.model.frame import add_mean, tie_knots, tie_to_record
from bica.model.memory import add_memory, add_series
from bica.model.mixing import fixed_bounds, mixing_prior, restricted_parts
from bica.model.mixtures import derived_variables, raw_mixtures
from bica.model.noise import add_noise, observe
from bica.model.noiseless import observe_exactly
from bica.model.restrictions import just_inside
from bica.model.sources import add_smoothing, add_weights
from bica.model.spec import MIXTURE, ExactConstants, ModelSpec
from bica.model.terms import adopt

_DIMS = {"A": ("source", "channel"), "mean": ("channel",), "sigma": ("channel",)}
_DIMS |= {"coefficients": ("covariate", "channel")}


class _Starts(dict[Any, Any]):
    """Initial values that PyMC's samplers use, and that its model transforms may leave behind.

    `pm.do` and `pm.compute_log_likelihood` refuse a model if they see any among the `values`.
    """

    def values(self) -> Any:
        return dict.fromkeys(self).values()


class ICAModel(pm.Model):
    """The model of `spec`.

    Attributes
    ----------
    built_in : set of str
        The variables that bica has kernels for. `from_prior` lists those of a user's prior.
    mixing : str
        The variable that has the prior on A.
    bounds : ndarray or None
        Fixed ones on its entries: see `model.restrictions`.
    derived : bool
        Whether a user's prior makes it from other variables, or constrains it in another way.
    starts : dict
        Where the sampler starts, whether or not that variable is free.
    """

    def __init__(self, spec: ModelSpec, donor: Any = None) -> None:
        """`donor` is a model whose users' variables this one takes over."""
        (m, K), rows = spec.mixtures.raw_knots.shape, spec.rows
        coords = {"row": rows.positions, "source": range(m), "channel": rows.channels}
        coords |= {"knot": range(K), "lag": range(1, spec.lags + 1)}
        super().__init__(coords=coords, model=None)
        self.rvs_to_initial_values: Any = _Starts()
        if (missing := np.isnan(rows.values)).any():
            self.add_coord("cell", np.arange((~missing).sum()))
        self.spec, self.mixing = spec, "A" if spec.hyper.standardize else "A_raw"
        self.starts: dict[str, Any] = {}
        with self:
            self._add_prior(donor)
            self._add_parameters()
            if spec.exact is None:
                self._add_independent_rows()
            else:
                self._add_rows_with_memory(spec.exact)
            self.built_in = set(self.named_vars) - set(self.from_prior)
            if donor is not None:
                adopt(self, donor, [name for name in donor.named_vars if name not in self])

    def copy(self) -> ICAModel:
        """A copy with variables of its own, which `bica.sample` takes too."""
        donor: Any = super().copy()
        donor.from_prior = self.from_prior
        starts = self.rvs_to_initial_values.items()
        donor.rvs_to_initial_values.update({donor[v.name]: start for v, start in starts})
        return ICAModel(self.spec, donor)

    def rebuild(self, spec: ModelSpec) -> None:
        """Become the model of another spec, with the same terms of the user's."""
        donor = pm.Model(model=None)
        vars(donor).update(vars(self))
        self.__dict__.clear()
        ICAModel.__init__(self, spec, donor)

    def set_initval(self, rv_var: Any, initval: Any) -> None:
        """As PyMC's, but an array need not have the precision that PyTensor is set to."""
        if isinstance(initval, np.ndarray | float):
            initval = np.asarray(initval, rv_var.dtype)
        super().set_initval(rv_var, initval)

    def set_starts(self, **values: Any) -> None:
        self.starts |= values
        for name, value in values.items():
            if self[name] in self.free_RVs:
                self.set_initval(self[name], value)

    def mixing_starts(self, A: np.ndarray) -> dict[str, np.ndarray]:
        """A, within any bounds, and the free variables that a restricted one is made of."""
        A, parts = just_inside(A, self.bounds), restricted_parts(self.spec.restrictions)
        return {self.mixing: A} | {name: A[marks] for name, marks in parts.items()}

    def _add_prior(self, donor: Any) -> None:
        prior, own = mixing_prior(self.spec), callable(self.spec.prior)
        if own and donor is not None:
            adopt(self, donor, donor.from_prior)
        else:
            prior.add(self.mixing)
        self.from_prior = list(self.named_vars) * own
        self.bounds = fixed_bounds(self, self.mixing) if own else prior.bounds
        plain = self.rvs_to_transforms.get(self[self.mixing], "deterministic") is None
        self.derived = own and self.bounds is None and not plain
        self.set_starts(**prior.start)

    def _trend(self) -> Any:
        design = self.spec.rows.design
        return design @ self["effects"] if design.size else pt.zeros(self.spec.rows.values.shape)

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
        mixture = [self[name] for name in MIXTURE]
        if len(spec.rows.shares) > 1:
            mixture = [self[f"block_{name}"][spec.rows.block] for name in MIXTURE]
        raw = raw_mixtures(spec, {v.name: x for v, x in self.rvs_to_initial_values.items()})
        sources = (pilot.sources(spec.rows.completed) - raw.location) / raw.spread
        S = pm.NormalMixture("S", *mixture, dims=("row", "source"), initval=sources)
        observe(spec.rows, self[spec.average] + self._trend() + S @ self["A"], self["sigma"])
        if spec.hyper.standardize:
            tie_knots(spec, raw_mixtures(spec, self.named_vars))
            mean = pilot.centre + raw.location @ pilot.mixing
            self.set_starts(
                **self.mixing_starts(pilot.mixing * raw.spread[:, None]), **{spec.average: mean}
            )
        else:
            self.set_starts(**self.mixing_starts(pilot.mixing))

    def _add_rows_with_memory(self, constants: ExactConstants) -> None:
        spec, pilot, blocks = self.spec, self.spec.pilot, len(self.spec.rows.shares) > 1
        mixture = [self[f"block_{name}"] if blocks else self[name][None] for name in MIXTURE]
        filters = self["filter"] if spec.lags else pt.zeros((len(pilot.mixing), 0))
        law = (*mixture, filters, tie_to_record(spec, constants))
        if spec.noise_groups is None:
            observe_exactly(spec, constants, self["A"], self._trend(), law)
        else:
            S = add_series(spec.order, law, pilot.sources(spec.rows.completed))
            observe(spec.rows, pilot.centre + self._trend() + S @ self["A"], self["sigma"])
        self.set_starts(**self.mixing_starts(pilot.mixing), **{spec.average: pilot.centre})
