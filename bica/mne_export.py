"""A fit as MNE's own ICA object."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bica.data.wording import counted, listed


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
        BICA fitted to a recording knows it already.

    Returns
    -------
    mne.preprocessing.ICA
        Component j is source j. Sources that BICA did not identify are listed in
        ``labels_["unidentified"]``.
    """
    try:
        import mne
    except ImportError as error:
        raise ImportError("to_mne needs MNE. Install it with: pip install mne") from error

    check_is_fitted(fit, "mixing_")
    if info is None and hasattr(fit, "data_"):
        info = fit.data_.info
    if not isinstance(info, mne.Info):
        raise ValueError("Give the recording's mne.Info, as in to_mne(fit, raw.info).")
    places = _places_in(info, fit)
    # `apply` takes channels in the recording's order, and an empty one would spread its NaN.
    channels = [channel for channel in np.argsort(places) if np.isfinite(fit.mean_[channel])]
    info = mne.pick_info(info, places[channels], verbose="error")
    info["projs"].clear()  # the fit saw projected data, and MNE would project it again

    mixing = fit.mixing_[channels]
    scale = _scale_by_type(mixing, np.array(info.get_channel_types()))
    # A full basis, so that what the sources leave unexplained passes through `apply`.
    basis, lengths, rotation = np.linalg.svd(mixing / scale)
    ica = mne.preprocessing.ICA(method="imported_eeglab", verbose="error")
    ica.info, ica.ch_names, ica.current_fit, ica.reject_ = info, info["ch_names"], "raw", None
    ica.n_components = ica.n_components_ = len(lengths)
    ica.n_samples_ = len(fit.kept_rows_)
    ica.pre_whitener_, ica.pca_mean_ = scale, fit.mean_[channels] / scale[:, 0]
    ica.pca_components_ = basis.T
    ica.pca_explained_variance_ = np.pad(lengths**2, (0, len(basis) - len(lengths)))
    ica.mixing_matrix_, ica.unmixing_matrix_ = lengths[:, None] * rotation, rotation.T / lengths
    ica._update_ica_names()
    if hasattr(fit, "identified_"):
        ica.labels_["unidentified"] = np.flatnonzero(~fit.identified_).tolist()
    return ica


def _places_in(info: Any, fit: Any) -> np.ndarray:
    """The position in `info` of each of the fit's channels."""
    names = info["ch_names"]
    if not hasattr(fit, "feature_names_in_"):
        if len(names) != fit.n_features_in_:
            raise ValueError(
                f"The fit has {fit.n_features_in_} unnamed channels and info has {len(names)}. "
                "Give the info of exactly those channels, or fit the Raw or Epochs itself."
            )
        return np.arange(len(names))
    if absent := [name for name in fit.channel_names_ if name not in names]:
        raise ValueError(
            f"info lacks {counted(absent, 'channel')} of the fit: {listed(absent)}. "
            "Give the info of the recording that was fitted."
        )
    return np.array([names.index(name) for name in fit.channel_names_])


def _scale_by_type(mixing: np.ndarray, types: np.ndarray) -> np.ndarray:
    """A column that makes teslas and volts comparable, and keeps the shape of each scalp map."""
    scale = np.array([np.mean(mixing[types == kind] ** 2) ** 0.5 for kind in types])
    return np.where(scale > 0, scale / scale.max(), 1)[:, None]
