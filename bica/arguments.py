"""Checks of the arguments that users give, so that one mistake always gets one message."""

import math
from collections.abc import Collection, Hashable
from numbers import Integral, Real
from typing import Any


def check_count(
    name: str, value: Any, least: int = 1, most: float = math.inf, *, also: Collection[Any] = ()
) -> None:
    """Refuse all but a whole number in that range, or one of the words (or None) in `also`."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (least <= value <= most if whole else _is_among(value, also)):
        span = f"from {least} {'up' if most == math.inf else f'to {most:,}'}"
        raise _refusal(name, value, [*map(repr, also), f"a whole number {span}"])


def check_components(value: Any) -> None:
    """Refuse an `n_components` that is not a count, a share of the variance, "auto" or None."""
    if isinstance(value, Real) and not isinstance(value, Integral):
        if not 0 < float(value) < 1:
            raise ValueError(
                "n_components must be a whole number, or a share of the variance between 0 and 1, "
                f"not {value!r}."
            )
    else:
        check_count("n_components", value, also=(None, "auto"))


def check_probability(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not _is_among(value, choices):
        raise _refusal(name, value, [*map(repr, choices)])


def _is_among(value: Any, words: Collection[Any]) -> bool:
    return isinstance(value, Hashable) and value in words


def _refusal(name: str, value: Any, allowed: list[str]) -> ValueError:
    wanted = " or ".join(filter(None, [", ".join(allowed[:-1]), allowed[-1]]))
    return ValueError(f"{name} must be {wanted}, not {value!r}.")
