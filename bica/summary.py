"""A fit in plain words and tables."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bica.arguments import check_probability
from bica.data.screened import Screened
from bica.data.wording import counted, listed
from bica.model.spec import ModelSpec
from bica.posterior.checks import Checks
from bica.posterior.labels import without_bias
from bica.trust.assumptions import departure_sentences
from bica.trust.convergence import Convergence

# An interval for sigma whose lower end is below this share of its upper end is only a bound.
_BOUND_RATIO = 0.25
_SOURCES_TITLE = "Sources (angle: degrees by which it may be off; recurrence: in a new record)"
_MOST_PRINTED = 64  # entries of A


@dataclass(frozen=True, repr=False)
class Summary:
    """What `BICA.summary` returns. Print it, or use its parts.

    Attributes
    ----------
    verdict : list of str
        Convergence, identification, failed assumptions, noise and the model, in sentences.
    notes : list of str
        What was set aside, thinned or counted, and what the predictive checks found.
    sources, mixing, noise : pandas.DataFrame
        One row for each source, entry of A and noise sd. Without noise the last is empty.
    prob : float
        The probability in each equal-tailed interval.
    """

    verdict: list[str]
    notes: list[str]
    sources: pd.DataFrame
    mixing: pd.DataFrame
    noise: pd.DataFrame
    prob: float

    def __repr__(self) -> str:
        formats = {
            "angle": "{:.1f}",
            "recurrence": "{:.2f}",
            "variance_share": "{:.1%}",
            "r_hat": "{:.3f}",
            "ess": "{:.0f}",
        }
        formatters: dict[str, Any] = {name: text.format for name, text in formats.items()}

        def table(title: str, frame: pd.DataFrame) -> str:
            text = frame.reset_index().to_string(
                index=False, na_rep="-", formatters=formatters, float_format="{:.4g}".format
            )
            return f"{title}\n{text}"

        parts = [
            "\n".join(textwrap.fill(sentence, 100) for sentence in self.verdict),
            table(_SOURCES_TITLE, self.sources.drop(columns="confounded_with")),
            table(f"Noise sd, with {self.prob:.0%} intervals", self.noise) * bool(len(self.noise)),
            table(f"Mixing matrix A, with {self.prob:.0%} intervals", self.mixing)
            if len(self.mixing) <= _MOST_PRINTED
            else f"The {len(self.mixing):,} entries of A are in summary().mixing.",
        ]
        if self.notes:
            notes = (textwrap.fill(f"- {note}", 100, subsequent_indent="  ") for note in self.notes)
            parts.append("\n".join(["Notes", *notes]))
        return "\n\n".join(filter(None, parts))


def summarise(
    spec: ModelSpec,
    idata: xr.DataTree,
    A: xr.DataArray,
    data: Screened,
    convergence: Convergence,
    verdicts: pd.DataFrame,
    checks: Checks,
    prob: float,
) -> Summary:
    """`A` holds the draws for all the user's channels, the ones set aside included."""
    check_probability("prob", prob)
    posterior = idata["posterior"].to_dataset()
    mixing = _intervals(A, convergence, prob)
    noise = mixing.iloc[:0].droplevel("source").assign(only_upper_bound=False)
    if "sigma" in posterior:
        noise = _intervals(posterior["sigma"], convergence, prob)
        low, high = posterior["sigma"].quantile([0.05, 0.95], ("chain", "draw")).to_numpy()
        noise["only_upper_bound"] = np.atleast_1d(low < _BOUND_RATIO * high)
    fitted, rows = len(spec.rows.block), len(data.index)
    verdict = [
        f"{counted(verdicts, 'source')} in {counted(data.used_channels, 'channel')}, "
        f"from {f'{fitted:,} of the ' * (fitted < rows)}{rows:,} rows.",
        _convergence_sentence(idata, convergence, verdicts),
        " ".join(
            [_identification_sentence(verdicts), *_group_sentences(convergence.verdicts.groups)]
        ),
        *departure_sentences(convergence.verdicts.assumptions),
        _noise_sentence(noise, prob),
        " ".join(
            [_memory_sentence(spec.lags), *_structure_sentences(spec), *spec.findings.reasons]
        ),
    ]
    notes = [
        *spec.findings.notes,
        *_misfit_notes(spec, posterior),
        *_model_notes(spec),
        *_check_notes(checks),
    ]
    return Summary(verdict, notes, verdicts, mixing, noise, prob)


def _intervals(draws: xr.DataArray, convergence: Convergence, prob: float) -> pd.DataFrame:
    over = ("chain", "draw")
    lower, upper = draws.quantile([(1 - prob) / 2, (1 + prob) / 2], over).drop_vars("quantile")
    table = xr.Dataset(
        {"mean": draws.mean(over), "sd": draws.std(over), "lower": lower, "upper": upper}
    )
    table["r_hat"], table["ess"] = convergence.rhat[draws.name], convergence.ess[draws.name]
    if draws.ndim == 2:
        return table.expand_dims(channel=["all"]).to_dataframe()
    return table.to_dataframe(draws.dims[2:])


