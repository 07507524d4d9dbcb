"""Section 4.4 of Eloyan (2010): cluster leukaemia patients on the genes that ICA finds outlying.

The folder must hold golub_expression.csv.gz (a row for each probe, a column for each patient)
and golub_patients.csv (a row for each patient, with the diagnosis in ALL.AML). They are
`Golub_Merge` from the Bioconductor package golubEsets (Golub et al. 1999).
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from scipy.cluster import hierarchy
from sklearn.decomposition import PCA

from bica.studies.metrics import kendall_tau
from bica.studies.rivals import METHODS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--figure", help="an image file to write, such as figure.png")
options = parser.parse_args()

expression = pd.read_csv(options.folder / "golub_expression.csv.gz", index_col=0)
patients = pd.read_csv(options.folder / "golub_patients.csv", index_col=0)
diagnosis = patients.loc[expression.columns, "ALL.AML"].to_numpy()

levels = stats.zscore(np.log2(expression.to_numpy().clip(100, 16_000)))
pca = PCA(3, svd_solver="full")
scores = pca.fit_transform(levels)
print(f"Three components hold {pca.explained_variance_ratio_.sum():.1%} of the variance.")


def outlying(sources):
    distances = (sources**2).sum(axis=1)
    return distances > np.quantile(distances, 0.95)


def tree(genes, metric):
    return hierarchy.linkage(levels[genes].T, "average", metric)


def misclassified(genes, metric):
    wrong = np.sum(
        (hierarchy.fcluster(tree(genes, metric), 2, "maxclust") == 1) != (diagnosis == "ALL")
    )
    return min(wrong, len(diagnosis) - wrong)


fits = {
    name: METHODS[name]().set_params(random_state=0).fit(scores)
    for name in ["MICA", "FastICA", "JADE", "PearsonICA"]
}
sources = {name: fit.transform(scores) for name, fit in fits.items()} | {
    "PCA": stats.zscore(scores)
}
table = {
    name: {
        "genes": outlying(found).sum(),
        "shared with PCA": (outlying(found) & outlying(sources["PCA"])).sum(),
        "wrong (correlation)": misclassified(outlying(found), "correlation"),
        "wrong (Euclidean)": misclassified(outlying(found), "euclidean"),
        "Kendall's tau": kendall_tau(found)[np.triu_indices(3, 1)].round(3),
    }
    for name, found in sources.items()
}
print(pd.DataFrame(table).T.to_string())

if options.figure:
    figure, axes = plt.subplot_mosaic("012;ttt", figsize=(11, 7), layout="constrained")
    for number, density in enumerate(fits["MICA"].densities_):
        ax, source = axes[str(number)], sources["MICA"][:, number]
        grid = np.linspace(source.min(), source.max(), 400)
        ax.hist(source, bins=80, density=True, color="0.85")
        ax.plot(grid, density.pdf(grid))
        ax.set(xlabel=f"MICA source {number}", ylabel="density")
    linkage = tree(outlying(sources["MICA"]), "correlation")
    hierarchy.dendrogram(linkage, labels=diagnosis, ax=axes["t"], leaf_font_size=8)
    axes["t"].set_ylabel("1 - correlation")
    figure.savefig(options.figure)
