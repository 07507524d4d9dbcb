"""WAV files: one with several channels, or several that were recorded together."""

import io
import struct
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bica.data.limits import require_memory
from bica.data.tables import default_names
from bica.data.wording import listed, parsing

_UNKNOWN_SIZE = 0x7FFF0000  # a program that streams writes 0, or at least this, for a length


def read_sounds(paths: Sequence[Path]) -> tuple[pd.DataFrame, float, list[str]]:
    """The channels of all the files side by side, their sampling rate, and notes."""
    size = sum(path.stat().st_size for path in paths)
    require_memory(12 * size, "Reading it", "Use a shorter excerpt.")
    rates, sounds = zip(*map(_read_wav, paths), strict=True)
    if len(set(rates)) > 1:
        each = [f"{path.name} {rate} Hz" for path, rate in zip(paths, rates, strict=True)]
        raise ValueError(f"The sampling rates differ ({listed(each, '{}')}). Resample them alike.")
    lengths, notes = [*map(len, sounds)], []
    if min(lengths) < max(lengths):
        notes.append(
            f"The files differ in length ({listed(lengths, '{:,}')} samples). They were taken to "
            f"start together, and the first {min(lengths):,} samples of each were read."
        )
    names = list(default_names(sounds[0].shape[1]))
    if len(paths) > 1:
        is_distinct = len({path.stem for path in paths}) == len(paths)
        names = [
            (path.stem if is_distinct else str(path)) + f" {channel}" * (sound.shape[1] > 1)
            for path, sound in zip(paths, sounds, strict=True)
            for channel in range(sound.shape[1])
        ]
        if len(set(names)) < len(names):
            raise ValueError("The same file is given twice.")
    values = np.hstack([sound[: min(lengths)] for sound in sounds])
    times = pd.Index(np.arange(len(values)) / rates[0], name="time")
    return pd.DataFrame(values, times, names, copy=False), float(rates[0]), notes


def _read_wav(path: Path) -> tuple[int, np.ndarray]:
    from scipy.io import wavfile

    with parsing("a WAV file", path.name), warnings.catch_warnings():
        warnings.simplefilter("ignore", wavfile.WavFileWarning)  # tags and the like
        warnings.filterwarnings("error", "Reached EOF")
        rate, samples = wavfile.read(io.BytesIO(_with_lengths(bytearray(path.read_bytes()))))
        values = samples.reshape(len(samples), -1).astype(float)
    if samples.dtype.kind in "iu":
        full_scale = 2.0 ** (8 * samples.dtype.itemsize - 1)
        values = values / full_scale - (samples.dtype.kind == "u")
    return rate, values


def _with_lengths(wav: bytearray) -> bytearray:
    """Fill in the lengths that a program could not know when it wrote the header to a pipe."""
    start, frame = 12, 1
    while wav.startswith(b"RIFF") and start + 8 <= len(wav):
        kind, size = struct.unpack_from("<4sI", wav, start)
        start += 8
        if kind == b"fmt ":
            [frame] = struct.unpack_from("<H", wav, start + 12)
        if kind == b"data":
            present = (len(wav) - start) // frame * frame
            if size == 0 or size >= max(_UNKNOWN_SIZE, present + frame):
                struct.pack_into("<I", wav, start - 4, present)
                struct.pack_into("<I", wav, 4, start + present - 8)
            break
        start += size + size % 2
    return wav
