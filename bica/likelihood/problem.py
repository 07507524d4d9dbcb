"""From a model to the arrays that the kernels work on."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from bica.compiling import function_pointer
from bica.likelihood.added import compile_added
from bica.likelihood.bias import Bias, bias_for
from bica.likelihood.direct import walls_of
from bica.likelihood.prior import Places, PriorFunctions, Priors
from bica.likelihood.widening import NO_WIDENING, Widening
from bica.model.blocks import BlockPrior
from bica.model.graph import ICAModel
from bica.model.memory import MemoryPrior
from bica.model.mixing import mixing_prior, restricted_parts
from bica.model.mixtures import centred_exp
from bica.model.noise import NoisePrior
from bica.model.sources import Densities
from bica.model.spec import BY_SOURCE, LARGE, ModelSpec

# The variables that may stand in each part of a draw, after A: see `Places`.
_PARTS = (
    ("mean", "average", "effects"),
    ("sigma", "group_sigma"),
    ("theta",),
    ("smoothing",),
    ("filter", "innovation_scale"),
    ("block_tilt", "block_log_scale", "block_variance"),
)


class Problem(ABC):
    """What all of a model's chains share: its data, its priors and the layout of its parameters."""

    def __init__(
        self,
        model: ICAModel,
        basis: np.ndarray,
        coordinates: dict[str, tuple[int, ...]],
        biased: bool,
    ) -> None:
        """`basis` (coordinate, channel) is the pilot's mixing, completed to a square. `coordinates`
        gives the shape of each part of a position, before the hyperparameters. `biased` allows
        for `likelihood.bias`."""
        self.basis, self.direct = basis, model.derived or model.bounds is not None
        self.model, self.spec, self.pilot = model, (spec := model.spec), model.spec.pilot
        self.block, hyper = spec.rows.block.astype(np.int64), spec.hyper
        self.count, self.sources = len(self.block), len(self.pilot.mixing)
        # For the tuning, each block of rows costs as much as another A.
        self.large = self.pilot.mixing.size * len(spec.rows.shares) > LARGE
        self.mixtures = Densities(
            knots=spec.mixtures.raw_knots,
            kernel_variances=spec.mixtures.raw_bandwidth**2,
            concentration=float(spec.mixtures.concentration),
            least_root=min(1.2 / self.count**0.5, 0.3),  # the root of about one row's weight
            radial_precision=float(max(self.count, 50)),
            shares=spec.rows.shares,
        )

        mixing, free = mixing_prior(spec), {v.name: v for v in model.free_RVs}
        parts = [[name for name in part if name in free] for part in (*_PARTS, mixing.start)]
        parts = [[model.mixing], *parts]
        starts = model.starts | {v.name: x for v, x in model.rvs_to_initial_values.items()}
        starts |= model.mixing_starts((model.starts if model.derived else starts)[model.mixing])
        self.added = added = compile_added(model, starts)
        restricted = restricted_parts(spec.restrictions)
        by_source = BY_SOURCE | restricted.keys()
        # Whether no term of a user's can tell one source from another.
        self.symmetric = not model.derived and by_source.isdisjoint(added.used)
        anywhere = [] if self.symmetric else spec.findings.near_gaussian
        none = Bias(np.zeros((0, len(basis))), basis)
        found = bias_for(spec, basis, anywhere) if biased and spec.hyper.standardize else none
        tied = self.direct or not self.symmetric
        bias, self.free_bias = (found, none) if tied else (none, found)
        parts.append(["A_bias"] * bool(bias.sd.size))
        starts["A_bias"] = 0 * bias.sd
        self.initial = {x: np.asarray(starts[x], float) for part in parts for x in part}
        self.draw_index = _indices({k: x.shape for k, x in self.initial.items()} | added.shapes)
        self.draw_size = sum(at.size for at in self.draw_index.values())
        for name, marks in restricted.items():
            self.draw_index[name] = self.draw_index["A"][marks]
        ends = np.cumsum([sum(self.initial[name].size for name in part) for part in parts])
        places = Places(*ends.tolist(), self.draw_size)  # type: ignore[call-arg]
        self._logged = {x: bool(model.rvs_to_transforms[free[x]]) for x in parts[-3] + parts[-2]}
        self._logged |= dict.fromkeys(parts[-1], False)
        logged = [np.full(self.initial[name].size, log) for name, log in self._logged.items()]
        used = [self.draw_index[name].ravel() for name in added.used]
        filter_sd = np.zeros(0) if spec.exact is None else spec.exact.filter_sd
        self.priors = Priors(
            at=places,
            logged=np.hstack([[], *logged]).astype(np.int64),
            unit=mixing.unit,
            mixing=mixing.constants,
            bounds=np.zeros((2, 0)) if model.bounds is None else model.bounds.reshape(2, -1).copy(),
            scale=self.pilot.scale,
            levels=_levels(spec),
            noise=NoisePrior(
                spec.noise_unit, spec.pooling_floor, *map(float, hyper.noise_variance or ())
            ),
            smoothing_shape=float(hyper.smoothing_shape),
            memory=MemoryPrior(filter_sd, float(hyper.innovation_scale_sd)),
            blocks=BlockPrior(*map(float, (hyper.block_tilt_sd, *hyper.block_variance))),
            used=np.hstack([*used, places.added + np.arange(len(added.start))]).astype(np.int64),
            added=added.constants,
            to_white=np.ascontiguousarray(np.linalg.inv(self.basis)[: len(basis) * model.derived]),
            widening=NO_WIDENING,
            bias=bias,
        )
        kernel = function_pointer(
            mixing.kernel, mixing.B, *2 * [mixing.unit], mixing.B, mixing.unit
        )
        self.functions = PriorFunctions(kernel, added.function, added.derivation)

        self.index = _indices(coordinates | {"hyper": self.hyperparameters(self.initial).shape})
        self.size = sum(at.size for at in self.index.values())
        # The coordinates of the blocks' tilts and log scales, if there are blocks.
        self.by_block = [
            self.index["hyper"][self.draw_index[name] - places.blocks] for name in parts[-3][:2]
        ]
        self.of_bias = self.index["hyper"][places.bias - places.blocks :][: bias.sd.size].reshape(
            bias.sd.shape
        )

    @abstractmethod
    def memory(self, chains: int, threads: int) -> float:
        """The bytes that sampling needs."""

    def walls(self, widening: Widening) -> tuple[np.ndarray, ...]:
        """lower <= normals @ x <= upper, for the first coordinates x of a position."""
        if self.model.bounds is not None:
            return walls_of(self.model.bounds, widening, self.priors.bias, self.of_bias)
        still = self.pilot.mixing.size * self.model.derived
        return np.eye(still), np.zeros(still), np.zeros(still)

    def parameters(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """The model's free variables, bar the latent ones, from draws along the last axis."""
        return {name: draws[..., index] for name, index in self.draw_index.items()}

    def hyperparameters(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The last part of a position: the built-in ones at those values, the added at theirs."""
        own = [np.log(values[x]) if log else values[x] for x, log in self._logged.items()]
        return np.hstack([*map(np.ravel, own), self.added.start])

    def levels(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The mean and any effects, less the pilot's, as (level, channel)."""
        found = np.append(values[self.spec.average], values.get("effects", []))
        return (found - self.priors.levels[0]).reshape(-1, len(self.basis))

    def noise_coordinates(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        sigma = values.get("group_sigma", values.get("sigma", np.zeros(0)))
        return sigma / self.spec.noise_unit

    def block_scales(self, position: np.ndarray) -> np.ndarray:
        log_scales = position[self.by_block[1]] if self.by_block else np.zeros((1, self.sources))
        return centred_exp(log_scales)


def _levels(spec: ModelSpec) -> np.ndarray:
    pilot, regression = spec.pilot, spec.rows.regression
    levels = [[pilot.centre, pilot.centre, pilot.scale]]
    if regression:
        levels += [[effects, 0 * effects, regression.effect_sd] for effects in regression.effects]
    return np.hstack([*map(np.array, levels)])


def _indices(shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Where each array's entries lie when the arrays are laid end to end."""
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    return {
        name: np.arange(stop - size, stop).reshape(shape)
        for (name, shape), size, stop in zip(shapes.items(), sizes, np.cumsum(sizes), strict=True)
    }
