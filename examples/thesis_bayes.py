"""Figure 5.1 of Eloyan (2010): BICA under both priors against FastICA."""

import argparse

import matplotlib.pyplot as plt

from bica import compare
from bica.studies.summaries import box_plot, quantile_table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=10)
parser.add_argument("--jobs", type=int, default=-1)
parser.add_argument("--figure", help="an image file to write, such as figure.png")
options = parser.parse_args()

results = compare(
    ["BICA-LU", "BICA", "FastICA"],
    "thesis",
    runs=options.runs,
    scaling="thesis",
    n_jobs=options.jobs,
    random_state=1,
)
print("Amari error, in the thesis's scaling")
print(quantile_table(results).round(3).to_string())

if options.figure:
    box_plot(results)
    plt.savefig(options.figure)
