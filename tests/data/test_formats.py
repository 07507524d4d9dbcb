"""Files that are not text: MATLAB, npz, Parquet, WAV, EDF, FIF and workbooks with formulas."""

import bz2
import lzma
import struct
import zipfile
from decimal import Decimal

import edfio
import mne
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat, wavfile
from simulated_eeg import simulated_eeg

from bica.data.positions import are_placed
from bica.data.readers import read_table

mne.set_log_level("error")
VALUES = np.random.default_rng(0).normal(size=(40, 3)).round(3)
FRAME = pd.DataFrame(VALUES, columns=[*"abc"])
SAMPLES = (1000 * VALUES).astype("i2")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["t.npz", "t.mat"])
def test_the_table_is_found_among_a_files_variables(name):
    def read(variables, **options):
        np.savez(name, **variables) if name == "t.npz" else savemat(name, variables)
        return read_table(name, **options).frame

    others = {"rate": 250, "t": np.arange(40.0), "names": np.array([*"abc"], object)}
    assert_array_equal(read({"X": VALUES, **others}), VALUES)
    assert_array_equal(read({"X": VALUES.T}, transpose=True), VALUES)
    columns = read({**others, **{x: FRAME[x].to_numpy() for x in FRAME}})
    pd.testing.assert_frame_equal(columns, FRAME.rename_axis("t"), check_index_type=False)
    with pytest.raises(ValueError, match=r"'X', 'Y'.*`variable`"):
        read({"X": 2 * VALUES, "Y": VALUES})
    assert_array_equal(read_table(name, variable="Y").frame, VALUES)
    with pytest.raises(ValueError, match="no array of numbers"):
        read({"X": VALUES[:2].astype(object)})


def test_a_field_of_a_matlab_struct():
    savemat("t.mat", {"EEG": {"data": VALUES, "srate": 100}})
    table = read_table("t.mat")
    assert_array_equal(table.frame, VALUES)
    assert "'EEG.data'" in table.notes[0]


@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_a_columnar_file_keeps_its_index_and_its_missing_cells(kind):
    frame = FRAME.set_axis(pd.date_range("2024", periods=40, name="day", tz="UTC"))
    frame.iloc[3, 0] = np.nan
    stored = frame.assign(a=frame.a.astype("Float64"), b=[Decimal(f"{x}") for x in frame.b])
    getattr(stored, f"to_{kind}")(f"t.{kind}")
    pd.testing.assert_frame_equal(read_table(f"t.{kind}").frame, frame, check_freq=False)
    getattr(FRAME.T.rename(columns=str), f"to_{kind}")(f"t.{kind}")
    turned = read_table(f"t.{kind}", transpose=True).frame
    assert list(turned) == [*"abc"] and (turned.to_numpy() == VALUES).all()


@pytest.mark.parametrize(("ending", "library"), [("bz2", bz2), ("xz", lzma)])
def test_compressed_text(ending, library, tmp_path):
    (tmp_path / f"t.csv.{ending}").write_bytes(library.compress(FRAME.to_csv().encode()))
    assert_array_equal(read_table(f"t.csv.{ending}").frame, VALUES)


def test_another_programs_format_is_named_as_such(tmp_path):
    (tmp_path / "t.RData").write_bytes(b"\x1f\x8b\x08\x00")
    with pytest.raises(ValueError, match=r"does not read \.RData files. Use CSV"):
        read_table("t.RData")


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000])
def test_a_streamed_wav(size, tmp_path):
    wavfile.write("t.wav", 8000, SAMPLES)
    wav = bytearray((tmp_path / "t.wav").read_bytes())
    for place in (4, wav.index(b"data") + 4):
        struct.pack_into("<I", wav, place, size)
    (tmp_path / "t.wav").write_bytes(wav)
    assert_array_equal(read_table("t.wav").frame * 2**15, SAMPLES)


def test_several_wavs_are_one_recording():
    wavfile.write("left.wav", 8000, SAMPLES[:, 0])
    wavfile.write("right.wav", 8000, SAMPLES[:35, 1].astype("i4") << 16)
    table = read_table(["left.wav", "right.wav"])
    assert list(table.frame) == ["left", "right"] and "first 35 samples" in table.notes[0]
    assert_array_equal(table.frame * 2**15, SAMPLES[:35, :2])
    wavfile.write("right.wav", 16000, SAMPLES[:, 1])
    with pytest.raises(ValueError, match=r"rates differ.*right\.wav 16000 Hz"):
        read_table(["left.wav", "right.wav"])


def write_edf(signals):
    rng = np.random.default_rng(0)
    edfio.Edf(
        [
            edfio.EdfSignal(rng.normal(size=2 * rate), rate, label=label, physical_dimension=unit)
            for label, rate, unit in signals
        ]
    ).write("t.edf")


def test_only_an_edf_files_eeg_counts_as_eeg_and_its_names_give_positions():
    eeg = ["EEG Fp1-REF", "EEG CZ-REF", "O1..", "t8"]
    others = [("EOG left", 50, "uV"), ("EKG", 50, "mV"), ("SaO2", 1, "%"), ("Belt", 5, "uV")]
    write_edf([*((name, 50, "uV") for name in eeg), *others, ("Position", 50, "deg")])
    table = read_table("t.edf")
    assert list(table.frame) == eeg and are_placed(table.info).all()
    write_edf([("ECG 1", 50, "mV"), ("ECG 2", 50, "mV"), ("SaO2", 1, "%")])
    assert list(read_table("t.edf").frame) == ["ECG 1", "ECG 2"]


def test_a_fif_file_need_not_be_named_for_what_it_holds():
    epochs = mne.make_fixed_length_epochs(simulated_eeg(3)[0], 1, preload=True)
    epochs.save("epochs.fif")
    epochs.average().save("mean.fif")
    assert read_table("epochs.fif").frame.index.names == ["epoch", "time"]
    assert_allclose(read_table("mean.fif").frame.T, epochs.average().data, atol=1e-10)


def test_a_recording_is_filtered_and_referenced_as_mne_does_it():
    raw = simulated_eeg(6)[0].del_proj()
    raw.save("t_raw.fif", fmt="double")
    table = read_table("t_raw.fif", high_pass=1, average_reference=True, montage="spherical_1020")
    raw.filter(1, None).set_eeg_reference().set_montage("spherical_1020")
    assert_allclose(table.frame.T, raw.get_data("eeg"), atol=1e-15)
    assert_allclose(table.info["chs"][0]["loc"][:3], raw.info["chs"][0]["loc"][:3])
    assert table.info["highpass"] == 1
    with pytest.raises(ValueError, match="between 0 and 50 Hz"):
        read_table("t_raw.fif", high_pass=60)


def test_a_formula_without_a_value_is_refused_unless_it_is_a_total_or_gives_empty_text():
    book = openpyxl.Workbook()
    for row in [[*"abc"], *VALUES.tolist(), ["Total", "=SUM(B2:B41)", "=SUM(C2:C41)"]]:
        book.active.append(row)
    book.active["B7"] = '=IF(A7>9,A7,"")'
    book.save("t.xlsx")
    with pytest.raises(ValueError, match="1 formula with no saved value: B7"):
        read_table("t.xlsx")
    with zipfile.ZipFile("t.xlsx") as old, zipfile.ZipFile("computed.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<c r="B7"', b'<c r="B7" t="str"'))
    assert_array_equal(
        read_table("computed.xlsx").frame, np.where(VALUES[5, 1] == VALUES, np.nan, VALUES)
    )
