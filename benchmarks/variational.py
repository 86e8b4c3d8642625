"""Held-out perplexity against time: the variational methods, Gibbs, scikit-learn and gensim."""

import logging
import time
from functools import partial
from importlib.metadata import version

import dask.array
import gensim
import lda.datasets
import lda.utils
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse
from sklearn.decomposition import LatentDirichletAllocation

import pymc_dirmult as pdm
from benchmarks.floors import beside_floor
from benchmarks.report import PAGE, associated_press, report, table

K, ALPHA, BETA, UNTIL_DONE = 50, 0.1, 0.01, 1000
PASSES, SHORT_TEXTS = 10, (2000, 20_000)
QUIET = {"random_seed": 0, "progressbar": False}


class Corpus:
    """Counts with a tenth of their tokens held out."""

    def __init__(self, counts):
        counts = sparse.csr_array(counts, dtype=np.int64)
        held = counts.copy()
        held.data = np.random.default_rng(0).binomial(counts.data, 0.1)
        self.fitted, self.held = counts - held, held.tocoo()
        self.model = pdm.lda(self.fitted, K, alpha=ALPHA, beta=BETA)
        self.learned = pdm.lda(self.fitted, K)
        self.bags = list(gensim.matutils.Sparse2Corpus(self.fitted, documents_columns=False))

    def perplexity(self, theta, phi):
        theta, phi = (np.asarray(x) / np.asarray(x).sum(axis=1)[:, None] for x in (theta, phi))
        shares = np.einsum("ik,ik->i", theta[self.held.row], phi.T[self.held.col])
        return float(np.exp(-self.held.data @ np.log(shares) / self.held.sum()))


# Each fits, and returns a function that gives theta and phi, so that scoring is not timed.
def variational(corpus, passes, method, learned=False):
    model = corpus.learned if learned else corpus.model
    result = pdm.fit_variational(model, method, max_iter=passes, draws=1, **QUIET)
    return result["approximation"].attrs["iterations"], partial(means, result, model)


