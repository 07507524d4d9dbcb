import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile

from bica.data.readers import read_table
from bica.data.screening import screen

VALUES = (np.random.default_rng(0).normal(size=(30, 3)) * [1, 10, 3000]).round(4)
FRAME = pd.DataFrame(VALUES, columns=["Fp1", "Rémi", "flow"])
CSV = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CSV.split("\n", 1)
DAYS = pd.date_range("2024-01-01", periods=30).strftime("%d/%m/%Y")


def csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n", **options})


def saved(**options):
    text = io.StringIO()
    np.savetxt(text, VALUES, **options)
    return text.getvalue()


def with_line(number, text):
    lines = CSV.split("\n")
    lines[number - 1] = text
    return "\n".join(lines)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


SAME = {
    "plain": CSV,
    "byte-order mark": "\ufeff" + CSV,
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", " | "),
    "aligned": FRAME.to_string(index=False),
    "decimal commas": csv(FRAME, sep=";", decimal=","),
    "decimal commas, quoted": csv(FRAME, decimal=","),
    "decimal commas and spaces": csv(FRAME, sep=" ", decimal=","),
    "thousands": csv(FRAME.map("{:,}".format)),
    "minus signs": CSV.replace("-", "\N{MINUS SIGN}"),
    "decomposed accent": CSV.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    "titles": "Ward 3, night shift\nRate,250\n\n" + CSV,
    "padded titles": "Results,,\n2024,,\n,,\n" + CSV,
    "title as wide as the table": "My best data\n" + CSV.replace(",", " "),
    "groups above the names": "head,head,chest\n" + CSV,
    "numpy with commas": saved(header=HEADER, delimiter=","),
    "full-width points": CSV.replace(".", "\N{FULLWIDTH FULL STOP}", 3),
    "units": f"{HEADER}\nmV,mV,l/s\n{BODY}",
    "blank rows": CSV.replace("\n", "\n\n,,\n"),
    "trailing separators": CSV.replace("\n", ",,\n"),
    "footnote": CSV + "Source: our lab\n",
    "repeated header": CSV.replace("\n", f"\n{HEADER}\n", 3),
    "numpy": saved(header="made by numpy\nFp1 Rémi flow"),
    "pandas": csv(FRAME.set_axis(np.arange(30)[::-1] ** 2), index=True),
    "R": csv(FRAME.set_axis(range(1, 31)), index=True, index_label=False, sep=" "),
    "dates": csv(FRAME.set_axis(DAYS), index=True, index_label="day"),
    "totals": csv(FRAME.set_axis(DAYS), index=True, index_label="day") + "Total,1,2,3\n",
    "labels with spaces": csv(FRAME.assign(site="Site 1"), sep="\t"),
    "labels with underscores": csv(FRAME.assign(run=[f"{i % 4}_{i}" for i in range(30)])),
    "rounded clock": csv(FRAME.assign(s=(np.arange(30) / 128).round(3))),
    "counter with a jump": csv(FRAME.assign(n=np.r_[0:20, 50:60])),
    "dates as numbers": csv(FRAME.assign(Date=np.r_[20240120:20240132, 20240201:20240219])),
}


@pytest.mark.parametrize("form", SAME)
def test_another_way_of_saving_gives_the_same_table(form, read):
    frame = read(SAME[form]).frame
    assert list(frame) == list(FRAME)
    np.testing.assert_array_equal(frame, VALUES)


@pytest.mark.parametrize(
    "text",
    [BODY, saved(), "A title\n" + BODY, csv(pd.DataFrame(VALUES)), "400,410,420\n" + BODY],
    ids=["bare", "numpy", "title", "positions", "wavelengths"],
)
def test_no_row_is_lost_or_gained_when_the_columns_have_no_words_for_names(text, read):
    np.testing.assert_array_equal(read(text).frame, VALUES)


def test_labels_become_the_index_and_a_note_says_so(read):
    table = read(csv(FRAME.assign(day=DAYS, n=range(30))))
    assert table.frame.index[1] == ("02/01/2024", 1)
    assert "'day'" in table.notes[0]
    assert "'n'" in table.notes[1]


