"""Reads a model from `build_model` into the arrays that the kernels work on."""

from typing import Any

import numpy as np
import pymc as pm

from bica.model.build import Record, model_data, stored_pilot
from bica.model.gaps import Gaps, gaussian_completion
from bica.model.mixtures import SourceDensities, centred_exp, source_densities
from bica.model.noise import group_scale
from bica.sampler.builtin import builtin_prior
from bica.sampler.mixtures import Densities
from bica.sampler.prior import BY_BLOCK, compile_prior, core_variables
from bica.sampler.target import Target, raw_parameters

_KNEE = 1.2  # in units of 1 / sqrt(rows): the knee is at the weight of about one row


class Problem:
    """What all of a model's chains share: its data, target density and layout of parameters."""

    def __init__(self, model: pm.Model) -> None:
        record = getattr(model, "record", None)
        if not isinstance(record, Record):
            raise ValueError("The tuned sampler needs a model made by bica.build_model.")
        self.model, self.findings, self.data = model, record.findings, model_data(model)
        self.as_built = record.builtin == list(model.named_vars)
        self.prior = builtin_prior(model, record.hyper) if self.as_built else compile_prior(model)
        data, rows = self.data, len(model.coords["row"])
        centre, scale, groups = data["pilot_centre"], data["pilot_scale"], data["noise_group"]
        (m, K), n = data["raw_knots"].shape, len(scale)

        values = model.rvs_to_values[model["X"]].data
        self.count, self.sources, self.gaps = rows, m, None
        self.block = data.get("row_block", np.zeros(rows)).astype(np.int64)
        if "observed" in data:
            cells, values = values, np.full((rows, n), np.nan)
            values[data["observed"] > 0] = cells
            self.gaps = Gaps(np.isnan(values))
        standard, _, covariance = gaussian_completion((values - centre) / scale)
        self.inverse_basis = stored_pilot(data).white_basis(covariance)
        self.pilot_rows = (standard @ self.inverse_basis).astype(np.float32)

        self.core = core_variables(model)
        initial = model.rvs_to_initial_values
        self.start: list[Any] = [
            None if v is None else np.asarray(initial[v], float) for v in self.core
        ]
        unit = group_scale(scale, groups)
        standardize = "frame" in model.named_vars
        self.target = Target(
            basis=np.linalg.inv(self.inverse_basis),
            centre=centre,
            scale=scale,
            noise_group=groups.astype(np.int64),
            noise_unit=unit,
            noise_floor=(1e-3 * np.atleast_1d(self.start[2])[groups] / scale) ** 2,
            densities=Densities(
                knots=data["raw_knots"],
                kernel_variances=data["raw_bandwidth"] ** 2,
                concentration=float(data["concentration"]),
                knee=min(_KNEE / rows**0.5, 0.3),
                radial_precision=float(max(rows, 50)),
                shares=np.bincount(self.block) / rows,
            ),
            standardize=standardize,
            frame=np.array(
                model.rvs_to_values[model["frame"]].data if standardize else np.zeros((2, m)), float
            ),
            frame_precision=float(data["frame_sd"] ** -2) if standardize else 0.0,
            softness=np.ones(m),
            constants=self.prior.constants,
        )
        shapes = {"Z": (m, n), "z": (n,), "s": unit.shape, "r": (m, K), "t": (m,)}
        self.index = _indices({**shapes, "hyper": self.prior.start.shape})
        self.size = sum(part.size for part in self.index.values())
        names = ["" if v is None else v.name for v in self.core]
        self.draw_index = dict(zip(names, self.index.values(), strict=False))
        self.draw_index.pop("", None)
        if not self.core[2].ndim:
            self.draw_index["sigma"] = self.draw_index["sigma"][0]
        self._by_block = {k: at for k, at in _indices(self.prior.shapes).items() if k in BY_BLOCK}
        at_hyper = self.size - len(self.prior.start)
        self.draw_index |= {k: at_hyper + v for k, v in _indices(self.prior.shapes).items()}
        self.draw_size = at_hyper + sum(int(np.prod(shape)) for shape in self.prior.shapes.values())

    def parameters(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """The model's free variables, bar S, from the kernel's draws along the last axis."""
        return {name: draws[..., index] for name, index in self.draw_index.items()}

    def position(self, core: list[Any], hyper: np.ndarray, softness: np.ndarray) -> np.ndarray:
        """The position at which A, mean, sigma, theta and smoothing take the values `core`."""
        A, mean, sigma, theta, smoothing = core
        target, index = self.target, self.index
        B, offset = A / target.scale, -target.centre / target.scale
        if target.standardize:
            by_block = {name: hyper[at] for name, at in self._by_block.items()}
            densities = self.densities({"theta": theta, "smoothing": smoothing, **by_block})
            location, spread = densities.location, densities.spread
            B = B / spread[:, None]
            offset = offset + mean / target.scale - location @ B
        position = np.zeros(self.size)
        position[index["Z"]] = B @ self.inverse_basis
        position[index["z"]] = offset @ self.inverse_basis
        position[index["s"]] = sigma / target.noise_unit
        position[index["r"]] = _invert_weights(theta, target.densities)
        position[index["hyper"]] = hyper
        if target.standardize:
            self.set_smoothing(position, smoothing, softness)
        return position

    def set_smoothing(self, position: np.ndarray, smoothing: Any, softness: np.ndarray) -> None:
        excess = smoothing + softness * np.log(-np.expm1(-smoothing / softness))
        position[self.index["t"]] = self.source_noise(position) + excess

    def source_noise(self, position: np.ndarray) -> np.ndarray:
        """The diagonal of Q."""
        raw, _, psi = raw_parameters(position, self.target)
        return np.diag(np.linalg.inv(raw[:-1] / psi @ raw[:-1].T))

    def block_scales(self, position: np.ndarray) -> np.ndarray:
        if not self._by_block:
            return np.ones((1, self.sources))
        return centred_exp(position[self.index["hyper"][self._by_block["block_log_scale"]]])

    def densities(self, parameters: dict[str, np.ndarray]) -> SourceDensities:
        data, theta = self.data, parameters["theta"]
        smoothing = parameters.get("smoothing", np.zeros(theta.shape[:-1]))
        blocks = None
        if self._by_block:
            blocks = (*(parameters[name] for name in BY_BLOCK), self.target.densities.shares)
        return source_densities(theta, data["raw_knots"], data["raw_bandwidth"], smoothing, blocks)

    def derived(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The built-in deterministic variables, from the free ones."""
        densities = self.densities(parameters)
        derived, location, spread = densities.variables, densities.location, densities.spread
        if "A_raw" in parameters:
            derived["A"] = spread[..., None] * parameters["A_raw"]
            derived["mean"] = (location[..., None] * parameters["A_raw"]).sum(axis=-2)
        if "group_sigma" in parameters:
            derived["sigma"] = parameters["group_sigma"][..., self.target.noise_group]
        return derived


def _indices(shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Where each array's entries lie when the arrays are laid end to end."""
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    return {
        name: np.arange(stop - size, stop).reshape(shape)
        for (name, shape), size, stop in zip(shapes.items(), sizes, np.cumsum(sizes), strict=True)
    }


def _invert_weights(theta: np.ndarray, densities: Densities) -> np.ndarray:
    """Solve g(r) = theta by Newton's method in log r^2, where g is convex or concave throughout."""
    power, knee = 0.5 / densities.concentration - 1, 2 * np.log(densities.knee)
    goal = np.log(np.maximum(theta, np.finfo(float).tiny))
    x = goal.copy()
    for _ in range(12):
        padded = np.logaddexp(x, knee)
        x -= (x + power * (x - padded) - goal) / (1 + power * np.exp(knee - padded))
    return np.exp(x / 2)
