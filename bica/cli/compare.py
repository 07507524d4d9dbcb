"""`bica compare`."""

from argparse import Namespace

from bica.cli.options import given
from bica.cli.outputs import check_outputs, say
from bica.data.writers import atomic_path, write_csv
from bica.studies.compare import compare
from bica.studies.rivals import METHODS
from bica.studies.summaries import box_plot, quantile_table

_IMAGES = ".png .pdf .svg"


def run(options: Namespace) -> None:
    if options.plot and options.plot.suffix.lower() not in _IMAGES.split():
        raise ValueError(f"--plot must end in one of {_IMAGES}, unlike {options.plot}.")
    check_outputs([(options.csv, ".csv"), (options.plot, _IMAGES)])
    study = given(options, ["methods", "cases", "runs", "rows", "noise", "scaling", "bootstrap"])
    if "methods" in study:
        spelling = {name.lower(): name for name in METHODS}
        study["methods"] = [spelling.get(name.lower(), name) for name in study["methods"]]
    results = compare(
        **study, n_jobs=options.jobs, random_state=options.seed, progressbar=not options.quiet
    )

    say(f"Quantiles of the Amari error (0 is perfect) over {results['run'].nunique()} runs")
    say(quantile_table(results).to_string(float_format="{:.3f}".format).replace("<NA>", "   -"))
    failed = results[results["failure"] != ""]
    for method, failures in failed.groupby("method")["failure"]:
        say(f"{method} failed on {len(failures)} data sets: {failures.iloc[0]}")
    if options.csv:
        write_csv(results.set_index(["case", "run", "method"]), options.csv)
        say(f"Wrote every run to {options.csv}.")
    if len(failed) == len(results):
        raise ValueError("Every fit failed.")
    if options.plot:
        import matplotlib.pyplot as plt

        plt.switch_backend("agg")
        box_plot(results)
        with atomic_path(options.plot) as temporary:
            plt.savefig(temporary, format=options.plot.suffix[1:], dpi=150)
        plt.close()
        say(f"Wrote the box plots to {options.plot}.")