def test_a_rising_measurement_stays_a_channel_and_so_does_a_counter_asked_for(read):
    text = csv(FRAME.assign(rain=np.abs(VALUES[:, 0]).cumsum(), n=range(30)))
    assert list(read(text).frame) == [*FRAME, "rain"]
    assert list(read(text, columns=["n", "FLOW", 0]).frame) == ["n", "flow", "Fp1"]
    assert list(read(text, drop=["rain"], index="Fp1").frame) == ["Rémi", "flow"]


@pytest.mark.parametrize(
    ("text", "message", "cure"),
    [
        (with_line(5, "1,oops,3"), "Line 5 has 'oops' in column 'Rémi'", {"missing": "oops"}),
        (with_line(2, "1,oops,oops"), "Line 2 has 'oops'", {"missing": "oops"}),
        ("1,oops,3\n" + BODY, "Line 1 has 'oops'", {"header": True}),
        (csv(FRAME.assign(v=["low"] * 27 + [1, 2, 3])), "Line 2 has 'low'", {"drop": "v"}),
        (csv(FRAME.assign(v=[f"{v} mV" for v in VALUES[:, 0]])), "mV", {"index": "v"}),
        ("a\tb\n" + "1,234\t5,678\n3,456\t2,000\n" * 6, "group thousands", {"decimal": ","}),
        ("a;b\n" + "1.234;567\n3.456;2.000\n" * 6, "group thousands", {"decimal": "."}),
        ("a;b\n" + "1,5;2.5\n3,5;1.5\n" * 6, "decimal comma", {"drop": "b"}),
        ("7,3,12\n" + BODY, "names or data", {"header": True}),
        (CSV.encode("cp1252"), "`encoding`", {"encoding": "cp1252"}),
        (CSV.encode("utf-16"), "`encoding`", {"encoding": "utf-16"}),
        (CSV + "1,-999,2\n" * 3, "code for a missing value", {"missing": -999}),
        (CSV + "Second table\n" + BODY, "Line 32 is text", {"skip_rows": 32}),
        (CSV.replace(",", ":"), "`separator`", {"separator": ":"}),
        (CSV.replace(".", ","), "3 names but the rows below have 6", None),
        (with_line(5, "1,2").replace(",", " "), "Line 5 has 2 cells", None),
        (with_line(5, "1,2,3,4"), "Line 5 has 4 cells", None),
        (with_line(25, '1,"2,3'), "Line 25.*quotation mark", None),
        ("", "no table", None),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_ambiguous_file_is_refused_and_the_option_settles_it(text, message, cure, read):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert cure is None or len(read(text, **cure).frame) >= 12


LONG = HEADER + "\n" + BODY * 12  # 361 lines, more than bica looks at to find the table
DATED = csv(pd.concat([FRAME.set_axis(DAYS).iloc[:, :2]] * 12), index=True, index_label="day")
WHOLE = "a;b\n" + "".join(f"{i * 7 % 11};{i * 5 % 13}\n" for i in range(360))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG + "1,2\n", "Line 362 has 2 cells"),
        (LONG + "1,2,\n1,2\n", "Line 363 has 2 cells"),
        (LONG + "1,2,3,4\n", "Line 362 has 4 cells"),
        (with_line(2, "1,2,3,4"), "Line 2 has 4 cells"),
        (LONG + "\n1,True,3\n", "Line 363 has 'True'"),
        (LONG + '1,"1,2,3",3\n', "Line 362 has '1,2,3'"),
        (LONG + "1,2\x005,3\n", "Line 362 has '2"),
        (DATED + '"x,1,2\ny,3,4\n"z,5,6\n', "Line 362.*quotation mark"),
        (WHOLE + "1.234;5\n", "group thousands"),
        (WHOLE.replace(";", "\t") + "1,234\t5\n", "group thousands"),
    ],
    ids=lambda value: value[-20:],
)
def test_what_pandas_would_take_in_silence_is_refused(text, message, read):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "more"),
    [
        (LONG, ",,\n"),
        (LONG, "Source: a, b, c, d\n"),
        (DATED, "TOTAL:,1,2\n"),
        (DATED, ' "Total",1,2\n'),
        (DATED, "# paused,1,2\n"),
        ("0,1,2\n" + BODY * 12, "0,1,2\n"),
    ],
    ids=lambda value: value[:8],
)
def test_a_line_that_is_not_data_is_skipped_far_below_the_head(text, more, read):
    pd.testing.assert_frame_equal(read(text + more).frame, read(text).frame)


