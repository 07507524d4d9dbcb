"""The priors on the mixing matrix A. To add one, subclass `MixingPrior` and name it in `PRIORS`."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, LogTransform
from pytensor.graph.traversal import ancestors

from bica.matrices import Floats
from bica.model.lu import LULaw, complete_pivots, lu_kernel
from bica.model.settings import Hyperparameters
from bica.model.spec import ModelSpec

_DIMS = ("source", "channel")
_ENTRYWISE = (IntervalTransform, LogOddsTransform, LogTransform)
_TRUNCATIONS: dict[str, Any] = {"A_positive": {"lower": 0}, "A_negative": {"upper": 0}}


class MixingPrior(ABC):
    """A prior on B = A / `unit`, once as a PyMC term and once as a kernel. Compiling the kernel
    from the term would take seconds in each process, several times a small fit."""

    constants: np.ndarray  # for the kernel
    start: dict[str, float]  # of the prior's own variables, each a real or a positive number
    bounds: np.ndarray | None = None  # see `model.restrictions`

    def __init__(self, A: np.ndarray, unit: np.ndarray, hyper: Hyperparameters) -> None:
        """`A` is the pilot's estimate, and `unit` each channel's scale."""
        self.B, self.unit, self.hyper = np.ascontiguousarray(A / unit), unit, hyper

    @abstractmethod
    def add(self, name: str) -> Any:
        """Add the prior's own variables and A to the model in context, and return A."""

    @staticmethod
    @abstractmethod
    def kernel(B: Floats, own: Floats, constants: Floats, d_B: Floats, d_own: Floats) -> float:
        """For numba: return the log density of B and `own` up to a constant, and set its slopes."""

    def slopes(self) -> np.ndarray:
        """Of the kernel, in B at the pilot."""
        own, d_B = np.array([*self.start.values()], float), np.zeros_like(self.B)
        self.kernel(self.B, own, self.constants, d_B, 0 * own)
        return d_B

    def scale_pull(self) -> np.ndarray:
        """The prior's slope in the log length of each of the pilot's rows of A."""
        free = np.ones(self.B.shape) if self.bounds is None else np.less(*self.bounds)
        return (free + self.slopes() * self.B).sum(axis=1)


class NormalPrior(MixingPrior):
    """Independent normal entries, whose mean (5.3) and variance (5.4) are learned."""

    def __init__(self, A: np.ndarray, unit: np.ndarray, hyper: Hyperparameters) -> None:
        super().__init__(A, unit, hyper)
        (centre, sd), (shape, scale) = hyper.mixing_mean, hyper.mixing_variance
        variance = (scale + ((self.B - centre) ** 2).sum() / 2) / (shape + A.size / 2)
        self.constants = np.array([centre, sd, shape, scale, 0, 0, 0], float)
        self.start = {"variance_a": variance} | ({"mu_a": float(centre)} if sd else {})

    def add(self, name: str) -> Any:
        return pm.Normal(name, *self._moments(), dims=_DIMS)

    def _moments(self) -> tuple[Any, Any]:
        centre, sd = self.hyper.mixing_mean
        mean = pm.Normal("mu_a", centre, sd) if sd else centre
        variance = pm.InverseGamma("variance_a", *self.hyper.mixing_variance)
        return mean * self.unit, pt.sqrt(variance) * self.unit

    @staticmethod
    def kernel(B: Floats, own: Floats, constants: Floats, d_B: Floats, d_own: Floats) -> float:
        centre, sd, shape, scale, zeros, positive, negative = constants
        variance, mean, total = own[0], own[1] if sd else centre, 0.0
        for j in range(B.shape[0]):
            for i in range(B.shape[1]):
                d_B[j, i] = (mean - B[j, i]) / variance
                total -= d_B[j, i]
                scale += 0.5 * (B[j, i] - mean) ** 2
        power = shape + 1 + 0.5 * (B.size - zeros)
        scale, total = scale - 0.5 * zeros * mean**2, total + zeros * mean / variance
        value = -power * math.log(variance) - scale / variance
        d_own[0] = (scale / variance - power) / variance
        for count, sign in ((positive, 1.0), (negative, -1.0)):  # their laws are truncated
            if count:
                z = sign * mean / math.sqrt(variance)
                mass = math.erfc(-z / math.sqrt(2))
                hazard = count * math.sqrt(2 / math.pi) * math.exp(-0.5 * z * z) / mass
                value -= count * math.log(mass)
                total -= hazard * sign / math.sqrt(variance)
                d_own[0] += 0.5 * hazard * z / variance
        if sd:
            value -= 0.5 * ((mean - centre) / sd) ** 2
            d_own[1] = total - (mean - centre) / sd**2
        return value


