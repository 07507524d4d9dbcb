import runpy
import sys
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import stats
from sklearn.decomposition import FastICA

from bica import amari_error, compare, simulate
from bica.studies.rivals import JADE, _pearson_scores
from bica.studies.summaries import box_plot, quantile_table

matplotlib.use("agg")


class Guess:
    """An estimator that owes nothing to scikit-learn."""

    def fit(self, X):
        self.mixing_ = np.eye(X.shape[1])


class Broken:
    def fit(self, X):
        raise RuntimeError("no luck")


def study(**options):
    settings = {"cases": ["I(c)", "II(c)"], "runs": 3, "rows": 400, "random_state": 0}
    settings |= {"bootstrap": 2} | options
    return compare(**settings).drop(columns="seconds")


@pytest.fixture(scope="module")
def results():
    return study()


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_two_cores_give_the_same_table(results, backend):
    with parallel_config(backend=backend):
        pd.testing.assert_frame_equal(study(n_jobs=2), results, check_exact=True)


def test_a_dask_cluster_gives_the_same_table(results):
    distributed = pytest.importorskip("distributed")
    client = distributed.Client(
        processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    )
    with client, parallel_config(backend="dask"):
        pd.testing.assert_frame_equal(study(n_jobs=2), results, check_exact=True)


def test_a_run_does_not_depend_on_the_rest_of_the_study(results):
    expected = results.query("case == 'II(c)' and method == 'FastICA' and run < 2")["error"]
    assert study(methods="FastICA", cases="II(c)", runs=2)["error"].tolist() == expected.tolist()
    assert results["error"].is_unique


def test_any_estimator_on_any_case():
    given = FastICA(fun="cube", tol=1e-10)  # the default can stop at a saddle near its start
    case = partial(simulate, ["uniform", "uniform"], channels=4)
    table = study(methods={"cubic": given}, cases={"mine": case}, rows=5000)
    assert table["error"].max() < 0.05 and table["sir"].min() > 25
    assert given.n_components is None and not hasattr(given, "mixing_")

    guessed = study(methods=[Guess()], cases="I(c)", scaling="thesis")
    exact = amari_error(np.eye(2), [[0.75, 0.5], [0.25, -0.5]], scaling="thesis")
    np.testing.assert_allclose(guessed["error"], exact)
    assert guessed["converged"].isna().all()


def test_a_failure_is_reported_and_ranks_last():
    with pytest.warns(
        UserWarning, match="Broken failed on 3 of 3 data sets: RuntimeError: no luck"
    ):
        table = quantile_table(study(methods=[Broken(), "JADE"], cases="I(c)"))
    assert table["mean rank"].tolist() == [2, 1]
    assert table["unconverged"]["I(c)", "Broken"] == 3


def test_the_table_and_the_box_plots_show_the_medians(results):
    medians = results.groupby(["case", "method"], sort=False)["error"].median()
    np.testing.assert_allclose(quantile_table(results)["50%"], medians)
    drawn = np.concatenate([line.get_ydata() for line in box_plot(results).lines])
    assert np.isin(medians, drawn).all()
    ax = box_plot(results.query("case == 'I(c)'"), reference="MICA")
    assert [label.get_text() for label in ax.get_xticklabels()][:2] == ["FastICA", "Picard"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["ICA"]}, "PearsonICA"),
        ({"methods": [FastICA]}, "instance"),
        ({"methods": [FastICA(), FastICA()]}, "dict"),
        ({"methods": []}, "no methods"),
        ({"cases": ["I(c)", "I(z)"]}, "Unknown case"),
        ({"runs": 0}, "runs"),
        ({"scaling": "unit"}, "scaling"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        study(**options)


@pytest.mark.parametrize("seed", range(3))
def test_jade_finds_the_rotation_with_the_largest_kurtoses(seed):
    """For two sources, JADE's criterion is the squared kurtoses less twice the cross one's."""
    X = simulate("I(c)", random_state=seed).X
    first, second = JADE().fit_transform(X).T
    angles = np.linspace(-np.pi / 4, np.pi / 4, 401)[:, None]
    a, b = (
        (np.cos(turn) * first + np.sin(turn) * second) ** 2 for turn in (angles, angles + np.pi / 2)
    )
    own, other, cross = ((x * y).mean(axis=1) for x, y in [(a, a), (b, b), (a, b)])
    contrast = (own - 3) ** 2 + (other - 3) ** 2 - 2 * (cross - 1) ** 2
    assert abs(angles[contrast.argmax(), 0]) < 0.005
    assert abs(np.mean(first * second)) < 0.005


def test_the_pearson_score_of_a_gamma_source_is_exact():
    law = stats.gamma(25, -5, 0.2)
    values = law.ppf((np.arange(200_000) + 0.5) / 200_000)
    score, slope = _pearson_scores(values[None])
    middle = np.abs(values) < 2
    np.testing.assert_allclose(score[0, middle], 5 - 24 / (values[middle] + 5), atol=0.01)
    assert slope[0] == pytest.approx(25 / 23, rel=0.01)


def run_example(name, arguments, monkeypatch, capsys, tmp_path):
    figure = tmp_path / "figure.png"
    monkeypatch.setattr(sys, "argv", [name, *arguments, "--figure", str(figure)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
    assert figure.stat().st_size > 5000
    return capsys.readouterr().out


def test_the_example_of_the_tables(monkeypatch, capsys, tmp_path):
    arguments = ["--runs", "2", "--jobs", "1"]
    assert "II(c)" in run_example("thesis_tables.py", arguments, monkeypatch, capsys, tmp_path)


def test_the_leukaemia_example(real_data, monkeypatch, capsys, tmp_path):
    output = run_example("thesis_leukaemia.py", [str(real_data)], monkeypatch, capsys, tmp_path)
    assert "86.6%" in output


def test_bootstrap_intervals_cover_and_narrow_with_the_rows():
    case = {"pair": partial(simulate, ["laplace", "uniform"], mixing=[[1, 0.5], [0.2, 1]])}
    short, long = (compare(["FastICA"], case, runs=15, rows=x, random_state=0) for x in (300, 1200))
    both = pd.concat([short, long])
    assert both["coverage"].mean() == pytest.approx(0.9, abs=4 * both["coverage"].sem())
    assert short["width"].mean() / long["width"].mean() == pytest.approx(2, rel=0.25)
    assert quantile_table(long)["coverage"].item() == long["coverage"].mean()