def test_a_late_cell_settles_the_decimal_mark(read):
    assert list(read(WHOLE + "1.234;2,5\n").frame.iloc[-1]) == [1234, 2.5]
    assert list(read(WHOLE + "1.234;2.5\n").frame.iloc[-1]) == [1.234, 2.5]


def test_labels_and_repeated_names_are_kept_as_written(read):
    table = read(csv(FRAME.set_axis([*"aab"], axis=1).assign(dose=["none", "NA", "high"] * 10)))
    assert list(table.frame) == ["a (0)", "a (1)", "b"]
    assert list(table.frame.index[:3]) == ["none", "NA", "high"]


@pytest.mark.parametrize(
    "text", [LONG, DATED, WHOLE, LONG + "1,2,\n\n"], ids=["plain", "dated", "whole", "gap"]
)
def test_a_regular_file_goes_straight_to_pandas(text, read, monkeypatch):
    monkeypatch.delattr("bica.data.layout.Grid._sifted")
    assert len(read(text).frame) >= 360


def test_missing_codes_match_however_the_number_is_written(read):
    frame = read("a;b\n-200;1,5\n2,5;-200,0\nNA;\n4;x\n", missing=[-200, "x"]).frame
    np.testing.assert_array_equal(frame.fillna(0), [[0, 1.5], [2.5, 0], [0, 0], [4, 0]])


@pytest.mark.parametrize("labels", [None, DAYS, np.arange(30) / 10])
def test_a_file_with_a_row_for_each_channel(labels, read):
    wide = FRAME.T if labels is None else FRAME.set_axis(labels).T
    text = csv(wide, index=True, index_label="channel", header=labels is not None)
    frame = read(text, transpose=True, drop="Fp1").frame
    assert list(frame) == ["Rémi", "flow"]
    np.testing.assert_array_equal(frame, VALUES[:, 1:])
    assert list(frame.index) == list(wide.columns)


@given(st.integers(0, 2**32), st.sampled_from(",;\t "), st.booleans(), st.integers(2, 5))
def test_random_tables_read_back_exactly(tmp_path_factory, seed, separator, named, width):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(25, width)) * 10.0 ** rng.integers(-14, 9, width)
    values[rng.integers(25), rng.integers(width)] = np.nan
    path = tmp_path_factory.mktemp("random") / "table.txt"
    frame, decimal = pd.DataFrame(values).add_prefix("c"), "," if separator == ";" else "."
    path.write_text(csv(frame, sep=separator, decimal=decimal, header=named, na_rep="NA"))
    np.testing.assert_array_equal(read_table(path).frame, values)


def test_gzip_and_npy(read, tmp_path):
    np.testing.assert_array_equal(read(gzip.compress(CSV.encode()), "t.csv.GZ").frame, VALUES)
    np.save(tmp_path / "t.npy", np.c_[np.arange(30), VALUES].T)
    np.testing.assert_array_equal(read_table(tmp_path / "t.npy", transpose=True).frame, VALUES)
    np.save(tmp_path / "t.npy", VALUES.astype(object))
    with pytest.raises(ValueError, match="not a NumPy array of numbers"):
        read_table(tmp_path / "t.npy")


