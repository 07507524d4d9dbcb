"""The tuned sampler as a PyMC step method."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state

from bica.sampler.chain import Chain, default_tune
from bica.sampler.moves import STATISTICS
from bica.sampler.problem import Problem


@dataclass_state
class _StepState(StepMethodState):
    started: bool


class ICAStep(BlockedStep):
    """Moves every free variable of a model from `build_model`: `pm.sample(step=ICAStep())`.

    A chain disperses its start and warms up within its first step, so PyMC's `tune` may be 0.
    `bica.sample` runs the same chains without PyMC's cost for each draw, stores no S, aligns the
    draws and stops when they suffice.
    """

    name = "ica"
    stats_dtypes_shapes: Any = {name: (kind, []) for name, kind in STATISTICS.items()}  # noqa: RUF012
    _state_class = _StepState

    def __init__(
        self, vars: Any = None, *, model: pm.Model | None = None, rng: Any = None, **_: Any
    ) -> None:
        self.model = pm.modelcontext(model)
        self.vars = self.model.value_vars
        self.rng = np.random.default_rng(rng)
        self.started = False
        free = self.model.free_RVs
        inputs = [variable.type() for variable in free]
        constrained = dict(zip(free, inputs, strict=True))
        transforms = [self.model.rvs_to_transforms[variable] for variable in free]
        outputs = [
            value if transform is None else transform.forward(value, *variable.owner.inputs)
            for variable, value, transform in zip(free, inputs, transforms, strict=True)
        ]
        outputs = pm.logprob.utils.replace_rvs_by_values(outputs, rvs_to_values=constrained)
        self._unconstrain = pm.compile(inputs, outputs, mode="FAST_COMPILE")

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[Any]]:
        if not self.started:
            self._chain = Chain(Problem(self.model), self.rng)
            list(self._chain.warm_up(default_tune(self._chain.problem)))
            self.started = True
        chain = self._chain
        sweep = chain.sweep(1)
        drawn = chain.problem.parameters(sweep.draws[0])
        densities = chain.problem.densities(drawn)
        raw = (np.reshape(x, (-1, *drawn["theta"].shape)) for x in densities.raw)
        drawn["S"] = (chain.draw_sources(*raw) - densities.location) / densities.spread
        drawn["theta"] = np.maximum(drawn["theta"], np.finfo(float).tiny)
        values = self._unconstrain(*(drawn[variable.name] for variable in self.model.free_RVs))
        moved = {variable.name: value for variable, value in zip(self.vars, values, strict=True)}
        statistics = zip(STATISTICS.items(), sweep.statistics[0], strict=True)
        return {**point, **moved}, [{name: kind(value) for (name, kind), value in statistics}]
