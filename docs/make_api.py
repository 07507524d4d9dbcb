"""Writes api.md from the docstrings of the public names: python docs/make_api.py"""

import inspect
import pkgutil
import re
from annotationlib import Format
from pathlib import Path

import bica
from bica.row_methods import RowMethods

OTHERS = [
    "base.ICAEstimator",
    "summary.Summary",
    "model.settings.Hyperparameters",
    "sampler.step.ICAStep",
    "studies.simulate.Mixture",
    "studies.nonstationary.simulate_blocks",
    "data.readers.read_table",
    "identify.identifying_form",
    "diagonalise.joint_diagonalise",
    "report.write_report",
]
HEAD = """\
# API reference

`python docs/make_api.py` writes this page from the docstrings, so edit those and not the page.

Data always has a row for each observation and a column for each channel. Every ICA estimator
follows scikit-learn, with `fit`, `transform`, `inverse_transform`, `mixing_`, `components_`,
`mean_` and `n_components_`. These are in the data's units, for sources of unit variance.
"""


def section(title, body):
    """One section of a NumPy docstring, in Markdown."""
    if title == "Examples":
        return f"```pycon\n{body}\n```"
    lines = [f"**{title}**\n"]
    for line in body.splitlines():
        name, colon, kind = line.partition(" : ")
        if not line or line.startswith(" "):
            lines.append(line[2:])
        elif line.endswith("."):  # prose that follows the list
            lines.append(line)
        else:
            lines.append(f"- `{name}`{f' ({kind})' * bool(colon)}\\")
    return re.sub(r"\\(?!\n  )", "", "\n".join(lines))  # no break after a name with no text


def described(name, thing, level):
    signature = inspect.signature(thing, annotation_format=Format.STRING)
    bare = [
        x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"
    ]
    text, *rest = re.split(r"\n\n(\w+)\n-{4,}\n", inspect.getdoc(thing))
    sections = map(section, rest[::2], rest[1::2], strict=True)
    call = f"```text\n{name}{inspect.Signature(bare).format(max_width=88)}\n```"
    return "\n\n".join([f"{'#' * level} {name}", call, text, *sections])


def page():
    names = [name for name in bica.__all__ if name != "plots"]
    names += [f"plots.{name}" for name in bica.plots.__all__] + OTHERS
    links = (f"[`{name}`](#bica{name.replace('.', '').lower()})" for name in names)
    parts = [HEAD, ",\n".join(links) + "\n"]
    for name in names:
        module, _, attribute = f"bica.{name}".rpartition(".")
        thing = getattr(pkgutil.resolve_name(module), attribute)
        parts.append(described(f"bica.{name}", thing, 2) + "\n")
        methods = vars(thing) | (vars(RowMethods) if thing is bica.BICA else {})
        for key, method in methods.items() if inspect.isclass(thing) else ():
            own = inspect.isfunction(method) and method.__module__.startswith("bica")
            if own and method.__doc__ and not key.startswith("_"):
                parts.append(described(f"{attribute}.{key}", method, 3) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
