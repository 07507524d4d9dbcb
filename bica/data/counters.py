"""Telling a column that counts, times or labels the rows from one that measures something."""

import re

import numpy as np

from bica.data.limits import MIN_ROWS

_CLOCK_NAME = re.compile(
    r"(t|time|times|timestamp|date|datetime|year|day|index|id|sample|row|frame|unnamed)([\W_].*)?",
    re.IGNORECASE,
)
_LABEL_NAME = re.compile(
    r"(subj|subject|participant|patient|trial|session|run|block|epoch|condition|group|class|label"
    r"|event|marker|trigger|packet|counter|sequence|seq)[\W_]?(id|no|nr|num|number|index|code)?",
    re.IGNORECASE,
)
_REGULAR = 0.9  # the share of steps that must be alike. The rest may be lost packets or pauses
_LEAST_STEPS = 30  # to tell a jittered clock from values that happen to rise


def labels_rows(column: np.ndarray, name: str) -> bool:
    """Whether a column of floats is a counter, a clock, or the number of each row's group."""
    values = column[np.isfinite(column)]
    # Fewer than four values, or a column of mostly gaps, can be regular by chance.
    if len(values) < max(4, len(column) / 2) or values.min() == values.max():
        return False
    steps = np.diff(values)
    if (values == values.round()).all() and (
        _LABEL_NAME.fullmatch(name) or _numbers_groups(values, steps)
    ):
        return True
    if (steps < 0).sum() > (steps > 0).sum():
        values, steps = -values, -steps
    if steps.min() >= 0 and (_CLOCK_NAME.fullmatch(name) or _is_rounded_line(values, steps)):
        return True
    return bool((steps > 0).mean() >= _REGULAR and (_ticks(steps) or _jitters(values, steps, name)))


def _numbers_groups(values: np.ndarray, steps: np.ndarray) -> bool:
    """Whether whole numbers count round and round, or each stay for one long run of rows."""
    changes = np.flatnonzero(steps)
    moves, reached = steps[changes], values[changes + 1]
    onward = moves == 1
    counts = (onward | (reached == values.min()) & (moves < -1)).all()
    if counts and onward.sum() >= MIN_ROWS:
        return True
    is_held = MIN_ROWS * (len(changes) + 1) <= len(values)
    return bool(is_held and (counts or len({values[0], *reached}) > len(changes)))


def _is_rounded_line(values: np.ndarray, steps: np.ndarray) -> bool:
    line = np.linspace(values[0], values[-1], len(values))
    rounding = max(steps.mean() / 2, steps[steps > 0].min() * (steps.min() == 0))
    return bool(np.count_nonzero(steps) >= MIN_ROWS - 1 and np.abs(values - line).max() <= rounding)


def _ticks(steps: np.ndarray) -> bool:
    """Whether nearly all steps are equal, as in a counter, even one that starts again."""
    return bool(np.isclose(steps, np.median(steps), rtol=1e-3, atol=0).mean() >= _REGULAR)


def _jitters(values: np.ndarray, steps: np.ndarray, name: str) -> bool:
    """Whether steps scatter about one size with no pattern. A quantity that grows, such as a price
    index, has long spells of faster and slower growth."""
    if len(steps) < _LEAST_STEPS or values[-1] <= values[0]:
        return False
    errors = steps / np.median(steps) - 1
    errors = errors[np.abs(errors) < 1]
    if len(errors) < _REGULAR * len(steps):
        return False
    errors -= errors.mean()
    # A sum of independent errors strays this far, in their sds times the root of their number,
    # once in a thousand times (Kolmogorov's law).
    is_steady = np.abs(errors.cumsum()).max() <= 1.95 * np.linalg.norm(errors)
    return bool(is_steady or _CLOCK_NAME.fullmatch(name))
