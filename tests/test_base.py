import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from bica.base import DataWarning, ICAEstimator


class Whitening(ICAEstimator):
    def __init__(self, n_components=None):
        self.n_components = n_components

    def fit(self, X, y=None):
        screened = self._screen(X)
        mean = screened.values.mean(axis=0)
        _, sizes, axes = np.linalg.svd(screened.values - mean, full_matrices=False)
        mixing = (axes.T * sizes)[:, : self.n_components] / np.sqrt(len(screened.rows))
        self._set_solution(screened, mixing, np.linalg.pinv(mixing), mean)
        return self


@pytest.fixture
def frame():
    values = np.random.default_rng(0).laplace(size=(200, 3)) + np.array([1, 20, 300])
    return pd.DataFrame(values, columns=list("abc"), index=pd.date_range("2020", periods=200))


@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learns_checks():
    check_estimator(Whitening())


def test_results_cover_the_channels_set_aside_and_one_warning_names_them(frame):
    frame = frame.assign(flat=7.0, total=frame.a + frame.b - 3, empty=np.nan)
    with pytest.warns(DataWarning, match="'empty'.*'flat'.*'total'") as caught:
        fit = Whitening().set_output(transform="pandas").fit(frame)
    assert len(caught) == 1
    assert fit.mixing_.shape == fit.components_.T.shape == (6, 3)
    assert list(fit.kept_channels_) == [0, 1, 2]
    sources = fit.transform(frame)
    pd.testing.assert_frame_equal(fit.inverse_transform(sources), frame)
    pd.testing.assert_frame_equal(fit.inverse_transform(sources.iloc[:, ::-1]), frame)


def test_new_channels_are_matched_by_name_or_refused(frame):
    fit = Whitening().fit(frame)
    shuffled = frame[["c", "a", "b"]].assign(label="text")
    np.testing.assert_array_equal(fit.transform(shuffled), fit.transform(frame))
    with pytest.raises(ValueError, match=r"lacks 1 channel seen in fit: 'b'.*'B'"):
        fit.transform(frame.rename(columns={"b": "B"}))


def test_a_refit_on_an_array_forgets_the_names(frame):
    assert not hasattr(Whitening().fit(frame).fit(frame.to_numpy()), "feature_names_in_")


def test_an_incomplete_row_keeps_its_place_and_has_no_sources(frame):
    frame.iloc[5, 1] = np.nan
    with pytest.warns(DataWarning, match="complete rows: 2020-01-06"):
        fit = Whitening().fit(frame)
    assert list(np.flatnonzero(np.isnan(fit.transform(frame)).any(axis=1))) == [5]


def test_works_in_a_cross_validated_pipeline(frame):
    pipeline = make_pipeline(StandardScaler(), Whitening(), LinearRegression())
    scores = cross_val_score(pipeline.set_output(transform="pandas"), frame, frame.a - frame.c)
    np.testing.assert_allclose(scores, 1)
