"""A simulated MEG with 306 sensors, projectors and reference channels, from fit to export.

Run as: python benchmarks/meg.py [REPORT.html]
"""

import sys
import tempfile
from pathlib import Path

import mne
import numpy as np
from scipy import signal

import bica
from bica.report import write_report

RATE, ROWS, SOURCES = 200, 6000, 6


def simulated_meg():
    """Dipoles under a Vectorview helmet, with interference that two projectors remove."""
    rng = np.random.default_rng(0)
    sensors = mne.channels.read_meg_canonical_info("neuromag")
    types = sensors.get_channel_types()
    names = [*sensors.ch_names, "REF 1", "REF 2", "REF 3", "STI 014"]
    info = mne.create_info(names, RATE, [*types, *["ref_meg"] * 3, "stim"])
    for channel, sensor in zip(info["chs"], sensors["chs"], strict=False):
        channel.update(loc=sensor["loc"], coil_type=sensor["coil_type"])
    info["dev_head_t"] = sensors["dev_head_t"] = mne.transforms.Transform("meg", "head")

    places, turns = rng.normal(size=(2, SOURCES, 3))
    places[:, 2] = np.abs(places[:, 2])
    places *= 0.06 / np.linalg.norm(places, axis=1, keepdims=True)
    turns = np.cross(places, turns)
    turns /= np.linalg.norm(turns, axis=1, keepdims=True)
    dipoles = mne.Dipole(np.arange(SOURCES), places, np.ones(SOURCES), turns, np.ones(SOURCES))
    head = mne.make_sphere_model((0, 0, 0), None)
    fields = mne.make_forward_dipole(dipoles, head, sensors)[0]["sol"]["data"]
    poles = 0.95 * np.exp(2j * np.pi * np.linspace(4, 40, SOURCES) / RATE)
    sources = np.array(
        [signal.lfilter([1], np.poly([x, x.conj()]).real, rng.laplace(size=ROWS)) for x in poles]
    )
    sources /= sources.std(axis=1, keepdims=True)

    room = rng.normal(size=(2, ROWS))
    noise = rng.normal(size=(306, ROWS)) + 10 * rng.normal(size=(306, 2)) @ room
    meg = (
        5e-8 * fields @ sources + np.where(np.array(types) == "mag", 2e-14, 5e-13)[:, None] * noise
    )
    references = 1e-12 * rng.normal(size=(3, 2)) @ room
    raw = mne.io.RawArray(np.vstack([meg, references, np.zeros(ROWS)]), info)
    empty_room = mne.io.RawArray(meg - 5e-8 * fields @ sources, mne.pick_info(info, range(306)))
    raw.info["bads"] = [names[4]]
    raw.add_proj(mne.compute_proj_raw(empty_room, n_grad=2, n_mag=2))
    return raw.filter(1, None), sources


def change(before, after):
    """The largest change in any channel, as a share of that channel's sd."""
    before, after = before.get_data(), after.get_data()
    return (np.abs(after - before).max(axis=1) / before.std(axis=1).clip(1e-300)).max()


def main():
    mne.set_log_level("error")
    raw, sources = simulated_meg()
    projected = raw.copy().apply_proj()
    with tempfile.TemporaryDirectory() as folder:
        fit = bica.BICA(
            SOURCES, noise="none", draws=50, tune=50, chains=2, n_jobs=1, random_state=0
        )
        fit.fit(projected).save(path := Path(folder) / "fit.nc")
        fit = bica.load(path)
        bica.to_mne(fit).save(path := Path(folder) / "fit-ica.fif")
        ica = mne.preprocessing.read_ica(path)
    print(f"{len(fit.channel_names_)} channels, rank {len(fit.kept_channels_)}")
    print(*fit.summary().verdict, sep="\n")
    for name, found in [
        ("transform", fit.transform(raw).T),
        ("export", ica.get_sources(raw)[:][0]),
    ]:
        worst = np.abs(np.corrcoef(sources, found)[:SOURCES, SOURCES:]).max(axis=1).min()
        print(f"{name}: the worst source correlates with the truth at {worst:.4f}")
        assert worst > 0.95
    for name, same in [("remove", fit.remove(raw, [])[0]), ("apply", ica.apply(projected.copy()))]:
        print(f"{name}: removing nothing changes a channel by {change(projected, same):.1g} sd")
        assert change(projected, same) < 1e-5  # a FIF file holds projectors in single precision
    cleaned = fit.remove(raw, [0])[0]
    np.testing.assert_array_equal(cleaned.get_data("ref_meg"), raw.get_data("ref_meg"))
    if sys.argv[1:]:
        write_report(fit, sys.argv[1])


if __name__ == "__main__":
    main()
