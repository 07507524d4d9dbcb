"""Small models with fixed constants, for calibration.py, and chains on data drawn from them."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np
import pymc as pm

from bica.autoregression import stretches
from bica.covariates import Regression
from bica.likelihood.exact.target import raw_unmixing
from bica.likelihood.noisy.rows import update_cross
from bica.likelihood.noisy.target import raw_parameters
from bica.model.graph import ICAModel
from bica.model.mixtures import derived_variables, raw_mixtures
from bica.model.settings import Hyperparameters
from bica.model.sources import weight_roots
from bica.model.spec import Findings, FittedRows, ModelSpec, Pilot
from bica.pilot.constants import exact_constants, noisy_constants
from bica.sampler.run import new_chain, read_model

ROWS = 20
# The last block is in two stretches, out of order, and fills more than one tile.
BLOCKS = np.repeat([2, 0, 2, 1], ROWS // 4)
CENTRE, SCALE = np.array([1.0, -2.0, 0.5, 0.0]), np.array([1.0, 1.5, 0.8, 1.2])
MIXING = np.array([[0.5, 0.9, -0.5, 0.4], [0.8, -0.4, 0.7, 0.7]]) * SCALE
# The signs are +, none, -, none in the first row, and +, 0, +, none in the second.
RESTRICTIONS = np.array([[[0, -1, -1, -1], [0, 0, 0, -1]], [[1, 1, 0, 1], [1, 0, 1, 1]]], float)
RESTRICTIONS[RESTRICTIONS != 0] *= np.inf
# Light tails, so that few data sets are out of a short chain's reach.
HYPER = Hyperparameters(
    knots=np.linspace(-2, 2, 6),
    mixing_variance=(6, 5),
    block_tilt_sd=1.0,
    block_variance=(4, 1),
    innovation_scale_sd=0.3,
)
LARGE = {
    "bica.sampler.noisy.curvature.LARGEST_DENSE": 0,
    "bica.sampler.exact.curvature.LARGEST_DENSE": 0,
}
STILL = {"bica.sampler.noisy.chain._NEGLIGIBLE_COUPLING": np.inf}


@dataclass(frozen=True)
class Setting:
    lags: int = 0
    noise: str = "shared"
    prior: str = "normal"
    channels: int = 2
    missing: float = 0.0
    blocks: bool = False
    large: bool = False  # a block-diagonal mass matrix, and a large problem's tuning
    still: bool = False  # trajectories leave u alone, as on a large problem with little noise
    covariates: int = 0
    restricted: bool = False

    def world(self):
        return (ExactWorld if self.lags or self.noise == "none" else NoisyWorld)(self)


class World:
    """One model twice: with every cell, to draw from, and with its gaps, for the sampler."""

    def __init__(self, setting):
        self.setting, n, rng = setting, setting.channels, np.random.default_rng(0)
        centre, scale, mixing = CENTRE[:n], SCALE[:n], MIXING[:, :n]
        mixing = mixing.clip(*RESTRICTIONS[..., :n]) if setting.restricted else mixing
        filters = np.zeros((1, 2, setting.lags))
        unmixing, searches = np.linalg.pinv(mixing).T, np.eye(2)[None]
        self.pilot = Pilot(centre, scale, mixing, unmixing, 0.3 * scale, searches, filters)
        values = rng.normal(centre + rng.standard_normal((ROWS, 2)) @ mixing, 0.3 * scale)
        self.missing = rng.random(values.shape) < setting.missing
        self.missing[self.missing.all(axis=1), 0] = False
        self.block = BLOCKS * setting.blocks
        table = FittedRows(values, np.arange(ROWS), range(n), self.block, values)
        if p := setting.covariates:
            effects = 0.3 * rng.standard_normal((p, n))
            regression = Regression(np.arange(p), np.ones(p), np.eye(p) + 0.2, effects, 0.5 * scale)
            table = replace(table, regression=regression, covariates=rng.normal(1, 1, (ROWS, p)))
            table = replace(table, values=(values := values + table.trend))
        bounds = RESTRICTIONS[..., :n] if setting.restricted else None
        groups = {"none": None, "shared": np.zeros(n, int), "channel": np.arange(n)}[setting.noise]
        mixtures, exact = self._constants(table)
        spec = ModelSpec(
            table, self.pilot, setting.prior, HYPER, mixtures, groups, exact, Findings(), bounds
        )
        self.model, self.order = ICAModel(spec), spec.order
        with_gaps = replace(table, values=np.where(self.missing, np.nan, values))
        self.problem = read_model(ICAModel(replace(spec, rows=with_gaps)))
        self.problem.large, self.expected = setting.large, centre + table.trend

    def draws(self, count, seed):
        """Parameters and data, from the PyMC model."""
        variables = [*self.model.basic_RVs, *[self.model["A"]] * self.setting.restricted]
        values = pm.draw(variables, count, random_seed=seed, mode="FAST_COMPILE")
        return [
            {v.name: x[at] for v, x in zip(variables, values, strict=True)} for at in range(count)
        ]

    def visible(self, draw):
        """The drawn table less its centre, with zeros in the gaps."""
        return np.where(self.missing, 0, draw["X"] - self.expected)

    def chain(self, draw, rng, tune):
        """A chain that starts at the pilot. It sees the drawn data, if any, and no parameter."""
        if draw:
            self._observe(draw)
        with ExitStack() as stack:
            forced = (LARGE if self.setting.large else {}) | (STILL if self.setting.still else {})
            for name, value in forced.items():
                stack.enter_context(patch(name, value))
            chain = new_chain(self.problem, rng, 0)
            if tune:
                list(chain.warm_up(tune))
        return chain

    def completed(self, chain, draw):
        """The drawn table, with the chain's values in its gaps."""
        X = draw["X"].copy()
        X[self.missing] = self._cells(chain)
        return X

    def quantities(self, drawn):
        """Test functions of the parameters and the completed table.

        Some must involve the table: a sampler that misreads it can still keep the prior.
        """
        A, theta, level = drawn["A"], drawn["theta"], drawn[self.problem.spec.average]
        deviations = drawn["X"] - self._origin(level) - self._trend(drawn)
        S = deviations @ np.linalg.pinv(A)
        found = [A[0, 0], A[1, -1], np.linalg.det(A @ A.T), level[1], self._fit(drawn, S)]
        found += [np.sort(theta)[:, -2].sum(), np.log(theta + 1e-4).sum()]
        sized = "sigma", "smoothing", "filter", "innovation_scale", "block_tilt", "block_log_scale"
        sized += "effects", "variance_a"
        parts = [A, *(drawn[name] for name in sized if name in drawn)]
        if self.missing.any():
            white = deviations[self.missing.any(axis=1)] @ np.linalg.inv(self.problem.basis)
            parts += [deviations[self.missing], deviations - S @ A, white[:, 2:]]
        return found + [(part**2).sum() for part in parts]

    def _trend(self, drawn):
        return self.problem.spec.rows.design @ drawn["effects"] if "effects" in drawn else 0

    def _fit(self, drawn, S):
        """A rough log-likelihood of the sources."""
        drawn, later = drawn | derived_variables(self.problem.spec, drawn), self.order.later
        past = (S[later - 1 - lag] * drawn["filter"][:, lag] for lag in range(self.setting.lags))
        theta, knots, widths = (
            drawn[f"block_{name}"][self.block[later]] if self.setting.blocks else drawn[name]
            for name in ("theta", "knots", "bandwidth")
        )
        z = (S[later] - sum(past))[:, :, None]
        kernels = theta / widths * np.exp(-0.5 * ((z - knots) / widths) ** 2)
        return np.log(kernels.sum(axis=2) + 0.01).sum()

    def _draw_roots(self, chain, draw, rng):
        """The weights' roots have one coordinate more than theta: their total, a log-normal."""
        densities, theta = self.problem.mixtures, draw["theta"]
        variance = 1 / densities.radial_precision
        mean = theta.shape[1] * densities.concentration * variance
        totals = rng.lognormal(mean, variance**0.5, (len(theta), 1))
        chain.position[self.problem.index["r"]] = weight_roots(theta * totals, densities)


