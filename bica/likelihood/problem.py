"""Reads a model from `build_model` into the arrays that the kernels work on."""

from abc import ABC, abstractmethod

import numpy as np
import pymc as pm

from bica.likelihood.added import BY_BLOCK, compile_prior, core_variables
from bica.likelihood.mixtures import Densities
from bica.likelihood.prior import builtin_prior
from bica.model.mixtures import centred_exp
from bica.pilot.build import Record, model_data

_LEAST_ROOT = 1.2  # in units of 1 / sqrt(rows): the least_root is at the weight of about one row


def record_of(model: pm.Model) -> Record:
    record = getattr(model, "record", None)
    if not isinstance(record, Record):
        raise ValueError("The tuned sampler needs a model made by bica.build_model.")
    return record


class Problem(ABC):
    """What all of a model's chains share: its data, its priors and the layout of its parameters."""

    basis: np.ndarray  # (coordinate, channel): the pilot's mixing, completed to a square

    def __init__(self, model: pm.Model) -> None:
        self.model, self.record, self.data = model, record_of(model), model_data(model)
        self.findings, self.pilot = self.record.findings, self.record.pilot
        self.as_built = self.record.builtin == list(model.named_vars)
        hyper = self.record.hyper
        self.prior = builtin_prior(model, hyper) if self.as_built else compile_prior(model)
        self.block = self.record.table.block.astype(np.int64)
        self.count, self.sources = len(self.block), len(self.pilot.mixing)
        self.core = core_variables(model)
        self.mixtures = Densities(
            knots=self.data["raw_knots"],
            kernel_variances=self.data["raw_bandwidth"] ** 2,
            concentration=float(self.data["concentration"]),
            least_root=min(_LEAST_ROOT / self.count**0.5, 0.3),
            radial_precision=float(max(self.count, 50)),
            shares=np.bincount(self.block) / self.count,
        )

    @abstractmethod
    def derived(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The built-in deterministic variables, from the free ones."""

    @abstractmethod
    def memory(self, chains: int, threads: int) -> float:
        """The bytes that sampling needs."""

    def parameters(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """The model's free variables, bar the latent ones, from the kernel's draws along the last
        axis."""
        return {name: draws[..., index] for name, index in self.draw_index.items()}

    def block_scales(self, position: np.ndarray) -> np.ndarray:
        if not self.by_block:
            return np.ones((1, self.sources))
        return centred_exp(position[self.index["hyper"][self.by_block["block_log_scale"]]])

    def _lay_out(
        self, coordinates: dict[str, tuple[int, ...]], drawn: dict[str, tuple[int, ...]]
    ) -> None:
        """Place the sampler's coordinates in a position, and the model's variables in a draw.
        The hyperparameters come last in each."""
        self.index = _indices({**coordinates, "hyper": self.prior.start.shape})
        self.size = sum(part.size for part in self.index.values())
        self.draw_index = _indices(drawn | self.prior.shapes)
        self.draw_size = sum(part.size for part in self.draw_index.values())
        self.by_block = {k: at for k, at in _indices(self.prior.shapes).items() if k in BY_BLOCK}

    def _blocks(self, parameters: dict[str, np.ndarray]) -> tuple[np.ndarray, ...] | None:
        if not self.by_block:
            return None
        return (*(parameters[name] for name in BY_BLOCK), self.mixtures.shares)

    def _grouped_noise(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if "group_sigma" not in parameters:
            return {}
        return {"sigma": parameters["group_sigma"][..., self.data["noise_group"]]}

    def _weight_roots(self, theta: np.ndarray) -> np.ndarray:
        """Solve g(r) = theta by Newton's method in log r^2, where g is convex or concave
        throughout."""
        power, least_root = (
            0.5 / self.mixtures.concentration - 1,
            2 * np.log(self.mixtures.least_root),
        )
        goal = np.log(np.maximum(theta, np.finfo(float).tiny))
        x = goal.copy()
        for _ in range(12):
            padded = np.logaddexp(x, least_root)
            x -= (x + power * (x - padded) - goal) / (1 + power * np.exp(least_root - padded))
        return np.exp(x / 2)


def _indices(shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Where each array's entries lie when the arrays are laid end to end."""
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    return {
        name: np.arange(stop - size, stop).reshape(shape)
        for (name, shape), size, stop in zip(shapes.items(), sizes, np.cumsum(sizes), strict=True)
    }
