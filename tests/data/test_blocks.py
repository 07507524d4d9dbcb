import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bica.data.blocks import block_labels


@given(st.integers(1, 50), st.integers(0, 500))
def test_a_count_gives_consecutive_blocks_of_near_equal_size(count, extra):
    codes, names = block_labels(count, None, count + extra)
    assert names == list(range(count)) == np.unique(codes).tolist()
    assert (np.diff(codes) >= 0).all()
    assert np.ptp(np.bincount(codes)) <= 1


@pytest.mark.parametrize(
    "form", [list, np.array, pd.Categorical, lambda x: pd.Series(x, index=[9, 7, 5, 3, 1])]
)
def test_labels_follow_the_kept_rows_by_position(form):
    codes, names = block_labels(4, form([*"cbaba"]), 5, kept=np.array([1, 2, 3]))
    assert (codes.tolist(), names) == ([0, 1, 0], ["b", "a"])


@pytest.mark.parametrize(
    ("blocks", "labels", "message"),
    [
        (0, None, "whole number"),
        (2.5, None, "whole number"),
        (True, None, "whole number"),
        ([0, 0, 1, 1], None, r"fit\(X, blocks=labels\)"),
        (3, None, "cannot fill 3 blocks"),
        (None, 2, "constructor"),
        (None, [0, 1], "each of the 4 rows"),
        (None, [0, 0, np.nan, None], "Rows 2, 3 have no block label"),
        (None, [*"aaab"], "fewer: 'b'"),
    ],
)
def test_bad_blocks_are_named(blocks, labels, message):
    with pytest.raises(ValueError, match=message):
        block_labels(blocks, labels, 4, min_rows=2)
