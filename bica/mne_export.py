"""A fit as MNE's own ICA object, and what ICLabel makes of it."""

import warnings
from copy import deepcopy
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bica.data.positions import are_placed, with_template_positions
from bica.data.recordings import type_scales
from bica.data.wording import counted, listed

_ICLABEL_CLASSES = (
    *("brain", "muscle artifact", "eye blink", "heart beat"),
    *("line noise", "channel noise", "other"),
)


def to_mne(fit: Any, info: Any = None) -> Any:
    """Export a fit as an `mne.preprocessing.ICA`, for scalp maps, `apply` and `save`.

    MNE unmixes by the pseudo-inverse of the mixing matrix, so `get_sources` is not BICA's
    posterior mean. `apply` subtracts the excluded sources and keeps all else, noise included.

    Parameters
    ----------
    fit : BICA, MICA or BlockICA
        Fitted to data in MNE's units, such as a `Raw` or `Epochs`.
    info : mne.Info, optional
        The recording's. Channels are matched by name, or by position if the fit has no names. A
        fit to a recording knows it already, even after `save` and `load`.

    Returns
    -------
    mne.preprocessing.ICA
        Component j is source j. BICA's verdicts are in ``labels_``, which lists sources under
        "identified", "unidentified", and keys such as "unidentified/unstable" and
        "group 4/identified".
    """
    try:
        import mne
    except ImportError as error:
        raise ImportError("to_mne needs MNE. Install it with: pip install mne") from error

    check_is_fitted(fit, "mixing_")
    info = fit.info_ if info is None else info
    if not isinstance(info, mne.Info):
        raise ValueError("Give the recording's mne.Info, as in to_mne(fit, raw.info).")
    places = _places_in(info, fit)
    # `apply` takes channels in the recording's order, and an empty one would spread its NaN.
    channels = [channel for channel in np.argsort(places) if np.isfinite(fit.mean_[channel])]
    info = mne.pick_info(info, places[channels], verbose="error")
    mixing, mean = fit.mixing_[channels], fit.mean_[channels]
    # ICLabel takes no account of this scale, so it must be the one that MNE would have chosen.
    scale = type_scales(info, mean, fit.channel_variance_[channels])[:, None]
    projectors = (info if fit.info_ is None else fit.info_)["projs"]
    spanned = np.column_stack([mixing, mean])
    info["projs"][:] = [deepcopy(x) for x in projectors if _holds(x, info.ch_names, spanned)]
    info["bads"] = []

    # A full basis, so that what the sources leave unexplained passes through `apply`.
    basis, lengths, rotation = np.linalg.svd(mixing / scale)
    ica = mne.preprocessing.ICA(verbose="error")
    ica.method, ica.fit_params = type(fit).__name__.lower(), {}
    ica.info, ica.ch_names, ica.reject_ = info, info["ch_names"], None
    ica.current_fit = "epochs" if "epoch" in fit.index_.names else "raw"
    ica.allow_ref_meg = "ref_meg" in info.get_channel_types()
    ica.n_components = ica.n_components_ = len(lengths)
    ica.n_samples_, ica.converged_ = len(fit.kept_rows_), getattr(fit, "converged_", None)
    ica.pre_whitener_, ica.pca_mean_ = scale, mean / scale[:, 0]
    ica.pca_components_ = basis.T
    ica.pca_explained_variance_ = np.pad(lengths**2, (0, len(basis) - len(lengths)))
    ica.mixing_matrix_, ica.unmixing_matrix_ = lengths[:, None] * rotation, rotation.T / lengths
    ica._update_ica_names()
    if hasattr(fit, "verdicts_"):
        ica.n_iter_, ica.labels_ = fit.posterior_.sizes["draw"], _verdict_labels(fit)
    else:
        ica.n_iter_ = getattr(fit, "n_iter_", 1)
    return ica