class RestrictedPrior(NormalPrior):
    """The Normal prior for the entries that are not zero, truncated for those with a sign."""

    def __init__(
        self, A: np.ndarray, unit: np.ndarray, hyper: Hyperparameters, bounds: np.ndarray
    ) -> None:
        super().__init__(A, unit, hyper)
        self.bounds, (floored, capped) = bounds, bounds == 0
        kinds = floored & capped, floored & ~capped, capped & ~floored
        self.constants[4:] = [kind.sum() for kind in kinds]

    def add(self, name: str) -> Any:
        A, moments = pt.zeros(self.B.shape), self._moments()
        for part, marks in restricted_parts(self.bounds).items():
            at = np.nonzero(marks)
            mean, sd = (x[at[1]] for x in moments)
            entries: Any = (
                pm.TruncatedNormal(part, mean, sd, **_TRUNCATIONS[part])
                if part in _TRUNCATIONS
                else pm.Normal(part, mean, sd)
            )
            A = A[at].set(entries)
        return pm.Deterministic(name, A, dims=_DIMS)


def restricted_parts(bounds: np.ndarray | None) -> dict[str, np.ndarray]:
    """The free variables that a restricted A is made of, and the entries that each holds."""
    if bounds is None:
        return {}
    floored, capped = bounds == 0
    parts = {"A_free": ~floored & ~capped}
    parts |= {"A_positive": floored & ~capped, "A_negative": capped & ~floored}
    return {name: marks for name, marks in parts.items() if marks.any()}


class LUPrior(MixingPrior):
    """Normal and gamma priors on the factors of B = L U (5.5), after any pivoting."""

    def __init__(self, A: np.ndarray, unit: np.ndarray, hyper: Hyperparameters) -> None:
        super().__init__(A, unit, hyper)
        rows, columns = complete_pivots(self.B) if hyper.pivot else map(np.arange, A.shape)
        self.law = LULaw(unit, rows, columns, hyper.lu_sd, *hyper.lu_diagonal)
        self.constants, self.start = np.hstack([self.law[3:], rows, columns], dtype=float), {}

    def add(self, name: str) -> Any:
        methods = {"logp": self.law.logp, "random": self.law.random}
        return pm.CustomDist(name, 0 * self.B, **methods, signature="(m,n)->(m,n)", dims=_DIMS)

    @staticmethod
    def kernel(B: Floats, own: Floats, constants: Floats, d_B: Floats, d_own: Floats) -> float:
        return lu_kernel(B, constants, d_B)


PRIORS: dict[str, type[MixingPrior]] = {"normal": NormalPrior, "lu": LUPrior}


class UserPrior(MixingPrior):
    """A user's function. Its kernel is flat, since `likelihood.added` compiles its terms."""

    def __init__(self, function: Any, A: np.ndarray) -> None:
        super().__init__(A, np.ones(A.shape[1]), Hyperparameters())
        self.function, self.constants, self.start = function, np.zeros(0), {}

    def add(self, name: str) -> Any:
        model = pm.modelcontext(None)
        self.function(name, self.B.shape)
        if name not in [variable.name for variable in (*model.free_RVs, *model.deterministics)]:
            raise ValueError(
                "A prior function must make a PyMC distribution or a pm.Deterministic with the "
                "name that it is given, such as "
                "`lambda name, shape: pm.Laplace(name, 0, 1, shape=shape)`."
            )
        if (shape := tuple(model[name].shape.eval(mode="FAST_COMPILE"))) != self.B.shape:
            raise ValueError(
                f"The prior has shape {shape}, not (sources, channels) = {self.B.shape}."
            )
        model.named_vars_to_dims[name] = _DIMS
        return model[name]

    @staticmethod
    def kernel(B: Floats, own: Floats, constants: Floats, d_B: Floats, d_own: Floats) -> float:
        return 0.0

    def scale_pull(self) -> np.ndarray:
        """Zero, because a user's prior may mean what it says about those lengths."""
        return np.zeros(len(self.B))


def fixed_bounds(model: pm.Model, name: str) -> np.ndarray | None:
    """The bounds of a free variable whose transform keeps each entry between two numbers."""
    variable = model[name]
    transform = model.rvs_to_transforms.get(variable)
    if not isinstance(transform, _ENTRYWISE):
        return None
    far = np.full(variable.shape.eval(mode="FAST_COMPILE"), np.inf)
    ends = pt.stack(
        [transform.backward(pt.constant(x), *variable.owner.inputs) for x in (-far, far)]
    )
    if not set(model.basic_RVs).isdisjoint(ancestors([ends])):
        return None
    with np.errstate(invalid="ignore"):
        return np.sort(ends.eval(mode="FAST_COMPILE"), axis=0).astype(float)


def mixing_prior(spec: ModelSpec) -> MixingPrior:
    A, given = spec.pilot.mixing, spec.hyper.channel_scale
    if isinstance(spec.prior, MixingPrior):
        return spec.prior
    if callable(spec.prior):
        return UserPrior(spec.prior, A)
    unit = spec.pilot.scale / len(A) ** 0.5 if given is None else np.full(A.shape[1], given, float)
    if spec.restrictions is not None:
        return RestrictedPrior(A, unit, spec.hyper, spec.restrictions)
    return PRIORS[spec.prior](A, unit, spec.hyper)