def test_a_workbook_with_two_tables_needs_the_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        (2 * FRAME).to_excel(book, sheet_name="old")
        FRAME.set_axis(pd.date_range("2024", periods=30)).to_excel(
            book, sheet_name="new", startrow=2
        )
    with pytest.raises(ValueError, match=r"'old', 'new'.*`sheet`"):
        read_table(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(read_table(tmp_path / "t.xlsx", sheet="new").frame, VALUES)


def test_wav(read, tmp_path):
    wavfile.write(tmp_path / "t.wav", 8000, VALUES.astype("i2"))
    table = read_table(tmp_path / "t.wav")
    np.testing.assert_array_equal(table.frame * 2**15, VALUES.astype("i2"))
    assert (table.sampling_rate, table.frame.index[8]) == (8000, 0.001)
    with pytest.raises(ValueError, match="damaged"):
        read((tmp_path / "t.wav").read_bytes()[:-12], "cut.wav")


def test_fif(tmp_path):
    mne = pytest.importorskip("mne")
    info = mne.create_info(["a", "b", "eye"], 10, ["eeg", "eeg", "eog"])
    raw = mne.io.RawArray(VALUES.T, info, verbose="error")
    raw.set_annotations(mne.Annotations([1], [0.5], ["BAD"]))
    raw.save(tmp_path / "t_raw.fif", fmt="double", verbose="error")
    table = read_table(tmp_path / "t_raw.fif")
    np.testing.assert_array_equal(table.frame.dropna(), np.r_[VALUES[:10], VALUES[15:]][:, :2])
    assert (table.sampling_rate, table.info["ch_names"]) == (10, ["a", "b"])
    assert read_table(tmp_path / "t_raw.fif", columns=["eye", "a"]).info["ch_names"] == ["eye", "a"]


def test_edf(read):
    pytest.importorskip("mne")
    samples = VALUES[:, :2].astype("<i2")
    general = [("0", 8), ("", 160), ("01.01.24", 8), ("00.00.00", 8), (768, 8), ("", 44), (1, 8)]
    each = [("", 80), ("uV", 8), *[(-32768, 8), (32767, 8)] * 2, ("", 80), (30, 8), ("", 32)]
    fields = [*general, (1, 8), (2, 4), ("a", 16), ("b", 16), *[f for f in each for _ in "ab"]]
    header = "".join(str(value).ljust(width) for value, width in fields)
    table = read(header.encode() + samples.T.tobytes(), "t.edf")
    np.testing.assert_allclose(table.frame[["a", "b"]] * 1e6, samples)
    two_records = header.replace("1       1       2   ", "2       1       2   ")
    assert "file size" in read(two_records.encode() + samples.T.tobytes(), "cut.edf").notes[0]


@pytest.mark.parametrize(
    "ending",
    [
        "csv",
        "csv.gz",
        "csv.xz",
        "xlsx",
        "npy",
        "npz",
        "mat",
        "parquet",
        "wav",
        "edf",
        "fif",
        "set",
        "xls",
    ],
)
def test_a_foreign_file_gives_an_error_that_names_it(ending, read):
    with pytest.raises((ValueError, OSError), match=f"Cannot read .*junk.{ending}"):
        read(np.random.default_rng(0).bytes(2000), f"junk.{ending}")


def test_real_files_read_as_they_are(real_data):
    ecg = read_table(real_data / "foetal_ecg.dat").frame
    np.testing.assert_array_equal(ecg.reset_index(), np.loadtxt(real_data / "foetal_ecg.dat"))
    assert ecg.shape == (2500, 8)
    genes = read_table(real_data / "golub_expression.csv.gz").frame
    assert (genes.shape, genes.index.name, genes.max().max()) == ((7129, 72), "probe", 71369)
    air = read_table(real_data / "AirQualityUCI.csv", missing=-200).frame
    assert (air.shape, air["AH"].iloc[0], air["NMHC(GT)"].isna().sum()) == (
        (9357, 13),
        0.7578,
        8443,
    )
    assert screen(air, allow_missing=True).values.shape == (len(air.dropna(how="all")), 13)
    pytest.importorskip("mne")
    eeg = read_table(real_data / "eeglab_data.set")
    assert (eeg.frame.shape, eeg.sampling_rate) == ((30504, 32), 128)
