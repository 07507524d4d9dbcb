"""A table's row labels as arrays that a netCDF file can hold, and back."""

import re
import warnings
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd


def stored_level(labels: pd.Index) -> tuple[np.ndarray, list[Any]]:
    """One level's values, with times in UTC, and its name, time zone and unit of time for JSON."""
    zone = getattr(labels, "tz", None)
    values = np.asarray(labels.tz_convert(None) if zone else labels)
    if values.dtype.kind not in "biufMm":
        values = np.array([str(label) for label in labels], dtype=object)
    unit = np.datetime_data(values.dtype)[0] if values.dtype.kind in "Mm" else None
    return values, [None if labels.name is None else str(labels.name), _stored_zone(zone), unit]


def restored_level(values: np.ndarray, name: str | None, zone: Any, unit: Any = None) -> pd.Index:
    labels: Any = pd.Index(values, name=name)
    labels = labels.as_unit(unit) if unit else labels
    return labels.tz_localize("UTC").tz_convert(_restored_zone(zone)) if zone else labels


def _stored_zone(zone: tzinfo | None) -> Any:
    """A region's name, or a fixed offset's seconds and name, which may be any text."""
    if zone is None:
        return None
    if isinstance(zone, ZoneInfo) or zone is UTC or (offset := zone.utcoffset(None)) is None:
        return str(zone)
    return [offset.total_seconds(), zone.tzname(None)]


def _restored_zone(zone: Any) -> Any:
    """Text may be the `str` of a zone from the standard library, dateutil or pytz."""
    if not isinstance(zone, str):
        seconds, name = zone
        return timezone(timedelta(seconds=seconds), *[name] * bool(name))
    if found := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)", zone):
        return timezone(timedelta(seconds=int(found[1])))
    if found := re.fullmatch(r"pytz\.FixedOffset\((-?\d+)\)", zone):
        return timezone(timedelta(minutes=int(found[1])))
    if found := re.fullmatch(r"tzfile\('(?:.*zoneinfo[^/]*/)?(.*)'\)", zone):
        zone = found[1]
    try:
        return pd.Timestamp(0, tz="UTC" if zone == "tzutc()" else zone).tz
    except KeyError, ValueError, OSError:
        warnings.warn(
            f"The fit's time zone, {zone}, is not known here, so its rows' times are given in UTC.",
            stacklevel=2,
        )
        return UTC
