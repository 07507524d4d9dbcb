"""From a user's table to a PyMC model: choose it, fit the pilot, and pick the rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from bica import autoregression as ar
from bica.arguments import check_choice, check_count
from bica.data.blocks import block_labels
from bica.data.rank import spread_sample
from bica.data.screened import Screened
from bica.data.screening import name_rows, screen
from bica.data.wording import counted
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
from bica.pilot.serial import inflation, is_serial
from bica.pilot.spectra import predictable
from bica.pilot.start import PilotFitter, Rows

_LEAST_BLOCK_ROWS = 10  # fewer say nothing of a block's scale
_MOST_CELLS = 12_000_000  # in a chain's tiles; a gradient then takes about 50 ms
# A source that is made of more rounded channels than this lies along no grid, and the joint moves
# of a row's cells would seldom keep them all in their intervals.
_MOST_ROUNDED = 8
_PASSAGE = 1000  # consecutive rows; of a very large table, only some such passages are fitted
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
        No noise term, one noise sd, or one for each channel. "auto" keeps the term where it fits
        the data. It then has an sd for each channel, given three or more, if there are fewer
        sources or the data show unequal noise, and otherwise one for channels of comparable scale.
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
    stride = _stride(thin, block, data.values.shape[1])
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
        outlying = find_outliers(fitter.completed, fitter.pilot(choice.sources))
        if (outlying := outlying & ~np.isnan(data.values).any(axis=1)).any():
            data, block = _without_outliers(data, outlying), block[~outlying]
            fitter, choice = choose(data, block)
    pilot = fitter.searched(choice.sources)
    if callable(prior):
        pilot = match_labels(prior, pilot, data.kept_names)

    share = _MOST_CELLS / len(block) / (data.values.shape[1] + 2 * choice.sources)
    kept = _passages(block, share) if thin == "auto" else np.arange(0, len(block), stride)
    rows = slice(None) if len(kept) == len(block) else kept  # a slice makes no copy
    exact = bool(fitter.lags) or fitter.noise == "none"
    table = _fitted_rows(fitter, rows, exact)
    groups = None if fitter.noise == "none" else fitter.noise_groups(choice.sources)
    constants, left, dithered = None, None, []
    if fitter.lags:
        dithered = predictable(fitter.sources(pilot), fitter.runs, pilot.filters[0])
        table = _dithered(table, pilot, dithered)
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


def _without_outliers(data: Screened, outlying: np.ndarray) -> Screened:
    rows = data.rows[outlying]
    note = (
        f"Left out {counted(rows, 'outlying row')}, which no mixing of the sources explains: "
        f"{name_rows(data.index, rows)}."
    )
    return replace(
        data, values=data.values[~outlying], rows=data.rows[~outlying], notes=(*data.notes, note)
    )


def _fitted_rows(fitter: PilotFitter, rows: Rows, exact: bool) -> FittedRows:
    """Where the sampler cannot keep rounded cells in their intervals, it gets the pilot's."""
    data, gauges, values = fitter.data, fitter.gauges, fitter.data.values
    if exact or (gauges.step > 0).sum() > _MOST_ROUNDED:
        gauges = gauges._replace(step=0 * gauges.step)
        values = fitter.values if gauges.exact else fitter.values.clip(gauges.low, gauges.high)
    labels = data.rows[rows], data.kept_names, fitter.block[rows]
    return FittedRows(
        values[rows], *labels, fitter.completed[rows], None if gauges.exact else gauges
    )


def row_blocks(data: Screened, count: Any, labels: Any) -> tuple[np.ndarray, list[Any]]:
    """Each kept row's block, numbered from 0, and the blocks' labels."""
    if count is None and labels is None:
        return np.zeros(len(data.rows), int), [0]
    return block_labels(count, labels, len(data.index), kept=data.rows, min_rows=_LEAST_BLOCK_ROWS)


def _dithered(table: FittedRows, pilot: Pilot, sources: list[int]) -> FittedRows:
    """The table with the guard's noise added to those sources."""
    if not sources:
        return table
    shift = ar.guard_noise(len(sources), len(table.block)).T @ pilot.mixing[sources]
    values = np.where(table.latent, table.values, table.values + shift)
    return replace(table, values=values, guessed=table.completed + shift)


def _allowed_lags(lags: Any, fitter: PilotFitter, stride: int, hyper: Hyperparameters) -> int | str:
    """Thinned rows, and the model of the thesis's appendices, are independent by definition."""
    ar.check_lags(lags, fitter.runs)
    if not hyper.standardize and (lags not in ("auto", 0) or fitter.noise == "none"):
        raise ValueError("standardize=False is the thesis's model, which has noise and no lags.")
    if stride > 1 and lags not in ("auto", 0):
        raise ValueError(f"lags={lags} needs consecutive rows, so leave out thin={stride}.")
    return lags if stride == 1 and hyper.standardize else 0


def _stride(thin: Any, block: np.ndarray, channels: int) -> int:
    check_count("thin", thin, also=["auto"])
    if thin == "auto":
        return 1
    fewest = np.bincount(block[::thin], minlength=block.max() + 1).min()
    if len(block) // int(thin) < channels + 2 or fewest < 2:
        raise ValueError(f"thin={thin} leaves too few of the {len(block):,} rows. Lower it.")
    return int(thin)


def _passages(block: np.ndarray, share: float) -> np.ndarray:
    """About that share of each block's rows, in passages from all over it. Unlike every k-th row,
    passages keep the spectra and cannot alias a rhythm."""
    if share >= 1:
        return np.arange(len(block))
    chosen = []
    for rows in np.split(np.argsort(block, kind="stable"), np.cumsum(np.bincount(block))[:-1]):
        wanted = max(share * len(rows), _LEAST_BLOCK_ROWS)
        passage = np.arange(len(rows)) // int(min(_PASSAGE, wanted))
        picks = spread_sample(np.arange(passage[-1] + 1), round(wanted / min(_PASSAGE, wanted)))
        chosen.append(rows[np.isin(passage, picks)])
    return np.sort(np.concatenate(chosen))


def _dependence_left(table: FittedRows, pilot: Pilot, noisy: bool) -> Inflation | None:
    standard, _, covariance = gaussian_completion((table.values - pilot.centre) / pilot.scale)
    white = standard @ pilot.white_basis(covariance)
    for block in range(table.block.max() + 1):  # the model accounts for each block's scale
        white[table.block == block] /= white[table.block == block].std(axis=0).clip(1e-6)
    if not is_serial(white):
        return None
    found = inflation(white, len(pilot.mixing))
    return found if noisy else between_sources(found.mixing, found.typical)
