"""From a user's table to a PyMC model: choose it, fit the pilot, and pick the rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from bica import autoregression as ar
from bica.arguments import check_choice
from bica.data.screened import Screened
from bica.data.screening import screen
from bica.densities.gaussianity import looks_gaussian
from bica.gaps.within_rows import gaussian_completion
from bica.model.graph import ICAModel
from bica.model.mixing import PRIORS
from bica.model.settings import Hyperparameters
from bica.model.spec import Findings, FittedRows, Inflation, ModelSpec, Pilot, Prior
from bica.pilot.choice import Choice, choose_model
from bica.pilot.constants import exact_constants, noisy_constants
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
    without_outliers,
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
    n_components: int | str | None = None,
    *,
    prior: Prior = "normal",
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
    n_components : int, None or "auto"
        The number of sources: given, the data's rank, or chosen by the evidence.
    prior : "normal", "lu" or callable
        The prior on A. A callable takes a name and the shape (sources, channels) and makes a PyMC
        distribution with them, in the data's units, for sources of unit variance. It fixes the
        sources' order and signs, and may make hyperparameters and potentials too.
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
    if not callable(prior):
        check_choice("A named prior", prior, PRIORS)
    data = X if isinstance(X, Screened) else screen(X, n_components, allow_missing=True)
    block = row_blocks(data, *((blocks, None) if np.ndim(blocks) == 0 else (None, blocks)))[0]
    if block.any() and not hyper.standardize:
        raise ValueError("Blocks need standardize=True, which makes A mean the same in each.")
    stride = checked_stride(thin, block, data.values.shape[1])
    keep_noise = not hyper.standardize or hyper.noise_variance is not None
    if keep_noise and noise == "auto" and n_components in (None, data.values.shape[1]):
        noise = "shared"  # as in the thesis, whose settings these are
    rng = np.random.default_rng(random_state)

    def choose(data: Screened, block: np.ndarray) -> tuple[PilotFitter, Choice]:
        fitter = PilotFitter(data, block, noise, rng)
        allowed = _allowed_lags(lags, fitter, stride, hyper)
        return fitter, choose_model(fitter, n_components, allowed, keep_noise)

    fitter, choice = choose(data, block)
    # Without noise, a recording's sources and their innovations take up whatever it holds.
    if fitter.noise != "none" or not fitter.lags:
        outlying = find_outliers(fitter.completed, block, fitter.pilot(choice.sources))
        if (outlying := outlying & ~np.isnan(data.values).any(axis=1)).any():
            data, block = without_outliers(data, outlying), block[~outlying]
            fitter, choice = choose(data, block)
    pilot = fitter.searched(choice.sources)
    if callable(prior):
        pilot = match_labels(prior, pilot, data.kept_names)

    kept = np.arange(0, len(block), stride)
    if thin == "auto":
        kept = affordable_rows(block, data.values.shape[1], choice.sources)
    rows = slice(None) if len(kept) == len(block) else kept  # a slice makes no copy
    exact = bool(fitter.lags) or fitter.noise == "none"
    table = fitted_rows(fitter, rows, exact)
    groups = None if fitter.noise == "none" else fitter.noise_groups(choice.sources)
    constants, left, dithered = None, None, []
    if fitter.lags:
        dithered = predictable(fitter.sources(pilot), fitter.runs, pilot.filters[0])
        table = with_guard_noise(table, pilot, dithered)
    if exact:
        pilot = replace(pilot, sigma=pilot.sigma * choice.noise_factor)
        runs = ar.stretches(table.positions, data.epochs[kept], table.block)
        mixtures, constants = exact_constants(
            table, runs, pilot, fitter.covariance, groups is not None, hyper
        )
    else:
        mixtures = noisy_constants(table, pilot, hyper)
    if fitter.lags:
        left = misfit_inflation(pilot.sources(table.completed).T.copy(), pilot, runs)
        shapes, spectra = fitter.innovation_gains(pilot)
        shapes = np.maximum(shapes, fitter.level_gains(pilot))
        gaussian = looks_gaussian(shapes)
        confounded = np.flatnonzero(ar.alike(gaussian, ar.spectral_distances(spectra, len(kept))))
    else:
        left = _dependence_left(table, pilot, constants is None)
        gains = fitter.gains(pilot, kept) / (left.typical if left else 1)
        confounded = np.flatnonzero(ar.alike(looks_gaussian(gains)))
    refitter = Refitter(fitter, pilot, kept)
    findings = Findings(
        notes=[*data.notes, *fitter.gauges.notes(data.kept_names)],
        stride=stride,
        inflation=left,
        evidence=choice.evidence,
        near_gaussian=confounded.tolist(),
        scatter=refitter.scatter,
        departures=find_departures(refitter, pilot, kept),
        reasons=choice.reasons + [_DITHER_REASON] * bool(dithered),
    )
    return ICAModel(ModelSpec(table, pilot, prior, hyper, mixtures, groups, constants, findings))


def _allowed_lags(lags: Any, fitter: PilotFitter, stride: int, hyper: Hyperparameters) -> int | str:
    """Thinned rows, and the model of the thesis's appendices, are independent by definition."""
    ar.check_lags(lags, fitter.runs)
    if not hyper.standardize and (lags not in ("auto", 0) or fitter.noise == "none"):
        raise ValueError("standardize=False is the thesis's model, which has noise and no lags.")
    if stride > 1 and lags not in ("auto", 0):
        raise ValueError(f"lags={lags} needs consecutive rows, so leave out thin={stride}.")
    return lags if stride == 1 and hyper.standardize else 0


def _dependence_left(table: FittedRows, pilot: Pilot, noisy: bool) -> Inflation | None:
    standard, _, covariance = gaussian_completion((table.values - pilot.centre) / pilot.scale)
    white = standard @ pilot.white_basis(covariance)
    for block in range(table.block.max() + 1):  # the model accounts for each block's scale
        white[table.block == block] /= white[table.block == block].std(axis=0).clip(1e-6)
    if not is_serial(white):
        return None
    found = inflation(white, len(pilot.mixing))
    return found if noisy else between_sources(found.mixing, found.typical)