def _holds(projector: Any, names: list[str], spanned: np.ndarray) -> bool:
    """Whether the projector was active, and leaves the fit's maps and mean as they are.

    MNE applies it again, to the export's channels alone. If it was first applied together with a
    channel that has since been left out, that would alter data from which nothing is removed.
    """
    data = projector["data"]
    vectors = pd.DataFrame(data["data"], columns=data["col_names"], dtype=float)
    weights = vectors.reindex(columns=names, fill_value=0).to_numpy()
    left, size = (
        np.linalg.norm(x, axis=1) for x in (weights @ spanned, abs(weights) @ abs(spanned))
    )
    return bool(projector["active"] and weights.any() and (left <= 1e-5 * size).all())


def _verdict_labels(fit: Any) -> dict[str, list[int]]:
    labels = {
        "identified": np.flatnonzero(fit.identified_).tolist(),
        "unidentified": np.flatnonzero(~fit.identified_).tolist(),
    }
    for verdict, sources in fit.verdicts_[~fit.identified_].groupby("verdict").groups.items():
        labels[f"unidentified/{verdict}"] = sources.tolist()
    for group in fit.groups_.itertuples():
        kind = "identified" if group.identified else "unidentified"
        labels[f"group {group.Index}/{kind}"] = list(group.sources)
    return labels


def _places_in(info: Any, fit: Any) -> np.ndarray:
    """The position in `info` of each of the fit's channels."""
    names = info["ch_names"]
    if not fit._named:
        if len(names) != len(fit.channel_names_):
            raise ValueError(
                f"The fit has {len(fit.channel_names_)} unnamed channels and info has "
                f"{len(names)}. Give the info of exactly those channels, or fit the Raw or Epochs "
                "itself."
            )
        return np.arange(len(names))
    if absent := [name for name in fit.channel_names_ if name not in names]:
        raise ValueError(
            f"info lacks {counted(absent, 'channel')} of the fit: {listed(absent)}. "
            "Give the info of the recording that was fitted."
        )
    return np.array([names.index(name) for name in fit.channel_names_])


def iclabel_obstacle(info: Any) -> str | None:
    """Why ICLabel cannot classify a fit to those channels, or None if it can."""
    if info is None or set(info.get_channel_types()) != {"eeg"}:
        return "ICLabel is for recordings of EEG alone"
    if not are_placed(with_template_positions(info)).all():
        return "ICLabel needs a position for every electrode"
    if not (find_spec("mne_icalabel") and (find_spec("onnxruntime") or find_spec("torch"))):
        return "ICLabel is not installed (pip install mne-icalabel onnxruntime)"
    return None


def iclabel_classes(fit: Any) -> pd.DataFrame:
    """ICLabel's probability of each class (columns) for each source (rows) of a BICA fit to EEG.

    ICLabel was trained on recordings with an average reference, filtered from 1 to 100 Hz.
    """
    if obstacle := iclabel_obstacle(fit.info_):
        raise ValueError(f"The sources cannot be classified, because {obstacle}.")
    import mne
    from mne_icalabel.iclabel import iclabel_label_components

    data, info = fit.data_, with_template_positions(fit.info_)
    signals = np.array([data.channel(place) for place in range(len(fit.channel_names_))])
    signals = np.where(np.isnan(signals), fit.mean_[:, None], signals)
    lengths = np.bincount(data.epochs)
    # Its warnings are of the reference, the filter and the method, which the docstring covers.
    with mne.use_log_level("error"), warnings.catch_warnings(action="ignore"):
        if len(lengths) > 1 and (lengths == lengths[0]).all():
            epochs = signals.reshape(len(signals), len(lengths), -1).transpose(1, 0, 2)
            recording = mne.EpochsArray(epochs, info, proj=False)
        else:
            recording = mne.io.RawArray(signals, info)
        chances = iclabel_label_components(recording, to_mne(fit, info), inplace=False)
    return pd.DataFrame(chances, pd.RangeIndex(len(chances), name="source"), _ICLABEL_CLASSES)