def _convergence_sentence(
    idata: xr.DataTree, convergence: Convergence, verdicts: pd.DataFrame
) -> str:
    posterior = idata["posterior"]
    length = f"{counted(posterior['chain'], 'chain')} of {posterior.sizes['draw']:,} draws"
    how = {
        "budget": f"the budget of {length} was spent",
        "stalled": f"stopped at {length}, since the budget would not suffice",
        "interrupted": f"interrupted at {length}",
    }.get(posterior.attrs["stopped"], length)
    figures = convergence.figures(int(idata["sample_stats"]["diverging"].sum()))
    if not convergence.informative:
        return f"NOT CONVERGED, as no source is identified: {how}; {figures}"
    if convergence.converged:
        return f"Converged: {how}; {figures}"
    slow = np.flatnonzero(convergence.judged & ~verdicts["converged"]).tolist()
    short = [f"source{'s' * (len(slow) > 1)} {listed(slow, '{}')}"] * bool(slow)
    if (convergence.shortfalls("sigma") > 1).any():
        short.append("the noise sd")
    affected = " and ".join(short) or "all quantities"
    return f"NOT CONVERGED: {how}; {figures} Do not rely on the intervals for {affected}."


def _identification_sentence(verdicts: pd.DataFrame) -> str:
    causes = verdicts.groupby("verdict").groups
    if set(causes) == {"identified"}:
        return "Every source is identified."
    good = causes.pop("identified", [])
    doubts = "; ".join(f"{listed(sources, '{}')} ({cause})" for cause, sources in causes.items())
    named = f"source{'s' * (len(good) > 1)} {listed(good, '{}')}" if len(good) else "none"
    return f"Identified: {named}. Not identified: {doubts}."


def _group_sentences(groups: pd.DataFrame) -> list[str]:
    known = [f"({listed(sources, '{}')})" for sources in groups.query("identified")["sources"]]
    return [f"Known only as a group: {', '.join(known)}."] * bool(known)


def _memory_sentence(lags: int) -> str:
    if not lags:
        return "The model takes the rows as independent."
    return f"Each source has a memory of {counted(range(lags), 'row')}."


def _structure_sentences(spec: ModelSpec) -> list[str]:
    sentences = []
    if spec.restrictions is not None:
        zero, signed = np.equal(*spec.restrictions), (spec.restrictions == 0).sum(axis=0) == 1
        sentences.append(
            f"Of A's entries, {zero.sum():,} are held at zero and {signed.sum():,} have a sign."
        )
    if regression := spec.rows.regression:
        sentences.append(f"The mean depends on the covariates {listed(regression.names)}.")
    return sentences


def _noise_sentence(noise: pd.DataFrame, prob: float) -> str:
    if noise.empty:
        return "The model has no noise term."
    bounded = noise.index[noise["only_upper_bound"]]
    if len(noise) > 1:
        sentence = f"The noise sd is from {noise['mean'].min():.3g} to {noise['mean'].max():.3g}"
        bound = f" The data only bound it from above in {listed(bounded)}." if len(bounded) else ""
        return f"{sentence}, by channel.{bound}"
    mean, lower, upper = noise.iloc[0][["mean", "lower", "upper"]]
    if len(bounded):
        return (
            f"The data only bound the noise sd from above: it is below {upper:.3g} with "
            f"probability {(1 + prob) / 2:.3g}, and may be zero."
        )
    return f"The noise sd is {mean:.3g} ({prob:.0%} interval {lower:.3g} to {upper:.3g})."


def _misfit_notes(spec: ModelSpec, posterior: xr.Dataset) -> list[str]:
    inflation, causes, factor = spec.findings.inflation, [], 1.0
    if biased := "A_bias" in posterior:
        wide, plain = (x["A"].std(("chain", "draw")) for x in (posterior, without_bias(posterior)))
        factor = float((wide / plain).median())
    if inflation:
        causes.append("serial dependence or other misfit that the model leaves")
        factor *= 1 if biased and spec.lags else inflation.typical**0.5
    if any(departure.leak.any() for departure in spec.findings.departures.values()):
        causes.append("the departures that `assumptions_` lists")
    if not causes:
        return []
    if not posterior.attrs["corrected"]:
        return [
            f"This is the model's plain posterior. Because of {' and '.join(causes)}, its "
            "intervals for A may be too narrow."
        ]
    return [
        f"The posterior was corrected for {' and for '.join(causes)}. That widens the intervals "
        f"for A, typically by a factor of {factor:.2f}."
    ]


def _model_notes(spec: ModelSpec) -> list[str]:
    notes, findings = [], spec.findings
    if findings.stride > 1:
        notes.append(
            f"One row in every {findings.stride} was fitted. Sources are still computed for "
            "every row."
        )
    if missing := np.isnan(spec.rows.values).mean():
        notes.append(f"{missing:.1%} of the fitted cells are missing.")
    if findings.evidence:
        counts = ", ".join(f"{count}: {value:.1f}" for count, value in findings.evidence.items())
        notes.append(
            f"The number of sources was chosen by its approximate log evidence ({counts})."
        )
    return notes


def _check_notes(checks: Checks) -> list[str]:
    notes = []
    if pairs := np.argwhere(np.triu(checks.dependent)).tolist():
        pairs.sort(key=lambda pair: -abs(checks.dependence[tuple(pair)]))
        notes.append(
            "Dependence is left between sources, whose sizes rise and fall together: "
            f"{listed([f'{j}-{k}' for j, k in pairs], '{}')}. Such sources may be parts of one "
            "process."
        )
    if misfit := np.flatnonzero(checks.density_misfit).tolist():
        notes.append(
            f"The learned density does not match the data for source {listed(misfit, '{}')}."
        )
    return notes
