"""From a user's table to a PyMC model: choose it, fit the pilot, and pick the rows."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from bica import autoregression as ar
from bica.arguments import check_choice
from bica.covariates import covariate_table
from bica.data.principal import source_count
from bica.data.screened import Screened
from bica.data.screening import screen
from bica.densities.gaussianity import looks_gaussian
from bica.gaps.within_rows import gaussian_completion
from bica.model.anchored import AnchoredPrior
from bica.model.graph import ICAModel
from bica.model.mixing import PRIORS, UserPrior, fixed_bounds
from bica.model.restrictions import restricted_count, restriction_bounds, restriction_table
from bica.model.settings import Hyperparameters
from bica.model.spec import Findings, FittedRows, Inflation, ModelSpec, Pilot, Prior
from bica.pilot.bounded import BoundedPilot
from bica.pilot.choice import Choice, choose_model
from bica.pilot.constants import fixed_parts
from bica.pilot.departures import find_departures
from bica.pilot.labels import match_labels
from bica.pilot.misfit import between_sources, misfit_inflation
from bica.pilot.outliers import find_outliers
from bica.pilot.refits import Refitter
from bica.pilot.rows import (
    affordable_rows,
    checked_stride,
    fitted_rows,
    row_blocks,
    with_guard_noise,
    without_rows,
)
from bica.pilot.serial import inflation, is_serial
from bica.pilot.spectra import predictable
from bica.pilot.start import PilotFitter

_DITHER_REASON = (
    "A source that its own past predicts exactly has no density, so it was fitted with white noise "
    f"of {ar.GUARD:.1%} of its variance added."
)


def build_model(
    X: Any,
    n_components: Any = None,
    *,
    prior: Prior = "normal",
    restrictions: Any = None,
    covariates: Any = None,
    lags: int | str = "auto",
    noise: str = "auto",
    blocks: Any = None,
    thin: int | str = "auto",
    random_state: Any = None,
    **hyperparameters: Any,
) -> ICAModel:
    """The ICA model of X, for `bica.sample` or any of PyMC's samplers.

    Parameters
    ----------
    X : array or DataFrame of shape (rows, channels), or MNE Raw or Epochs
        NaN marks a missing cell.
    n_components : int, float, None or "auto"
        The number of sources: given, enough for a share of the variance such as 0.99, the data's
        rank, or chosen by the evidence.
    prior : "normal", "lu" or callable
        The prior on A. A callable takes a name and the shape (sources, channels) and makes a PyMC
        distribution or deterministic variable with them, in the data's units, for sources of unit
        variance. It fixes the sources' order and signs, and may make other variables too.
    restrictions : table of shape (channels, sources), or "+", optional
        For each entry of the mixing matrix "+", "-", 0 or None; or "+" for every entry. They fix
        the sources' order and signs. A DataFrame's rows are matched to the channels by name.
    covariates : array or DataFrame of shape (rows, covariates), optional
        Regressors in the mean, without a constant. A row where one is missing is left out.
    lags : "auto" or int
        How many earlier rows predict a source. 0 is the thesis's model of independent rows.
        "auto" is the number with the most evidence, up to 12.
    noise : "auto", "none", "shared" or "channel"
        No noise term, one noise sd as in the thesis, or a partly pooled one for each channel.
        "auto" is the last where the term fits the data, and otherwise the first.
    blocks : int or array of shape (rows,), optional
        Let each source's scale and weights vary between blocks of rows: this many consecutive
        ones, or those that one label for each row gives.
    thin : "auto" or int
        Fit every `thin`-th row, as independent rows. "auto" fits them all, up to
        12 million / (channels + 2 sources) rows.
    random_state : int or numpy.random.Generator, optional
        For the pilot fit.
    **hyperparameters
        Any field of `bica.model.settings.Hyperparameters`.

    Returns
    -------
    pymc.Model
        Its variables are listed in docs/model.md and docs/memory.md.
    """
    hyper = Hyperparameters(**hyperparameters)
    _check_settings(prior, hyper, restrictions, covariates)
    data = X if isinstance(X, Screened) else screen(X, n_components, allow_missing=True)
    n_components = source_count(data, n_components)
    block = row_blocks(data, *((blocks, None) if np.ndim(blocks) == 0 else (None, blocks)))[0]
    if block.any() and not hyper.standardize:
        raise ValueError("Blocks need standardize=True, which makes A mean the same in each.")
    if covariates is not None:
        covariates = covariate_table(covariates, len(data.index))
        if (unknown := covariates.isna().any(axis=1).to_numpy()[data.rows]).any():
            data = without_rows(data, unknown, "row", "where a covariate is missing")
            block = block[~unknown]
    if restrictions is not None:
        restrictions = restriction_table(restrictions, list(data.channel_names))
        n_components = restricted_count(restrictions, n_components, len(data.channels))
    stride = checked_stride(thin, block, data.values.shape[1])
    keep_noise = not hyper.standardize or hyper.noise_variance is not None
    if keep_noise and noise == "auto" and n_components in (None, data.values.shape[1]):
        noise = "shared"  # as in the thesis, whose settings these are
    rng = np.random.default_rng(random_state)

    def choose(data: Screened, block: np.ndarray) -> tuple[PilotFitter, Choice]:
        fitter = PilotFitter(data, block, noise, rng, covariates)
        allowed = _allowed_lags(lags, fitter, stride, hyper)
        return fitter, choose_model(fitter, n_components, allowed, keep_noise)

    fitter, choice = choose(data, block)
    # Without noise, a recording's sources and their innovations take up whatever it holds.
    if fitter.noise != "none" or not fitter.lags:
        outlying = find_outliers(fitter.completed, block, fitter.pilot(choice.sources))
        if (outlying := outlying & ~np.isnan(data.values).any(axis=1)).any():
            cause = "which no mixing of the sources explains"
            data, block = without_rows(data, outlying, "outlying row", cause), block[~outlying]
            fitter, choice = choose(data, block)
    if restrictions is not None:
        restrictions = restriction_bounds(restrictions, choice.sources, data)

    kept = np.arange(0, len(block), stride)
    if thin == "auto":
        kept = affordable_rows(block, data.values.shape[1], choice.sources)
    model = ICAModel(_specified(fitter, choice, kept, stride, prior, hyper, restrictions))
    match_labels(model)
    return model


def _check_settings(
    prior: Prior, hyper: Hyperparameters, restrictions: Any, covariates: Any
) -> None:
    if not (callable(prior) or isinstance(prior, AnchoredPrior)):
        check_choice("A named prior", prior, PRIORS)
    if restrictions is not None and prior != "normal":
        raise ValueError(
            "restrictions go with prior='normal'. In a prior of your own, give A bounds or make it "
            "a pm.Deterministic of its free entries."
        )
    if not hyper.standardize and (restrictions is not None or covariates is not None):
        raise ValueError(
            "standardize=False is the thesis's model, without restrictions or covariates."
        )


def _specified(
    fitter: PilotFitter,
    choice: Choice,
    kept: np.ndarray,
    stride: int,
    prior: Prior,
    hyper: Hyperparameters,
    restrictions: np.ndarray | None,
) -> ModelSpec:
    """The spec of the chosen model, for the `kept` rows."""
    data, pilot = fitter.data, fitter.searched(choice.sources)
    if isinstance(prior, AnchoredPrior):
        pilot = prior.placed(pilot, fitter.covariance)
    rows = slice(None) if len(kept) == len(fitter.block) else kept  # a slice makes no copy
    exact = bool(fitter.lags) or fitter.noise == "none"
    table = fitted_rows(fitter, rows, exact)
    groups = None if fitter.noise == "none" else fitter.noise_groups(choice.sources)
    runs, dithered = ar.stretches(table.positions, data.epochs[kept], table.block), []
    if exact:
        pilot = replace(pilot, sigma=pilot.sigma * choice.noise_factor)
    if fitter.lags:
        dithered = predictable(fitter.sources(pilot), fitter.runs, pilot.filters[0])
        table = with_guard_noise(table, pilot, dithered)
        left = misfit_inflation(pilot.sources(table.completed).T.copy(), pilot, runs)
        gains, spectra = fitter.innovation_gains(pilot)
        gains = np.maximum(gains, fitter.level_gains(pilot))
        confounded = ar.alike(looks_gaussian(gains), ar.spectral_distances(spectra, len(kept)))
    else:
        left = _dependence_left(table, pilot, not exact)
        gains = fitter.gains(pilot, kept) / (left.typical if left else 1)
        confounded = ar.alike(looks_gaussian(gains))
    if isinstance(prior, AnchoredPrior):
        confounded = prior.confounded(confounded)
    refitter = Refitter(fitter, pilot, kept)
    findings = Findings(
        notes=[*data.notes, *fitter.gauges.notes(data.kept_names, table.gauges)],
        stride=stride,
        inflation=left,
        evidence=choice.evidence,
        near_gaussian=np.flatnonzero(confounded).tolist(),
        scatter=refitter.scatter,
        departures=find_departures(refitter, pilot, kept),
        reasons=choice.reasons + [_DITHER_REASON] * bool(dithered),
    )
    if (bounds := _own_bounds(prior, pilot, data) if callable(prior) else restrictions) is not None:
        gains = np.where(confounded, 0, fitter.gains(pilot, kept) if fitter.lags else gains)
        bounded = BoundedPilot(pilot, bounds, fitter.covariance, gains, len(kept))
        pilot, before = bounded.pilot, len(findings.notes)
        findings = bounded.judged(findings, data.kept_names)
        for note in findings.notes[before:]:
            warnings.warn(note, stacklevel=3)
    # Least squares leaves less variance than the model's errors have.
    covariance = fitter.covariance / (1 - table.design.shape[1] / len(fitter.block))
    record = (runs, covariance, groups is not None) if exact else None
    mixtures, constants = fixed_parts(table, pilot, hyper, record)
    return ModelSpec(
        table, pilot, prior, hyper, mixtures, groups, constants, findings, restrictions
    )


def _own_bounds(prior: Any, pilot: Pilot, data: Screened) -> np.ndarray | None:
    coords = {"source": range(len(pilot.mixing)), "channel": data.kept_names}
    with pm.Model(coords=coords, model=None) as model:
        UserPrior(prior, pilot.mixing).add("A")
    return fixed_bounds(model, "A")


def _allowed_lags(lags: Any, fitter: PilotFitter, stride: int, hyper: Hyperparameters) -> int | str:
    """Thinned rows, and the model of the thesis's appendices, are independent by definition."""
    ar.check_lags(lags, fitter.runs)
    if not hyper.standardize and (lags not in ("auto", 0) or fitter.noise == "none"):
        raise ValueError("standardize=False is the thesis's model, which has noise and no lags.")
    if stride > 1 and lags not in ("auto", 0):
        raise ValueError(f"lags={lags} needs consecutive rows, so leave out thin={stride}.")
    return lags if stride == 1 and hyper.standardize else 0


def _dependence_left(table: FittedRows, pilot: Pilot, noisy: bool) -> Inflation | None:
    deviations = table.values - table.trend - pilot.centre
    standard, _, covariance = gaussian_completion(deviations / pilot.scale)
    white = standard @ pilot.white_basis(covariance)
    for block in range(table.block.max() + 1):  # the model accounts for each block's scale
        white[table.block == block] /= white[table.block == block].std(axis=0).clip(1e-6)
    if not is_serial(white):
        return None
    found = inflation(white, len(pilot.mixing))
    return found if noisy else between_sources(found.mixing, found.typical)
