"""What every ICA estimator shares: checked input, and results for all the user's channels."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from bica.data.recordings import as_fitted, is_recording, is_referenced, with_values
from bica.data.screened import Screened
from bica.data.screening import screen
from bica.data.tables import Table, as_table


class DataWarning(UserWarning):
    """Rows or channels were set aside, or a recording is not prepared as it should be."""


class ICAEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Base of the ICA estimators. A subclass's `fit` calls `_screen`, then `_set_solution`.

    Attributes
    ----------
    mixing_ : ndarray of shape (channels, sources)
    components_ : ndarray of shape (sources, channels)
        The linear unmixing, which gives no weight to a channel that was set aside.
    mean_ : ndarray of shape (channels,)
    n_components_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Present only if the data named its columns with text.
    channel_names_ : list of str
        The names of the channels, or x0, x1, ... With `picks`, only those are channels.
    channel_variance_ : ndarray of shape (channels,)
        In the rows that were kept.
    info_ : mne.Info or None
        Describes the channels, if a recording was fitted.
    index_ : pandas.Index
        Labels of all the rows given to `fit`.
    kept_rows_, kept_channels_ : ndarray of int
        Positions of the rows and channels that were fitted.
    notes_ : list of str
        What was set aside, and why.
    """

    def transform(self, X: Any) -> np.ndarray:
        """Unmix X into sources, (rows, sources). A row with a missing cell gives NaN."""
        kept = self._new_table(X).values[:, self.kept_channels_]
        return (kept - self.mean_[self.kept_channels_]) @ self.components_.T[self.kept_channels_]

    def inverse_transform(self, X: Any) -> Any:
        """Mix sources, (rows, sources), into all the channels. A DataFrame gives a DataFrame."""
        check_is_fitted(self, "mixing_")
        names = list(self.get_feature_names_out())
        if isinstance(X, pd.DataFrame) and set(X.columns) == set(names):
            X = X[names]
        sources = check_array(X, dtype=np.float64, ensure_all_finite="allow-nan")
        if sources.shape[1] != self.n_components_:
            raise ValueError(
                f"inverse_transform needs a column for each of the {self.n_components_} sources, "
                f"not {sources.shape[1]}. To remove a source, set its column to zero."
            )
        return self._labelled_like(X, sources @ self.mixing_.T + self.mean_)

    def _labelled_like(self, X: Any, channels: np.ndarray) -> Any:
        """Values for all channels in the form of X, if that is a DataFrame or a recording."""
        if is_recording(X):
            fitted = as_fitted(X, self.info_)
            names = self.channel_names_ if self._named else self._new_table(fitted).names
            return with_values(fitted, list(names), channels)
        if not isinstance(X, pd.DataFrame):
            return channels
        return pd.DataFrame(channels, index=X.index, columns=self.channel_names_)

    def _screen(self, X: Any, picks: Any = None, allow_missing: bool = False) -> Screened:
        """Check the data given to `fit`, and warn once of whatever is set aside."""
        picks = getattr(self, "picks", None) if picks is None else picks
        count = getattr(self, "n_components", None)
        screened = screen(X, count, picks=picks, allow_missing=allow_missing)
        self._record(screened)
        if screened.notes:
            warnings.warn(" ".join(screened.notes), DataWarning, stacklevel=3)
        return screened

    def _record(self, screened: Screened) -> None:
        """Set the attributes that describe the data."""
        self.channel_names_, self._named = list(screened.channel_names), screened.named
        self._columns = list(screened.columns or screened.channel_names)
        self.n_features_in_ = len(self._columns)
        if screened.named and screened.text_names:
            self.feature_names_in_ = np.array(self._columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self.index_, self.info_ = screened.index, screened.info
        self.kept_rows_ = screened.rows
        self.kept_channels_ = screened.used_channels
        self.channel_variance_ = screened.variances()
        self.notes_ = list(screened.notes)

    def _set_solution(
        self, screened: Screened, mixing: np.ndarray, components: np.ndarray, mean: np.ndarray
    ) -> None:
        """Extend a solution for the kept channels to all the user's channels."""
        self.mixing_ = screened.expansion.T @ mixing
        self.mean_ = mean @ screened.expansion + screened.offset
        self.n_components_ = self._n_features_out = len(components)
        self.components_ = np.zeros((len(components), len(screened.channel_names)))
        self.components_[:, screened.channels] = components
        if screened.reduction is not None:
            self.components_ = components @ screened.reduction.T

    def _new_table(self, X: Any) -> Table:
        """Check data given after `fit`, and return all the channels in the fitted order."""
        check_is_fitted(self, "mixing_")
        names = self.channel_names_
        table = as_table(as_fitted(X, self.info_), names if self._named else None)
        if len(table.names) == self.n_features_in_ != len(names):
            picked = np.isin(self._columns, names)
            table = replace(table, values=table.values[:, picked], names=tuple(names))
        elif len(table.names) != len(names):
            raise ValueError(
                f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input: a column for each channel seen in fit."
            )
        if table.info and self.info_ and is_referenced(self.info_) > is_referenced(table.info):
            raise ValueError(
                "The fitted recording was re-referenced and this one is not, so its sources would "
                "be wrong. Give it the same reference, with set_eeg_reference or "
                "--average-reference."
            )
        return table

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "mixing_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