class NoisyWorld(World):
    """The noisy model of independent rows."""

    def place(self, chain, draw, rng):
        """Move the chain to the drawn parameters and cells, and draw its other variables."""
        problem, rows, layout = self.problem, chain.rows, chain.layout
        x = (draw["X"] - self.expected) / self.pilot.scale
        rows.tiles[layout.tile, : x.shape[1], layout.within] = x @ problem.inverse_basis
        update_cross(rows)
        chain._fit_cells(chain.position)  # the proposals stay those of the chain's own position
        chain.position = problem.position(draw, chain.target.wall_width)
        self._draw_roots(chain, draw, rng)

        rows.tiles[:, -2:] = 0
        chain.evaluate()
        shifts = self._draw_v(chain, draw, x, rng) - layout.gather(
            rows.tiles[:, -4:-2] + rows.shifts
        )
        u = np.linalg.solve(rows.L[self.block].swapaxes(1, 2), shifts[:, :, None])[:, :, 0]
        rows.tiles[layout.tile, -2:, layout.within] = u

    def _draw_v(self, chain, draw, x, rng):
        """Each kernel is drawn given its source. Then v has that kernel widened by lambda as its
        prior, and y is v plus noise of covariance R."""
        densities, moved = raw_mixtures(self.problem.spec, draw), chain.rows.moved
        theta, knots, variances = (
            np.reshape(part, (-1, *draw["theta"].shape))[self.block] for part in densities[:3]
        )
        sources = (densities.location + densities.spread * draw["S"])[:, :, None]
        odds = np.log(theta / variances**0.5 + 1e-300) - 0.5 * (sources - knots) ** 2 / variances
        at = np.arange(ROWS)[:, None], range(2), (odds + rng.gumbel(size=odds.shape)).argmax(axis=2)
        raw, _, psi = raw_parameters(chain.position, chain.target)
        raw[:2] = chain.rows.B[:, : len(psi)]
        Q = np.linalg.inv(raw[:2] / psi @ raw[:2].T)
        x = x - self.problem.spec.rows.design @ raw[3:]
        y, own = (x - raw[2]) / psi @ raw[:2].T @ Q, variances[at] + moved
        R = Q - np.diag(moved)
        prior = rng.normal(knots[at], own**0.5)
        error = y - prior - rng.standard_normal(y.shape) @ np.linalg.cholesky(R).T
        total = R + own[:, :, None] * np.eye(2)
        return prior + own * np.linalg.solve(total, error[:, :, None])[:, :, 0]

    def _constants(self, table):
        return noisy_constants(table, self.pilot, HYPER), None

    def _observe(self, draw):
        problem, standard = self.problem, self.visible(draw) / self.pilot.scale
        problem.pilot_rows = (standard @ problem.inverse_basis).astype(np.float32)
        problem.target = problem.target._replace(frame=draw["frame"])

    def _origin(self, level):
        return level

    def _cells(self, chain):
        x = chain.layout.gather(chain.rows.tiles[:, : self.setting.channels])
        return (self.expected + x @ self.problem.basis)[self.missing]


