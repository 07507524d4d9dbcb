import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

from bica.studies.nonstationary import simulate_blocks

SCRIPT = str(Path(__file__).parents[1] / "examples" / "cocktail_party.py")


@pytest.fixture
def run(monkeypatch):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", [SCRIPT, *map(str, arguments)])
        runpy.run_path(SCRIPT, run_name="__main__")

    return run


def best_correlations(sources, folder):
    voices = [wavfile.read(path)[1] for path in folder.glob("voice_*.wav")]
    sources = [source[: len(voices[0])] for source in sources]
    return np.abs(np.corrcoef(sources, voices)[: len(sources), len(sources) :]).max(axis=1)


def test_a_multichannel_file_is_separated_and_nothing_is_overwritten(run, tmp_path, capsys):
    mixture = simulate_blocks("changing-variance", rows=40_000, random_state=0)
    wavfile.write(tmp_path / "room.wav", 8000, (1000 * mixture.X).astype(np.int16))
    run(tmp_path / "room.wav", "--out", tmp_path / "out")
    assert (best_correlations(mixture.sources.T, tmp_path / "out") > 0.99).all()
    with pytest.raises(SystemExit):
        run(tmp_path / "room.wav", "--out", tmp_path / "out")
    assert "already exists" in capsys.readouterr().err


def test_real_voices_are_recovered(run, real_data, tmp_path):
    paths = sorted(real_data.glob("speech_*.wav"))
    run("--mix", *paths, "--out", tmp_path / "out")
    voices = [wavfile.read(path)[1] for path in paths]
    assert (best_correlations(voices, tmp_path / "out") > 0.999).all()
