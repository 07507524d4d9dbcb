import copy
from base64 import b64decode
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from simulated_eeg import eeg_fit
from small_fit import NAMES, small_fit

from bica import report
from bica.cli import main


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder, figures = tmp_path_factory.mktemp("report"), plt.get_fignums()
    small_fit().save(folder / "<i>.nc")
    assert main(["report", str(folder / "<i>.nc"), "--out", str(folder / "fit.html")]) == 0
    assert plt.get_fignums() == figures
    return Page((folder / "fit.html").read_text(encoding="utf-8"))


def test_names_stay_text(page):
    assert not {tag for tag, _ in page.tags} & {"script", "b", "i"}
    assert {*NAMES, "Bayesian ICA of <i>.nc"} <= set(page.texts)


def test_the_page_needs_no_other_file(page):
    links = [value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")]
    assert len(links) == 7 + 2 * page.tags.count(("div", {"class": "panels"})) > 7
    for link in links:
        assert b64decode(link.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")


def test_the_verdict_comes_first_and_the_diagnostics_are_there(page):
    summary, tags = small_fit().summary(), [tag for tag, _ in page.tags]
    assert tags.index("section") < min(tags.index("img"), tags.index("table"))
    assert {*summary.verdict, *summary.notes} <= set(page.texts)
    assert "tail ess" in page.texts and page.texts.count("r hat") == 4


@pytest.mark.parametrize(
    ("converged", "identified", "words", "tone"),
    [
        (True, [True, True], "converged, and every source is identified.", "good"),
        (True, [True, False], "1 of the 2 sources is identified.", "doubtful"),
        (False, [True, True], "did not converge", "doubtful"),
        (False, [False, False], "No source is identified", "doubtful"),
    ],
)
def test_the_headline_follows_the_verdicts(
    converged, identified, words, tone, monkeypatch, tmp_path
):
    fit = copy.copy(small_fit())
    fit.converged_, fit.identified_ = converged, np.array(identified)
    monkeypatch.setattr(report, "_image", lambda fit, name: {})
    monkeypatch.setattr(report, "panel_picture", lambda panel, card: {"name": panel.name})
    report.write_report(fit, tmp_path / "fit.html")
    page = Page((tmp_path / "fit.html").read_text(encoding="utf-8"))
    assert ("section", {"id": "verdict", "class": tone}) in page.tags
    assert any(words in text for text in page.texts)


def test_a_recording_gets_maps_classes_and_a_card_for_each_group(monkeypatch, tmp_path):
    fit = copy.copy(eeg_fit())
    fit.identified_ = np.array([False, True, False])
    fit.verdicts_ = fit.verdicts_.assign(group=[0, 1, 0], variance_share=[0.5, 0.1, 0.2])
    fit.groups_ = pd.DataFrame({"sources": [[0, 2]], "identified": True, "recurrence": 1.0})
    monkeypatch.setattr(report, "_image", lambda fit, name: {})
    report.write_report(fit, tmp_path / "fit.html")
    page = Page((tmp_path / "fit.html").read_text(encoding="utf-8"))
    places = [
        tag["id"] for _, tag in page.tags if "trusted" in tag.get("class", "") and "id" in tag
    ]
    assert places == ["source-1", "group-0"]
    links = [tag["href"] for name, tag in page.tags if name == "a"]
    assert links == ["#source-1", "#source-0", "#source-2"]
    pictures = {tag["alt"] for name, tag in page.tags if name == "img"}
    assert {f"The {x} of group 0" for x in ("eeg map", "spectrum", "whole record")} <= pictures
    assert "70.0% of variance" in page.texts
    assert sum(text.startswith("ICLabel: ") for text in page.texts) == 4


def test_the_methods_paragraph_has_the_fits_own_figures(page):
    assert report.methods_paragraph(small_fit()) in page.texts
    assert "299 of 300 observations of 4 channels." in report.methods_paragraph(small_fit())
    text, ess = report.methods_paragraph(eeg_fit()), int(eeg_fit().convergence_.least_ess)
    for words in [
        "2,000 samples of 11 channels (sampled at 100 Hz, with an average reference)",
        "sources, 3, was fixed",
        "order 2",
        "no noise term",
        "2 chains of 20 draws",
        f"effective sample size {ess},",
        "did not meet",
    ]:
        assert words in text
