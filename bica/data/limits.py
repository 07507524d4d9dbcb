"""The sizes that bica accepts, and the refusal of a job that would not fit in memory."""

import psutil

MIN_ROWS = 10
MAX_ROWS = 100_000_000
MAX_CHANNELS = 2048
MAX_SOURCES = 512


def check_shape(n_rows: int, n_channels: int) -> None:
    """Refuse a table with too few rows for its channels, or one past the stated limits."""
    if n_channels > n_rows > 1:
        raise ValueError(
            f"The data has {n_rows:,} rows and {n_channels:,} channels, so it looks transposed: "
            "bica needs a row for each observation and a column for each channel. Pass X.T "
            "(--transpose on the command line), or use more rows or fewer channels."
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
    available = psutil.virtual_memory().available
    if n_bytes > available:
        raise ValueError(
            f"{job} needs about {n_bytes / 1e9:,.2f} GB of memory and only "
            f"{available / 1e9:,.2f} GB is available. {cure}"
        )
