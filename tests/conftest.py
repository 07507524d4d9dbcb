import os
from pathlib import Path

import pytest
from hypothesis import settings

from bica.pilot.refits import SPLITS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings, whose licences keep them out of the repository."""
    folder = os.environ.get("BICA_DATA")
    if not folder:
        pytest.skip("set BICA_DATA to the folder of real recordings")
    return Path(folder)


@pytest.fixture
def few_refits(monkeypatch):
    """Two refits in place of eight, for tests that make many fits and read no verdict."""
    monkeypatch.setattr("bica.pilot.refits._INTERLEAVED", SPLITS[-1:])
