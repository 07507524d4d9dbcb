"""What the draws of either model say about rows of data, in ArviZ's forms."""

import numpy as np
import xarray as xr

from bica.data.limits import require_memory
from bica.model.spec import ModelSpec
from bica.posterior.blocks import GivenRows
from bica.posterior.exact.fit import ExactPosterior
from bica.posterior.labels import without_bias
from bica.posterior.noisy.fit import NoisyPosterior
from bica.posterior.readings import unclipped

RowsPosterior = NoisyPosterior | ExactPosterior
_MOST_WORK = 50_000_000  # draws times rows times sources


def rows_posterior(
    spec: ModelSpec,
    posterior: xr.Dataset,
    n_jobs: int | None,
    unshrinking: np.ndarray | None = None,
) -> RowsPosterior:
    """`unshrinking` matters only to point estimates: see `labels.unshrinking`."""
    unshrinking = np.eye(posterior.sizes["source"]) if unshrinking is None else unshrinking
    if spec.exact is None:
        return NoisyPosterior(spec, posterior, unshrinking, n_jobs or -1)
    return ExactPosterior(spec, spec.exact, posterior, unshrinking)


def fitted_rows(spec: ModelSpec) -> GivenRows:
    rows = spec.rows
    values = unclipped(rows.values, rows.design, spec, 0.5)
    return GivenRows(values, rows.block, spec.order.runs, rows.design)


def thinning(posterior: xr.Dataset, rows: int, draws: int | None) -> slice:
    """Leaves about that many draws in all. By default there are 1000, falling to 100 as the rows
    times the sources rise from 50,000 to 500,000."""
    affordable = int(np.clip(_MOST_WORK // (rows * posterior.sizes["source"]), 100, 1000))
    total = posterior.sizes["chain"] * posterior.sizes["draw"]
    return slice(None, None, -(-total // (draws or affordable)))


def log_likelihood_group(spec: ModelSpec, posterior: xr.Dataset, n_jobs: int | None) -> xr.Dataset:
    """Each fitted row's, with the sources integrated out."""
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], "row": spec.rows.positions}
    size = 8 * posterior.sizes["chain"] * posterior.sizes["draw"] * len(spec.rows.block)
    require_memory(size, "The log-likelihood", "Use fewer draws, or BICA's with_log_likelihood.")
    values = rows_posterior(spec, without_bias(posterior), n_jobs).log_likelihood(fitted_rows(spec))
    return xr.Dataset({"X": ([*coords], values)}, coords)
