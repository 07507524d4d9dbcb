"""`bica clean`, and the same step at the end of `bica fit --cleaned`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from bica.cli.options import ARTEFACTS, READING, given
from bica.cli.outputs import check_outputs, say
from bica.data.readers import FileTable, read_table
from bica.data.wording import listed
from bica.data.writers import atomic_path, write_csv
from bica.mne_export import iclabel_classes, iclabel_obstacle

_SURE = 0.8  # the least probability from ICLabel at which a source is removed by its class


def run(options: Namespace) -> None:
    from bica.estimator import load

    fit, table = load(options.fit), read_table(options.file, **given(options, READING))
    check_outputs([cleaned_output(options.out, table)], *options.file, options.fit)
    check_removal(options.remove, fit.info_)
    say(*table.notes)
    write_cleaned(fit, table, options.remove, options.out)


def cleaned_output(path: Path | None, table: FileTable) -> tuple[Path | None, str]:
    """The output, for `check_outputs`."""
    ending = ".csv" if table.recording is None else ".fif"
    if path is not None and path.suffix != ending:
        raise ValueError(f"The cleaned data is written as {ending}, so name it so, unlike {path}.")
    return path, ending


def check_removal(wanted: list[str] | None, info: Any) -> None:
    if all(word.isdecimal() for word in wanted or ARTEFACTS):
        return
    if obstacle := iclabel_obstacle(info):
        raise ValueError(
            f"Sources cannot be removed by their class, because {obstacle}. Choose them in the "
            "report, and give their numbers to: bica clean FIT.nc FILE --remove 0,3"
        )


def write_cleaned(fit: Any, table: FileTable, wanted: list[str] | None, path: Path) -> None:
    exclude = _excluded(fit, wanted or list(ARTEFACTS))
    if table.recording is None:
        cleaned = table.frame.copy()
        cleaned.update(fit.remove(table.frame, exclude)[0])
        write_csv(cleaned.rename_axis("row") if cleaned.index.names == [None] else cleaned, path)
    else:
        _save_recording(fit.remove(table.recording, exclude)[0], path)
    removed = f"source{'s' * (len(exclude) > 1)} {', '.join(map(str, exclude))}"
    say(f"Removed {removed if exclude else 'nothing'}, and wrote the cleaned data to {path}.")


def _excluded(fit: Any, wanted: list[str]) -> list[int]:
    """The sources that were numbered, and the trusted ones that ICLabel puts in a class named."""
    from bica.plots.ranking import ranked_cards

    exclude = {int(word) for word in wanted if word.isdecimal()}
    if beyond := sorted(exclude - set(range(fit.n_components_))):
        raise ValueError(
            f"--remove names source {listed(beyond, '{}')}, but the fit's are numbered from 0 to "
            f"{fit.n_components_ - 1}."
        )
    trusted = [card.sources for card in ranked_cards(fit) if card.trusted]
    if classes := [ARTEFACTS[word] for word in wanted if word in ARTEFACTS]:
        chance = iclabel_classes(fit)[classes].sum(axis=1)
        sure = set(chance.index[chance >= _SURE])
        exclude.update(*(sources for sources in trusted if sure.issuperset(sources)))
        if left := sorted(sure - exclude):
            say(
                f"ICLabel also takes {listed(left, '{}')} for artefacts. They were kept, because "
                "they are not identified apart from other sources."
            )
    whole = set().union(*(sources for sources in trusted if exclude.issuperset(sources)))
    if doubtful := sorted(exclude - whole):
        say(f"Warning: {listed(doubtful, '{}')} may hold parts of sources that you are keeping.")
    return sorted(exclude)


def _save_recording(recording: Any, path: Path) -> None:
    import mne

    # MNE would split a larger file into parts that name each other, which renaming would break.
    if 4 * recording.get_data(picks=[0]).size * len(recording.ch_names) > 2e9:
        raise ValueError("The cleaned recording passes FIF's limit of 2 GB. Use BICA.remove.")
    with atomic_path(path) as temporary, mne.use_log_level("error"):
        recording.save(temporary, overwrite=True)
