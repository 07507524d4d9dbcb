"""From a user's table to a PyMC model: count the sources, thin the rows, fit the pilot."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm

from bica.data.blocks import block_labels
from bica.data.screened import Screened
from bica.data.screening import screen
from bica.model.count import source_evidence
from bica.model.gaps import gaussian_completion
from bica.model.graph import Table, assemble
from bica.model.pilot import Pilot, PilotFitter, near_gaussian
from bica.model.priors import Prior
from bica.model.serial import Inflation, inflation, is_serial
from bica.model.settings import Hyperparameters

_LEAST_THINNED_ROWS = 200
_LEAST_ROWS_PER_ENTRY = 12  # of the unmixing; with fewer, chance optima rival the real ones
_LEAST_BLOCK_ROWS = 10
_MOST_CELLS = 12_000_000  # in a chain's tiles; a gradient then takes about 50 ms


@dataclass(frozen=True)
class Findings:
    """What `build_model` learned about the data, in a form that JSON holds."""

    notes: list[str] = field(default_factory=list)
    stride: int = 1
    inflation: list[Any] | None = None  # the fields of a `serial.Inflation`, in the fitted rows
    evidence: list[tuple[int, float]] = field(default_factory=list)  # of each source count tried
    near_gaussian: list[int] = field(default_factory=list)
    repeatability: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Record:
    """Travels with a model, as `model.record`."""

    findings: Findings
    hyper: Hyperparameters
    builtin: list[str] | None  # the model's variables as built, unless the prior is the user's


def build_model(
    X: Any,
    n_components: int | str | None = None,
    *,
    prior: Prior = "normal",
    noise: str = "auto",
    blocks: Any = None,
    thin: int | str = "auto",
    random_state: Any = None,
    **hyperparameters: Any,
) -> pm.Model:
    """The noisy ICA model of X, for `bica.sample` or any of PyMC's samplers.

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
    noise : "auto", "shared" or "channel"
        One noise sd, or one for each channel. "auto" is the latter, given three or more channels,
        if there are fewer sources or the data show unequal noise. Otherwise it is one sd for
        channels of comparable scale.
    blocks : int or array of shape (rows,), optional
        Let each source's scale and weights vary between blocks of rows: this many consecutive
        ones, or those that one label for each row gives.
    thin : "auto" or int
        Fit every `thin`-th row. "auto" thins by the autocorrelation time, and to at most
        12 million / (channels + 2 sources) rows. Either way `sample` widens the draws by whatever
        serial dependence is left.
    random_state : int or numpy.random.Generator, optional
        For the pilot fit.
    **hyperparameters
        Any field of `bica.model.settings.Hyperparameters`.

    Returns
    -------
    pymc.Model
        Its variables are listed in docs/model.md.
    """
    hyper = Hyperparameters(**hyperparameters)
    if thin != "auto" and not (isinstance(thin, Integral) and int(thin) >= 1):
        raise ValueError(f"thin must be 'auto' or a whole number from 1 up, not {thin!r}.")
    data = X if isinstance(X, Screened) else screen(X, n_components, allow_missing=True)
    block = row_blocks(data, *((blocks, None) if np.ndim(blocks) == 0 else (None, blocks)))[0]
    fitter = PilotFitter(data, block, noise, np.random.default_rng(random_state))
    rank = data.values.shape[1]
    m = rank if n_components in (None, "auto") else int(n_components)  # type: ignore[arg-type]

    evidence: dict[int, float] = {}
    if n_components == "auto":
        # Counting needs the stride before there is a pilot; principal components stand in.
        leading = np.linalg.eigh(fitter.correlation)[1][:, -8:] / fitter.scale[:, None]
        evidence = source_evidence(fitter, _stride(thin, fitter.completed @ leading, rank, block))
        m = max(evidence, key=evidence.__getitem__)
    pilot = fitter.pilot(m)
    stride = _stride(thin, pilot.sources(fitter.completed), rank, block)

    kept = slice(None, None, stride)
    table = _table(data, fitter.completed, kept, block[kept])
    model = assemble(table, pilot, fitter.tested_groups(pilot, kept), prior, hyper)
    pilot = stored_pilot(model_data(model))  # relabelled, under a user's prior
    left = _dependence_left(table, pilot)
    findings = Findings(
        notes=list(data.notes),
        stride=stride,
        inflation=left and [np.asarray(part).tolist() for part in left],
        evidence=list(evidence.items()),
        near_gaussian=near_gaussian(fitter.gains(pilot, kept) / (left.typical if left else 1)),
        repeatability=fitter.repeatability(pilot).tolist(),
    )
    return with_record(model, findings, prior, hyper)


def row_blocks(data: Screened, count: Any, labels: Any) -> tuple[np.ndarray, list[Any]]:
    """Each kept row's block, numbered from 0, and the blocks' labels."""
    if count is None and labels is None:
        return np.zeros(len(data.rows), int), [0]
    return block_labels(count, labels, len(data.index), kept=data.rows, min_rows=_LEAST_BLOCK_ROWS)


def rebuild_model(
    data: Screened,
    constants: Mapping[str, np.ndarray],
    prior: Prior,
    hyper: Hyperparameters,
    findings: Findings,
) -> pm.Model:
    """The model of an earlier fit, from the constants stored with its draws."""
    kept = slice(None, None, findings.stride)
    block = constants.get("row_block", 0 * data.rows[kept]).astype(int)
    table = _table(data, gaussian_completion(data.values)[0], kept, block)
    hyper = replace(
        hyper,
        knots=constants["raw_knots"],
        bandwidth=constants["raw_bandwidth"],
        concentration=float(constants["concentration"]),
    )
    groups = constants["noise_group"].astype(int)
    model = assemble(table, stored_pilot(constants), groups, prior, hyper)
    return with_record(model, findings, prior, hyper)


def with_record(
    model: pm.Model, findings: Findings, prior: Prior, hyper: Hyperparameters
) -> pm.Model:
    model.record = Record(findings, hyper, None if callable(prior) else list(model.named_vars))
    return model


def model_data(model: pm.Model) -> dict[str, np.ndarray]:
    return {variable.name: variable.get_value() for variable in model.data_vars}


def _table(data: Screened, completed: np.ndarray, kept: slice, block: np.ndarray) -> Table:
    return Table(data.values[kept], completed[kept], data.rows[kept], data.kept_names, block)


def stored_pilot(constants: Mapping[str, np.ndarray]) -> Pilot:
    return Pilot(*(constants[f"pilot_{item.name}"] for item in fields(Pilot)))


def _stride(thin: int | str, sources: np.ndarray, channels: int, block: np.ndarray) -> int:
    rows, m = sources.shape
    if thin == "auto":
        least = max(_LEAST_THINNED_ROWS, _LEAST_ROWS_PER_ENTRY * m**2, 4 * channels)
        longest = min(rows // least, np.bincount(block).min() // _LEAST_BLOCK_ROWS)
        stride = min(round(inflation(sources, m).typical), longest) if is_serial(sources) else 1
        stride = max(stride, -(-rows * (channels + 2 * m) // _MOST_CELLS))
    else:
        stride = int(thin)
    stride = max(int(stride), 1)
    fewest = np.bincount(block[::stride], minlength=block.max() + 1).min()
    if rows // stride >= channels + 2 and fewest >= 2:
        return stride
    if thin == "auto":  # blocks that take turns, in step with the stride
        return 1
    raise ValueError(f"thin={thin} leaves too few of the {rows:,} rows. Lower it.")


def _dependence_left(table: Table, pilot: Pilot) -> Inflation | None:
    standard, _, covariance = gaussian_completion((table.values - pilot.centre) / pilot.scale)
    white = standard @ pilot.white_basis(covariance)
    for block in range(table.block.max() + 1):  # the model accounts for each block's scale
        white[table.block == block] /= white[table.block == block].std(axis=0).clip(1e-6)
    return inflation(white, len(pilot.mixing)) if is_serial(white) else None
