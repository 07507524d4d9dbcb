"""The sizes that bica accepts, and the refusal of a job that would not fit in memory."""

from collections.abc import Iterator
from pathlib import Path

import psutil

MIN_ROWS = 10
MAX_ROWS = 100_000_000
MAX_CHANNELS = 2048
MAX_WIDE_CHANNELS = 10_000  # in a table that is reduced because it has too few rows for them
MAX_SOURCES = 512

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# In each version of Linux's control groups: the folder, the files of the limit and of the use, and
# the part of that use which is only a cache of files.
_GROUP_FILES = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def check_shape(n_rows: int, n_channels: int, count: int | None = None) -> None:
    """Refuse a table with too few rows for its channels, or one past the stated limits.

    Given a `count` of sources, the rows only have to be enough for those.
    """
    if count and rows_needed(count) <= n_rows < rows_needed(n_channels) <= MAX_WIDE_CHANNELS + 2:
        return
    if n_channels > n_rows > 1:
        raise ValueError(
            f"The data has {n_rows:,} rows and {n_channels:,} channels, so it looks transposed: "
            "bica needs a row for each observation and a column for each channel. Pass X.T "
            "(--transpose on the command line). If it is the right way round, give a whole number "
            f"as n_components, with at least {MIN_ROWS} rows and two more than that number, and at "
            f"most {MAX_WIDE_CHANNELS:,} channels."
        )
    if n_rows < rows_needed(n_channels):
        raise ValueError(
            f"Too few rows: n_samples={n_rows}, and {n_channels:,} channel(s) need at least "
            f"{rows_needed(n_channels)}. Give more rows, with one row for each observation."
        )
    if n_rows > MAX_ROWS:
        raise ValueError(
            f"The data has {n_rows:,} rows and the limit is {MAX_ROWS:,}. Fit every "
            f"k-th row, X[::{n_rows // MAX_ROWS + 1}], and then transform them all."
        )
    if n_channels > MAX_CHANNELS:
        raise ValueError(
            f"The data has {n_channels:,} channels and the limit is {MAX_CHANNELS:,}. "
            "Pick fewer channels, or reduce them with PCA first."
        )


def rows_needed(n_channels: int) -> int:
    """The fewest rows that leave a centred table of full rank with a row to spare."""
    return max(MIN_ROWS, n_channels + 2)


def require_memory(
    n_bytes: float, job: str = "This job", cure: str = "Use fewer rows, channels or sources."
) -> None:
    """Refuse at once a job that needs more memory than is available."""
    if not n_bytes:
        return
    available = max(0, min(psutil.virtual_memory().available, *_room_under_limits(), n_bytes))
    if n_bytes > available:
        raise ValueError(
            f"{job} needs about {n_bytes / 1e9:,.2f} GB of memory and only "
            f"{available / 1e9:,.2f} GB is available. {cure}"
        )


def _room_under_limits() -> Iterator[int]:
    """The bytes left under `ulimit`, and under each limit of a container or a cluster's job."""
    if not psutil.LINUX:
        return
    process = psutil.Process()
    used = process.memory_info()
    for kind, size in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - size
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, place = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        root, most, use, cached = _GROUP_FILES[controller]
        own = Path(place.lstrip("/"))
        for group in (_GROUPS / root / folder for folder in (own, *own.parents)):
            try:
                room = int((group / most).read_text()) - int((group / use).read_text())
            except OSError, ValueError:  # the group has no limit, or is hidden from this process
                continue
            statistics = group / "memory.stat"
            words = statistics.read_text().split() if statistics.exists() else []
            yield room + (int(words[words.index(cached) + 1]) if cached in words else 0)
