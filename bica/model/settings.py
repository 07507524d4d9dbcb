"""The hyperparameters of the model."""

from dataclasses import dataclass

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Hyperparameters:
    """Every hyperparameter of chapter 5 of Eloyan (2010). The defaults scale with the data.

    Attributes
    ----------
    knots : int or array of shape (sources, knots), optional
        How many knots to place from the pilot fit, or the knots themselves. By default their
        number grows with the rows, from 12 to 20.
    bandwidth : float or array, optional
        The kernels' sd, broadcast to (sources, knots). By default it follows the knots' gaps.
    concentration : float, optional
        The Dirichlet parameter alpha of the weights. Small values let a source have gaps. By
        default it is 0.13, or 0.5 with lags or without noise.
    smoothing_shape : float
        Shape of the gamma prior, of rate 1, on the variance that is added to a source's kernels.
    standardize : bool
        Learn an offset and each source's smoothing, and give each source mean 0 and variance 1
        (5.6). False gives the model of the appendices, where only the knots fix the scale.
    noise_variance : (float, float), optional
        Shape and scale of an inverse gamma prior on the noise variance, in the data's units. By
        default the noise sd is half-normal, on the scale of its channels.
    pool_noise : bool
        Where each channel has its own noise sd, learn the level that they vary about, in units of
        the channels' sds. False makes them independent.
    channel_scale : float or array of shape (channels,), optional
        The Normal and LU priors apply to A divided by this. By default it is each channel's sd
        over the root of the number of sources; 1 gives the data's own units.
    mixing_mean : (float, float)
        Mean and sd of the Normal prior's mean (5.3). An sd of 0 fixes it.
    mixing_variance : (float, float)
        Shape and scale of the inverse gamma prior on the Normal prior's variance (5.4).
    lu_sd : float
        The sd of the off-diagonal entries of L and U (5.5).
    lu_diagonal : (float, float)
        Shape and rate of the gamma prior on the size of U's diagonal entries.
    pivot : bool
        Factorise A with its rows and columns in the order that suits the pilot fit. Without
        this, a leading minor near zero is a wall that the chains cannot cross.
    block_tilt_sd : float
        With blocks, the sd of a block's log weights about the source's own.
    block_variance : (float, float)
        With blocks, shape and scale of the inverse gamma prior on the variance of log scales.
    innovation_scale_sd : float
        With lags or without noise, the sd of the normal prior on the log of the innovations' scale.
    """

    knots: int | ArrayLike | None = None
    bandwidth: ArrayLike | None = None
    concentration: float | None = None
    smoothing_shape: float = 0.33
    standardize: bool = True
    noise_variance: tuple[float, float] | None = None
    channel_scale: ArrayLike | None = None
    mixing_mean: tuple[float, float] = (0.0, 0.5)
    mixing_variance: tuple[float, float] = (2.0, 3.0)
    lu_sd: float = 1.5
    lu_diagonal: tuple[float, float] = (2.0, 1.0)
    pivot: bool = True
    block_tilt_sd: float = 1.5
    block_variance: tuple[float, float] = (1.0, 0.02)
    innovation_scale_sd: float = 3.0
    pool_noise: bool = True

    def __post_init__(self) -> None:
        positive = {
            "concentration": () if self.concentration is None else (self.concentration,),
            "smoothing_shape": (self.smoothing_shape,),
            "noise_variance": self.noise_variance or (),
            "mixing_variance": self.mixing_variance,
            "block_tilt_sd": (self.block_tilt_sd,),
            "block_variance": self.block_variance,
            "innovation_scale_sd": (self.innovation_scale_sd,),
            "lu_sd": (self.lu_sd,),
            "lu_diagonal": self.lu_diagonal,
        }
        for name, values in positive.items():
            if not all(0 < value < float("inf") for value in values):
                raise ValueError(f"{name} must be positive, not {getattr(self, name)!r}.")
        if not self.mixing_mean[1] >= 0:
            raise ValueError(f"The sd in mixing_mean must be 0 or more, not {self.mixing_mean[1]}.")
