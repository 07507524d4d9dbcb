"""Tables 4.1 and 4.2 and Figures 4.1 and 4.2 of Eloyan (2010): MICA against three rivals."""

import argparse

import matplotlib.pyplot as plt

from bica import compare
from bica.studies.metrics import log_efficiency
from bica.studies.summaries import box_plot, paired_errors, quantile_table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=200)
parser.add_argument("--jobs", type=int, default=-1)
parser.add_argument("--figure", help="an image file to write, such as figure.png")
options = parser.parse_args()

results = compare(
    ["MICA", "FastICA", "JADE", "PearsonICA"],
    ["I(a)", "I(b)", "I(c)", "II(a)", "II(b)", "II(c)"],
    runs=options.runs,
    scaling="thesis",
    bootstrap=0,
    n_jobs=options.jobs,
    random_state=1,
)
print("Amari error, in the thesis's scaling")
print(quantile_table(results).round(3).to_string())
print("\nShare of runs in which MICA has the smaller error")
print((log_efficiency(paired_errors(results), "MICA") > 0).groupby("case").mean().round(2))

if options.figure:
    box_plot(results, reference="MICA")
    plt.savefig(options.figure)