class ExactWorld(World):
    """The model with memory, or without noise."""

    def draws(self, count, seed):
        """Less those whose noise exceeds the record's variance. They show in the frame, and a
        choice by the data alone changes no posterior."""
        kept, rng = [], np.random.default_rng(seed)
        while len(kept) < count:
            kept += [x for x in super().draws(count // 3 + 2, rng) if x["frame"].min() > -50]
        return kept[:count]

    def place(self, chain, draw, rng):
        """Move the chain to the drawn parameters and cells, and draw its other variables."""
        U, deviations = self.problem.index["U"], draw["X"] - self.expected
        chain.position = self.problem.position(draw)
        chain.position[U] = chain.position[U] @ np.linalg.inv(chain.target.origin)
        self._draw_roots(chain, draw, rng)
        if self.missing.any():
            law = chain._law
            chain._cell_latents()[:] = law.normals(deviations[self.missing] - law.mean)
        if chain.noisy:
            gains = self.problem.split(chain.position, chain.target).P @ chain.target.to_white
            root = gains * draw["sigma"]
            root = root if len(root) == len(root.T) else np.linalg.cholesky(root @ root.T)
            noise = draw["X"] - self.pilot.centre - self._trend(draw) - draw["S"] @ draw["A"]
            chain.series.latents[: chain.noisy, 0] = np.linalg.solve(root, gains @ noise.T)

    def quantities(self, drawn):
        """Also how far the parameters are from the observed ties."""
        problem, target = self.problem, self.problem.target
        position = problem.position(drawn)
        xi, zeta, H = (position[problem.index[name]] for name in ("xi", "zeta", "H"))
        if problem.direct:
            log_sd = 0.5 * np.log(np.abs(problem.split(position, target).variance))
            xi, H = (
                (xi - log_sd + target.frame[1]) / target.frame_sd[1],
                raw_unmixing(position, target)[1],
            )
        outside = (((H.ravel() - target.outside) / target.outside_sd) ** 2).sum()
        # xi is NaN if a planted bug has allowed more noise than the record has variance.
        distance = np.nan_to_num(xi @ xi + zeta @ zeta + outside, nan=np.inf)
        return [*super().quantities(drawn), distance]

    def _constants(self, table):
        pilot, runs = self.pilot, stretches(table.positions, table.block)
        covariance = pilot.mixing.T @ pilot.mixing + np.diag(pilot.sigma**2)
        noisy = self.setting.noise != "none"
        mixtures, constants = exact_constants(table, runs, pilot, covariance, noisy, HYPER)
        # A larger covariance leaves room for most of the noise that the prior allows.
        covariance = constants.white_covariance * (4 if noisy else 1)
        return mixtures, replace(
            constants, filter_sd=np.array([0.3, 0.4]), white_covariance=covariance
        )

    def _observe(self, draw):
        problem, ties = self.problem, {name: draw[name] for name in ("frame", "level")}
        ties |= {"outside": draw["outside"].ravel()} if "outside" in draw else {}
        problem.deviations = self.visible(draw)
        problem.white = (problem.target.to_white @ problem.deviations.T).astype(np.float32)
        problem.target = problem.target._replace(**ties)

    def _origin(self, level):
        return self.pilot.centre

    def _cells(self, chain):
        return chain._cells() + self.problem.expected
