"""The manual's snippets, the examples, the layers of imports and the saved format."""

import ast
import doctest
import importlib
import re
import runpy
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from memory_fits import record

import bica
from bica.sampler.run import Runner

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::bica.base.DataWarning"
)
ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if SNIPPET.search(page.read_text())
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("bica/**/*.py")
}
LAYERS = [
    {"matrices", "compiling", "arguments", "lbfgs"},
    {"densities", "data", "autoregression", "gaps", "covariates"},
    {"mica", "blockica", "diagonalise", "scatter", "identify", "base"},
    {"model"},
    {"pilot"},
    {"likelihood"},
    {"sampler"},
    {"posterior"},
    {"trust"},
    {"inference", "summary", "row_methods"},
    {"estimator"},
    {"cli", "group", "report", "plots", "mne_export", "studies", "__main__", "__init__"},
]


@pytest.fixture
def brief(monkeypatch, tmp_path, few_refits):
    """An empty working folder, and a small budget: these tests check that the code runs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Runner, "budget", lambda runner: 20)
    monkeypatch.setattr("bica.inference.default_tune", lambda large: 10)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_snippets_run(page, brief):
    code = "\n".join(SNIPPET.findall(page.read_text()))
    names = {}
    exec(compile(code, str(page), "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize(
    "command",
    [
        "examples/sampling_script.py",
        "examples/arviz_diagnostics.py",
        "examples/overview.py",
        "examples/thesis_bayes.py --runs 2 --jobs 1",
        "examples/foetal_ecg.py DATA/foetal_ecg.dat",
        "examples/blink_removal.py DATA/eeglab_data.set --quick",
        "examples/structural_var.py DATA/svars_usa.csv",
        "examples/sugar_spectra.py DATA/carbs_mixtures.csv",
        "examples/source_regression.py",
        "models/sparse_prior.py",
    ],
)
def test_examples_run(command, brief, monkeypatch, request, capsys):
    script, *arguments = command.split()
    if "DATA" in command:
        arguments[0] = arguments[0].replace("DATA", str(request.getfixturevalue("real_data")))
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    runpy.run_path(str(ROOT / script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("name", [x for x, path in MODULES.items() if ">>>" in path.read_text()])
def test_docstring_examples_hold(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed


def test_the_api_reference_is_that_of_the_docstrings():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    assert page == (ROOT / "docs" / "api.md").read_text("utf-8"), "Run python docs/make_api.py"


def imported_modules(path):
    """The modules of bica that a file imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(path.read_text())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            names = [name if name in MODULES else node.module for name in inner]
        yield from (name for name in names if name in MODULES)


def test_imports_run_one_way():
    level = {name: at for at, layer in enumerate(LAYERS) for name in layer}
    levels = {name: level[(name + ".__init__").split(".")[1]] for name in MODULES}
    imports = {name: set(imported_modules(path)) for name, path in MODULES.items()}
    assert not [(a, b) for a in imports for b in imports[a] if levels[b] > levels[a]]
    imports["bica"] = set()  # it imports its public names only when they are used
    TopologicalSorter(imports).prepare()  # raises if there is a cycle within a layer


def test_no_two_classes_share_a_name():
    nodes = [node for path in MODULES.values() for node in ast.parse(path.read_text()).body]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert not [name for name, count in names.items() if count > 1]


def test_format_version_1_opens():
    """The file is a short fit of simulate("thesis", rows=200, random_state=0)."""
    fit = bica.load(ROOT / "tests" / "fits" / "version-1.nc")
    data = bica.simulate("thesis", rows=200, random_state=0)
    assert bica.amari_error(fit.mixing_, data.mixing) < 0.1
    np.testing.assert_allclose(
        fit.inverse_transform(fit.transform(fit.data_.values)), data.X, atol=0.5
    )
    assert "2 sources in 2 channels" in str(fit.summary())
    assert "A" in fit.model_.named_vars


def test_format_version_1_opens_with_gaps_blocks_lu_thinning_and_widening():
    """The score is the one that bica 0.1.0 gave for this file."""
    fit = bica.load(ROOT / "tests" / "fits" / "version-1-awkward.nc")
    assert fit.score(fit.data_.values) == pytest.approx(-5.007960185)
    for words in ("One row in every 2", "widens", "cells are missing"):
        assert any(words in note for note in fit.summary().notes)
    assert "block_tilt" in fit.model_.named_vars and "variance_a" not in fit.model_.named_vars
    assert np.isfinite(bica.sample(fit.model_, draws=5, tune=5)["posterior"]["A"]).all()


def test_format_version_2_opens():
    """The file is a short fit, with 2 lags and no noise, of the record below."""
    fit = bica.load(ROOT / "tests" / "fits" / "version-2.nc")
    data = record(m=2, n=2, missing=0.05, epochs=True, rows=300)
    assert (fit.lags_, fit.noise_) == (2, "none")
    assert bica.amari_error(fit.mixing_, data.mixing) < 0.1
    np.testing.assert_allclose(fit.inverse_transform(fit.transform(data.complete)), data.complete)
    assert (fit.impute(data.X) - data.complete).to_numpy()[data.X.isna()].std() < 0.7
    assert fit.score(data.X) > fit.score(data.X.sample(frac=1, random_state=0))
    assert "memory of 2 rows" in str(fit.summary())
    assert {"filter", "gaps"} <= fit.model_.named_vars.keys()


def test_format_version_3_opens():
    """The file is a short fit of 600 rows, with a clipped channel and a changed loading."""
    fit = bica.load(ROOT / "tests" / "fits" / "version-3.nc")
    assert fit.spec_.rows.gauges.high[0] == 1.5
    assert fit.assumptions_["matters"]["steady mixing"]
    assert "mixing changes" in str(fit.summary())
    assert np.isfinite(fit.transform(fit.data_.values)).all()
