"""Separate voices: WAV files in, one WAV file for each voice out.

    python examples/cocktail_party.py --mix anna.wav ben.wav cleo.wav --out party
    python examples/cocktail_party.py microphones.wav --out party

With --mix the files are single voices, which are first mixed at random so that the result can be
scored. LibriSpeech, published at https://www.openslr.org/12 under CC BY 4.0, has suitable ones;
convert them from FLAC to WAV. Without --mix, every channel of every file is a microphone. The
mixing must be instantaneous: a room's delays and echoes are outside the model.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from bica import BlockICA
from bica.blockica import METHODS
from bica.data.readers import read_table
from bica.studies.metrics import signal_to_interference


def read_sounds(paths):
    """The files' channels side by side, cut to the shortest, and their sampling rate."""
    sounds = [read_table(path) for path in paths]
    rates = {sound.sampling_rate for sound in sounds}
    if len(rates) > 1 or None in rates:
        raise ValueError("Give WAV files that share one sampling rate.")
    length = min(len(sound.frame) for sound in sounds)
    channels = np.hstack([sound.frame.to_numpy()[:length] for sound in sounds])
    if channels.shape[1] < 2 or not channels.std(axis=0).all():
        raise ValueError("Give at least two channels, none of them silent.")
    return channels, int(rates.pop())


def write_sounds(folder, stem, channels, rate):
    for number, sound in enumerate(channels.T, start=1):
        samples = np.round(30_000 * sound / np.abs(sound).max()).astype(np.int16)
        wavfile.write(folder / f"{stem}_{number}.wav", rate, samples)


def separate(options):
    if options.out.exists():
        raise ValueError(f"{options.out} already exists. Name a new folder with --out.")
    microphones, rate = read_sounds(options.files)
    if options.mix:
        mixing = np.random.default_rng(0).uniform(0.2, 1, size=2 * microphones.shape[1:])
        microphones = (microphones / microphones.std(axis=0)) @ mixing.T

    fit = BlockICA(method=options.method).fit(microphones)

    options.out.mkdir(parents=True)
    write_sounds(options.out, "voice", fit.transform(microphones), rate)
    print(f"Wrote {fit.n_components_} voices to {options.out}")
    if options.mix:
        write_sounds(options.out, "microphone", microphones, rate)
        for name, estimate in [("before", np.eye(len(mixing))), ("after", fit.mixing_)]:
            ratios = signal_to_interference(estimate, mixing)
            print(f"Signal to interference {name}, dB:", *ratios.round(1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--mix", action="store_true", help="the files are unmixed voices")
    parser.add_argument("--method", choices=METHODS, default="covariance")
    parser.add_argument("--out", type=Path, default=Path("party"), help="a new folder")
    try:
        separate(parser.parse_args())
    except (ValueError, OSError) as error:
        parser.error(str(error))
