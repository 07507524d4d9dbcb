"""What `build_model` learned about the data."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Findings:
    """In a form that JSON holds."""

    notes: list[str] = field(default_factory=list)
    stride: int = 1
    inflation: list[Any] | None = None  # the fields of a `serial.Inflation`, in the fitted rows
    evidence: list[tuple[int, float]] = field(default_factory=list)  # of each source count tried
    near_gaussian: list[int] = field(default_factory=list)
    repeatability: list[float] = field(default_factory=list)
    unsettled: list[int] = field(default_factory=list)  # sources whose chains were given up on
    dithered: list[int] = field(default_factory=list)  # sources that their past predicts exactly
    reasons: list[str] = field(default_factory=list)  # for the automatic choices, as sentences