def gibbs(corpus, passes):
    options = {"chains": 1, "tune": 10, "draws": 10, "sweeps": passes // 20, "align": False}
    result = pdm.sample(corpus.model, compute_convergence_checks=False, **options, **QUIET)
    return passes, partial(means, result, corpus.model)


def means(result, model):
    both = pdm.posterior_mean(result, model)
    return both["theta"], both["phi"]


def scikit_learn(corpus, passes):
    priors = {"doc_topic_prior": ALPHA, "topic_word_prior": BETA}
    fit = LatentDirichletAllocation(K, max_iter=passes, random_state=0, **priors).fit(corpus.fitted)
    return passes, lambda: (fit.transform(corpus.fitted), fit.components_)


def gensim_lda(corpus, passes):
    words = {i: str(i) for i in range(corpus.fitted.shape[1])}
    options = {"alpha": ALPHA, "eta": BETA, "eval_every": None, "random_state": 0}
    fit = gensim.models.LdaModel(corpus.bags, K, words, passes=passes, **options)
    return passes, lambda: (fit.inference(corpus.bags)[0], fit.get_topics())


FITS = {
    "CVB0": (partial(variational, method="cvb0"), [1, 2, 3, 4, 6, 10, 30, UNTIL_DONE]),
    "CVB0, learned priors": (partial(variational, method="cvb0", learned=True), [UNTIL_DONE]),
    "Minibatch CVB0": (partial(variational, method="minibatch"), [1, 3, UNTIL_DONE]),
    "CVB": (partial(variational, method="cvb"), [2, 5, 10, UNTIL_DONE]),
    "VB": (partial(variational, method="vb"), [1, 3, UNTIL_DONE]),
    "Gibbs": (gibbs, [20, 60, 200, 1000]),
    "scikit-learn": (scikit_learn, [2, 10, 30]),
    "gensim": (gensim_lda, [2, 10, 30]),
}
PEERS = ["scikit-learn", "gensim"]


def measure(corpus):
    rows = []
    for name, (fit, lengths) in FITS.items():
        if name not in PEERS:
            fit(corpus, 20 if name == "Gibbs" else 2)
        for passes in lengths:
            start = time.process_time()
            done, estimates = fit(corpus, passes)
            seconds = time.process_time() - start
            rows.append([name, done, seconds, corpus.perplexity(*estimates())])
    return pd.DataFrame(rows, columns=["Method", "Passes", "CPU s", "Perplexity"])


def races(runs):
    """Time the first of our runs to end below each of a peer's longer ones."""
    for peer in runs[runs["Method"].isin(PEERS) & (runs["Passes"] >= 10)].to_dict("records"):
        row = {"Peer": f"{peer['Method']}, {peer['Passes']} passes"}
        row |= {"Perplexity": peer["Perplexity"], "CPU s": peer["CPU s"]}
        for name in ("CVB0", "VB"):
            below = runs[(runs["Method"] == name) & (runs["Perplexity"] < peer["Perplexity"])]
            seconds = below["CPU s"].min()
            row |= {f"{name}: CPU s": seconds, f"{name}: times sooner": peer["CPU s"] / seconds}
        final = runs.loc[runs["Method"] == "CVB0", "Perplexity"].iloc[-1]
        yield row | {"CVB0 ends lower by": f"{1 - final / peer['Perplexity']:.1%}"}


def draw(runs):
    figure, axes = plt.subplots(figsize=(7.5, 4), layout="constrained")
    for name, own in runs.groupby("Method", sort=False):
        style = "s--" if name in PEERS else "o-"
        axes.plot(own["CPU s"], own["Perplexity"], style, ms=4, label=name)
    axes.set(xscale="log", xlabel="CPU seconds of the whole call", ylabel="Held-out perplexity")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    figure.savefig(PAGE.parent / "images" / "variational.png", dpi=100)


class Texts:
    """Simulated short documents, with Zipf's law over a large vocabulary."""

    def __init__(self, n_docs, n_words=20_000, length=20):
        shares = 1 / np.arange(1, n_words + 1)
        words = np.random.default_rng(0).choice(n_words, n_docs * length, p=shares / shares.sum())
        cells = np.ones_like(words), (np.arange(words.size) // length, words)
        self.counts = sparse.csr_array(cells, (n_docs, n_words))
        self.model, self.learned = (
            pdm.lda(self.counts, K, alpha=ALPHA, beta=BETA),
            pdm.lda(self.counts, K),
        )
        self.sample = pdm.lda(self.counts[:100], K, alpha=ALPHA, beta=BETA)
        self.on_dask = dask.array.from_array(self.counts, (n_docs // 4, -1), asarray=False)
        with pm.Model() as self.textbook:
            theta = pm.Dirichlet("theta", np.full(K, ALPHA), shape=(n_docs, K))
            phi = pm.Dirichlet("phi", np.full(n_words, BETA), shape=(K, n_words))
            z = pm.Categorical("z", theta[pt.as_tensor(cells[1][0])])
            pm.Categorical("w", phi[z], observed=words)


def plain_passes(texts, passes):
    """Multiply each cell's shares of its document and its word, normalise, and sum both ways."""
    cells = texts.counts.tocoo()
    theta, phi = (np.ones((size, K), np.float32) for size in cells.shape)
    for _ in range(passes):
        norms = np.einsum("ik,ik->i", theta[cells.row], phi[cells.col])
        ratios = sparse.csr_array((1 / norms, cells.col, texts.counts.indptr), cells.shape)
        theta * (ratios @ phi), phi * (ratios.T @ theta)


def short_texts(sizes):
    def fit(method, model="model", counts=None):
        def call(texts):
            options = {"max_iter": PASSES, "tol": 0, "draws": 1} | QUIET
            options |= {"counts": getattr(texts, counts)} if counts else {}
            pdm.fit_variational(getattr(texts, model), method, **options)

        return call

    # Each call, and the times that a pass updates a cell.
    calls = {
        "`cvb0`": (fit("cvb0"), 1),
        "`cvb0`, learned priors": (fit("cvb0", "learned"), 1),
        "`cvb0`, textbook model": (fit("cvb0", "textbook"), 1),
        "`cvb`": (fit("cvb"), 1),
        "`minibatch`": (fit("minibatch"), 3),
        "`minibatch`, sparse `counts=`": (fit("minibatch", "sample", "counts"), 3),
        "`minibatch`, Dask `counts=`": (fit("minibatch", "sample", "on_dask"), 3),
        "`vb`": (fit("vb"), 10),
        "`vb_point`": (fit("vb_point"), 10),
    }
    corpora = {size: Texts(size) for size in sizes}
    for name, (call, updates) in calls.items():
        floor = partial(plain_passes, passes=PASSES * updates)
        yield {"Method": name, "Updates": updates} | beside_floor(call, floor, corpora)


def main():
    logging.disable(logging.WARNING)
    corpora = {"Associated Press": associated_press()}
    corpora["Reuters"], sections = lda.datasets.load_reuters(), []
    for name, counts in corpora.items():
        runs = measure(corpus := Corpus(counts))
        if not sections:
            draw(runs)
        sections += [
            f"### {name}",
            f"{counts.shape[0]:,} articles, with {corpus.fitted.sum():,} tokens fitted.",
            table(list(races(runs))),
            "The longest run of each method:",
            table(runs.groupby("Method", sort=False).tail(1).to_dict("records")),
        ]
    report(
        "variational",
        f"{K} topics, with alpha {ALPHA} and beta {BETA} unless they are learned. A tenth of "
        "the tokens is held out, and one function scores them under each fit's mean theta and phi. "
        "Lower is better. Each figure is one run on one core, after a short run to load the code.",
        "Our times are those of the whole call on a built model: reading the model, fitting, and "
        "making a result with one draw. The longest variational runs end by the default stopping "
        "rule, and Gibbs averages ten draws from the second half of its sweeps. scikit-learn "
        f"{version('scikit-learn')} runs batch VB, by default for 10 passes, and gensim "
        f"{version('gensim')} online VB. They start from random topics, and our VB from those of "
        "a few minibatches of CVB0, which are included in its time.",
        "The targets are that CVB0 passes each peer's final perplexity 100 times sooner and ends "
        "25% below scikit-learn's, and that VB passes scikit-learn's 3 times sooner.",
        *sections,
        "### Short texts",
        f"Seconds for {PASSES} passes and one draw, by the number of simulated documents, each "
        "with 20 tokens from 20,000 words; the better of two. The floor makes as many passes over "
        "the larger corpus in NumPy and SciPy, and in each it updates every pair of a document "
        "and a word the given number of times. VB itself updates a document until it settles, "
        "at most 100 times.",
        table(list(short_texts(SHORT_TEXTS))),
    )


if __name__ == "__main__":
    main()
