"""A paragraph for a paper's methods section."""

from numbers import Integral
from typing import Any

import numpy as np

from bica.data.recordings import is_referenced
from bica.data.wording import counted
from bica.plots.panels import require_bayesian
from bica.plots.ranking import ranked_cards

_NOISE = {
    "none": "The model had no noise term.",
    "shared": "The model included Gaussian noise with a standard deviation that channels shared.",
    "channel": "The model included Gaussian noise with a standard deviation for each channel.",
}


def methods_paragraph(fit: Any) -> str:
    """Describe a BICA fit's data, model, sampling and diagnostics, for pasting into a paper.

    Every figure in it is the fit's own. Add which sources you removed, and why.
    """
    require_bayesian(fit)
    return " ".join([_data(fit), _count(fit), _model(fit), _sampling(fit), _verdicts(fit)])


def _data(fit: Any) -> str:
    info, fitted, rows = fit.info_, len(fit.spec_.rows.block), len(fit.index_)
    part = f"{fitted:,} of " * (fitted < rows)
    details = []
    if info is not None:
        details.append(f"sampled at {info['sfreq']:g} Hz")
        details += [f"high-pass filtered at {info['highpass']:g} Hz"] * bool(info["highpass"])
        details += [f"low-pass filtered at {info['lowpass']:g} Hz"] * bool(
            info["lowpass"] < info["sfreq"] / 2
        )
        details += ["with an average reference"] * (is_referenced(info) and fit.data_.referenced)
    version = fit.posterior_.attrs["inference_library_version"]
    return (
        f"We applied Bayesian independent component analysis (bica {version}, which builds on "
        f"Eloyan, 2010) to {part}{rows:,} {'observations' if info is None else 'samples'} of "
        f"{counted(fit.channel_names_, 'channel')}{f' ({", ".join(details)})' * bool(details)}."
    )


def _count(fit: Any) -> str:
    asked = fit.n_components
    if fit.evidence_:
        why = "was chosen by its approximate marginal likelihood"
    elif isinstance(asked, Integral) or np.ndim(fit.restrictions) == 2:
        why = "was fixed in advance"
    elif asked not in (None, "auto"):
        why = f"was that of the principal components holding {100 * asked:g}% of the variance"
    else:
        why = "was the most that the data allowed"
    reduced = " The data were first reduced to that many principal components."
    return f"The number of sources, {fit.n_components_}, {why}." + reduced * (
        fit.data_.reduction is not None
    )


def _model(fit: Any) -> str:
    mixture = f"a mixture of {fit.posterior_.sizes['knot']} Gaussians with learned weights"
    if fit.lags_:
        source = f"an autoregressive process of order {fit.lags_}, with innovations from {mixture}"
    else:
        source = f"independent draws from {mixture}"
    if len(fit.block_names_) > 1:
        source += f", whose scale and weights varied between {len(fit.block_names_)} blocks"
    named = {"normal": "a hierarchical normal prior", "lu": "a prior on its LU factors"}
    prior = named.get(fit.spec_.prior, "a prior of our own")
    if fit.restrictions is not None:
        prior += ", with restrictions on some signs or zeros"
    covariates = fit.coefficients_.T
    regressed = f" The channels' means were linear in {counted(covariates, 'covariate')}."
    return (
        f"Each source was modelled as {source}, and the mixing matrix had {prior}. "
        f"{_NOISE[fit.noise_]}{regressed * bool(len(covariates))}"
    )


def _sampling(fit: Any) -> str:
    posterior, found = fit.posterior_, fit.convergence_
    divergences = int(fit.idata_["sample_stats"]["diverging"].sum())
    # Rounded away from the goals, as in the summary.
    rhat, ess = np.ceil(1000 * found.worst_rhat) / 1000, np.floor(found.least_ess)
    judged = "the mixing weights" + " of the identified sources" * bool(fit.identified_.any())
    judged += " and the noise" * (fit.noise_ != "none")
    widened = " The likelihood was widened to allow for departures from the model."
    return (
        f"The posterior was sampled by Hamiltonian Monte Carlo, in "
        f"{counted(posterior['chain'], 'chain')} of {posterior.sizes['draw']:,} draws after "
        f"{posterior.attrs['tuning_steps']:,} of warm-up."
        f"{widened * bool(posterior.attrs['corrected'])} Over {judged}, the largest R-hat was "
        f"{rhat:.3f} and the smallest bulk effective sample size "
        f"{ess:,.0f}, with {counted(range(divergences), 'divergent transition')}. "
        f"The fit {'met' if fit.converged_ else 'did not meet'} the criteria for convergence "
        f"(R-hat at most {found.goals[0]}, effective sample size at least {found.goals[1]}, "
        "at most 1% divergent, and some source or group identified)."
    )


def _verdicts(fit: Any) -> str:
    groups = [card for card in ranked_cards(fit) if card.trusted and len(card.sources) > 1]
    grouped = sum(len(card.sources) for card in groups)
    # Fits from before these checks were made have none of them.
    checks = ", refits to halves of the data and checks of the model's assumptions"
    good = int(fit.identified_.sum())
    return (
        f"Judged by the posterior{checks * bool(len(fit.assumptions_))}, {good} of the "
        f"{counted(fit.identified_, 'source')} {'was' if good == 1 else 'were'} identified"
        f"{f' individually and {grouped} more in {counted(groups, "group")}' * bool(groups)}."
    )
