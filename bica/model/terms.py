"""The terms that are a user's own: a prior, and whatever is added to the model."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

LATENT = ("S", "gaps")


class UserTerms(NamedTuple):
    """Graphs whose inputs are the values of `used` and of `own`."""

    log_densities: list[Any]
    used: dict[str, Any]  # the sampler's own variables that the terms depend on
    own: dict[Any, np.ndarray]  # the user's free variables, unconstrained, and their starts
    constrained: dict[str, Any]  # the same, as the model has them
    mixing: Any  # A, if it is derived from those


def user_terms(model: Any) -> UserTerms | None:
    """Those of an `ICAModel`, if it has any."""
    added = [v for v in model.basic_RVs if v.name not in model.built_in]
    if not added and not model.potentials:
        return None
    own = [v for v in model.free_RVs if v in added and (v.name != model.mixing or model.derived)]
    if discrete := [v.name for v in own if not v.dtype.startswith("float")]:
        raise ValueError(f"The tuned sampler cannot move the discrete {discrete}; use pm.sample.")
    drawn = {v: v.type() for v in model.free_RVs if v not in own}
    values = drawn | {v: model.rvs_to_values[v] for v in [*own, *model.observed_RVs]}
    transforms = {v: model.rvs_to_transforms[v] if v in own else None for v in values}
    given: dict[str, Any] = {"rvs_to_values": values, "rvs_to_transforms": transforms}
    mixing, *replaced = pm.logprob.utils.replace_rvs_by_values(
        [model[model.mixing], *own, *model.potentials], **given
    )
    terms = [*transformed_conditional_logp(added, **given), *replaced[len(own) :]]
    reached = set(ancestors([*terms, *replaced[: len(own)]]))
    used = {v.name: x for v, x in drawn.items() if x in reached}
    if latent := [name for name in used if name in LATENT]:
        raise ValueError(
            f"The tuned sampler keeps {' and '.join(latent)} to itself, so no added term may "
            "depend on it. Use pm.sample for such a model."
        )
    constrained = {v.name: x for v, x in zip(own, replaced, strict=False)}
    starts = dict(zip((values[v] for v in own), _starts(model, own), strict=True))
    return UserTerms(terms, used, starts, constrained, mixing if model.derived else None)


def _starts(model: pm.Model, variables: list[Any]) -> list[np.ndarray]:
    expressions = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    wanted = [expressions[model.free_RVs.index(v)] for v in variables]
    return pm.compile([], wanted, random_seed=0, mode="FAST_COMPILE")()


def adopt(model: pm.Model, donor: pm.Model, names: list[str]) -> None:
    """Move those variables of the donor's into the model, which is in context. They come to depend
    on its variables in place of the donor's of the same names."""
    for dim in donor.coords.keys() - model.coords.keys():
        model.add_coord(dim, donor.coords[dim], length=donor.dim_lengths[dim])
    old = [donor[name] for name in names]
    shared = {donor[name]: new for name, new in model.named_vars.items() if name in donor}
    shared = {before: after for before, after in shared.items() if before is not after}
    moved: Any = graph_replace(old, shared, strict=False) if old and shared else old
    for name, before, after in zip(names, old, moved, strict=True):
        after.name, dims = name, donor.named_vars_to_dims.get(name)
        if before in donor.basic_RVs:
            model.register_rv(
                after,
                name,
                observed=donor.rvs_to_values[before] if before in donor.observed_RVs else None,
                dims=dims,
                default_transform=donor.rvs_to_transforms[before],
                initval=donor.rvs_to_initial_values.get(before),
            )
            continue
        for kind in ("data_vars", "potentials", "deterministics"):
            if before in getattr(donor, kind):
                getattr(model, kind).append(after)
        model.add_named_variable(after, dims)
