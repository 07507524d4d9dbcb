import csv
import errno
import os

import numpy as np
import pandas as pd
import pytest

from bica.data.readers import read_table
from bica.data.writers import atomic_path, write_csv


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    index = pd.MultiIndex.from_arrays([["@a", "-200"], [-1, 2]], names=["+k", None])
    frame = pd.DataFrame({"=1+1": [-0.5, 1.0], "<script>": ["-A1", " =2"]}, index)
    write_csv(frame, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            ["'+k", "", "'=1+1", "<script>"],
            ["'@a", "-1", "-0.5", "'-A1"],
            ["-200", "2", "1.0", "' =2"],
        ]
    assert (frame.columns[0], frame.iloc[0, 1]) == ("=1+1", "-A1")


def test_written_tables_read_back_exactly(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["é, x", "b"])
    for name in ("out.csv", "out.csv.gz"):
        write_csv(frame, tmp_path / name)
        pd.testing.assert_frame_equal(read_table(tmp_path / name).frame, frame, check_names=False)


@pytest.mark.parametrize(
    ("error", "message"),
    [(KeyboardInterrupt(), None), (OSError(errno.ENOSPC, "full"), "fit.nc: the disk is full")],
)
def test_a_failed_write_leaves_only_the_earlier_file(error, message, tmp_path):
    (tmp_path / "fit.nc").write_text("earlier")
    with pytest.raises(type(error), match=message), atomic_path(tmp_path / "fit.nc") as temporary:
        temporary.write_text("half")
        raise error
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("fit.nc", "earlier")]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_permissions_and_links_survive(tmp_path):
    private, link, new, usual = (tmp_path / name for name in ("private", "link", "new", "usual"))
    private.touch(0o600)
    usual.touch()
    link.symlink_to(private)
    for path in (link, new):
        with atomic_path(path) as temporary:
            temporary.write_text("later")
    assert link.is_symlink()
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("later", 0o600)
    assert new.stat().st_mode == usual.stat().st_mode


@pytest.mark.parametrize(("name", "message"), [("no/fit.nc", "does not exist"), ("", "a folder")])
def test_an_impossible_target_is_refused_before_any_work(name, message, tmp_path):
    with pytest.raises(OSError, match=message):
        atomic_path(tmp_path / name).__enter__()
