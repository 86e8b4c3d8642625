"""Every call on topic models and mixtures, beside a bare version of its work."""

import gc
import logging
import sys
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from pymc.model.fgraph import clone_model
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.special import gammaln

import pymc_dirmult as pdm
from benchmarks.floors import ROUNDS, clocked
from benchmarks.reading_floors import render
from benchmarks.report import report, table
from pymc_dirmult.data.documents import to_tokens
from pymc_dirmult.inference.split_merge import SplitMerge
from pymc_dirmult.stats.heldout import BURN_IN, SWEEPS
from pymc_dirmult.stats.topics import _INTERVAL_DRAWS

CHAINS, TUNE, DRAWS, FEW = 2, 50, 100, 10
SAMPLING = {"chains": CHAINS, "tune": TUNE, "draws": DRAWS, "cores": 1, "progressbar": False}
RNG = np.random.default_rng(0)
# The usual rows, the counts in a row, the columns and the components.
SHAPES = {
    "topics": (500, 150, 3000, 12),
    "multinomial": (500, 40, 500, 6),
    "dirichlet-multinomial": (150, 300, 100, 4),
}


def seconds(call):
    """Return the CPU time of a call."""
    return clocked(call)[2]


def repeated(n, call):
    """Return the time of `n` calls, from that of a few."""
    return n * seconds(lambda: [call() for _ in range(3)]) / 3


def plotting(plot, *args):
    return seconds(lambda: render(plot(*args).get_viz("figure")))


def bare_figure(rows, columns, size, draw):
    def run():
        figure, panels = plt.subplots(rows, columns, figsize=size, layout="constrained")
        for axes in np.ravel(panels):
            draw(axes)
        render(figure)

    return seconds(run)


@cache
def bars(k):
    return bare_figure(-(-k // 4), 4, (11, 6), lambda x: x.barh([*"abcdefghij"], range(10)))


def saving(result):
    with tempfile.TemporaryDirectory() as folder:
        path, blank = Path(folder) / "result.nc", bytes(result.nbytes)
        return seconds(lambda: result.to_netcdf(path)), seconds(lambda: path.write_bytes(blank))


@dataclass
class Case:
    """Simulated rows of one kind, a tenth as many new ones, and a fit."""

    kind: str
    scale: float

    def __post_init__(self):
        n_rows, length, self.width, self.k = SHAPES[self.kind]
        n_rows, phi = int(n_rows * self.scale), RNG.dirichlet(np.full(self.width, 0.1), self.k)
        weights = np.full(self.k, 0.15 if self.kind == "topics" else 1e-3)
        shares = RNG.dirichlet(weights, n_rows + n_rows // 10 + 1) @ phi
        if self.kind == "dirichlet-multinomial":
            shares = [RNG.dirichlet(30 * each) for each in shares]
        rows = sparse.csr_array(RNG.multinomial(1 + RNG.poisson(length, len(shares)), shares))
        self.counts, self.new = rows[:n_rows], rows[n_rows:]
        self.build = pdm.lda if self.kind == "topics" else partial(pdm.mixture, component=self.kind)
        self.model = self.build(self.counts, self.k)
        self.sampling = seconds(self.sample)
        self.z = self.result["posterior"]["z"].to_numpy().reshape(CHAINS * DRAWS, -1)

    def sample(self):
        self.result = pdm.sample(self.model, random_seed=1, **SAMPLING)

    def search(self):
        """Return the time of a mixture's search for a start. LDA has none in so short a warm-up."""
        if self.kind == "topics":
            return 0.0
        step, point = SplitMerge(self.model.free_RVs, model=self.model), self.model.initial_point()
        return seconds(lambda: (step.setup_chain(RNG, TUNE, DRAWS), step.step(point)))

    @cached_property
    def sweep(self):
        """The time of one step of the labels."""
        step, point = SplitMerge([self.model["z"]], model=self.model), self.model.initial_point()
        point, _ = step.step(point | {"z": self.z[-1]})
        return seconds(lambda: [point.update(step.step(point)[0]) for _ in range(20)]) / 20

    @cached_property
    def count(self):
        """The time to add up one draw's table of components by columns."""
        z, cells = self.z[0].astype(int), self.counts.tocoo()
        if self.kind == "topics":
            word = to_tokens(self.counts)[1]
            return repeated(1, lambda: np.bincount(z * self.width + word))
        return repeated(1, lambda: np.bincount(z[cells.row] * self.width + cells.col, cells.data))

    def gammas(self):
        """Return the time to draw one value of every Dirichlet."""
        per_row = {"topics": self.k, "multinomial": 0, "dirichlet-multinomial": self.width}
        size = self.k * self.width + self.counts.shape[0] * per_row[self.kind]
        return repeated(1, lambda: RNG.standard_gamma(0.1, size))

    def new_rows(self, draws, sweeps):
        """Return the time to sweep the new rows, or to score them under each component."""
        if self.kind == "topics":
            return sweeps * self.sweep * self.new.sum() / self.counts.sum()
        cells = np.tile(self.new.data, self.k)
        score = self.count + repeated(1, lambda: gammaln(cells + 0.3))
        if self.kind == "dirichlet-multinomial":
            # The number of tables is random in each cell with a count of two or more.
            random = np.sum(self.counts.data > 1) + np.sum(cells > 1)
            score += repeated(1, lambda: RNG.random(random))
        return draws * score


def betas(k):
    """Return the time to draw the shares behind the intervals of each component's top words."""
    return k * repeated(1, lambda: RNG.beta(5.0, 500.0, 10 * _INTERVAL_DRAWS))


def reading(case, result, draws):
    """Return the time of each way to read a result, and its floor, given the draws to count."""
    both, few = (result, case.model), result.isel(draw=slice(FEW), missing_dims="ignore")
    n_few = FEW * result["posterior"].sizes["chain"]
    counted, passes = draws * case.count, BURN_IN + SWEEPS
    scored = counted + case.new_rows(draws, passes)
    drawn = n_few * (case.gammas() + 2 * case.count * (draws > 1))
    shares = pdm.membership(*both).to_numpy().T
    bands = bare_figure(1, 1, (9, 3.6), lambda x: x.stackplot(range(shares.shape[1]), shares))
    listed = counted + (case.kind != "dirichlet-multinomial") * betas(case.k)
    return {
        "`top_words`": (seconds(lambda: pdm.top_words(*both)), listed),
        "`coherence`": (seconds(lambda: pdm.coherence(*both)), counted),
        "`membership`": (seconds(lambda: pdm.membership(*both)), counted),
        "`membership`, new rows": (seconds(lambda: pdm.membership(*both, case.new)), scored),
        "`perplexity`": (seconds(lambda: pdm.perplexity(*both, case.new)), scored),
        "`predict`": (
            seconds(lambda: pdm.predict(few, case.model, counts=case.new)),
            drawn + case.new_rows(n_few, n_few * BURN_IN),
        ),
        "`posterior_mean`": (seconds(lambda: pdm.posterior_mean(*both)), 2 * counted),
        "`recover`": (seconds(lambda: pdm.recover(few, case.model)), drawn),
        "`summary`": (seconds(lambda: pdm.summary(result)), None),
        "`diagnose`": (seconds(lambda: pdm.diagnose(*both)), None),
        "`to_netcdf`": saving(result),
        "`plot_top_words`": (plotting(pdm.plot_top_words, *both), counted + bars(case.k)),
        "`plot_membership`": (plotting(pdm.plot_membership, *both), counted + bands),
    }


def first_logp(model):
    return seconds(lambda: model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))


def sampled(case):
    names, line = np.arange(case.k, dtype=np.int8), bare_figure(1, 1, (6, 4), lambda x: x.plot(1))
    renamed = repeated(len(case.z), lambda: np.bincount(names[case.z[0]]))
    logp = first_logp(case.model)
    search = case.search()
    times = {
        "`sample`": (case.sampling, CHAINS * (search + (TUNE + DRAWS) * case.sweep) + logp),
        "`align`": (seconds(lambda: pdm.align(case.result, case.model)), renamed + logp),
        **reading(case, case.result, len(case.z)),
    }
    short, tables = SAMPLING | {"chains": 1, "draws": FEW}, []
    ks, sweeps = [case.k - 1, case.k], 2 * 0.8 * (search + (TUNE + FEW) * case.sweep)
    compared = seconds(lambda: tables.append(pdm.compare_k(case.build, case.counts, ks, **short)))
    times["`compare_k`"] = compared, sweeps + 2 * (logp + case.new_rows(2 * FEW, BURN_IN + SWEEPS))
    return times | {"`plot_compare_k`": (plotting(pdm.plot_compare_k, tables[0]), line)}


def variational(case):
    result = pdm.fit_variational(case.model, max_iter=20, random_seed=1, progressbar=False)
    lines = bare_figure(1, 2, (9, 3.6), lambda axes: axes.plot(range(20)))
    return reading(case, result, 1) | {
        "`plot_objective`": (plotting(pdm.plot_objective, result), lines)
    }


def by_hand(case):
    (doc, word), k = to_tokens(case.counts), case.k
    with pm.Model() as textbook:
        theta = pm.Dirichlet("theta", np.ones(k), shape=(case.counts.shape[0], k))
        phi = pm.Dirichlet("phi", np.ones(case.width), shape=(k, case.width))
        pm.Categorical("w", phi[pm.Categorical("z", theta[doc])], observed=word)
    labels = pdm.DirichletCategorical.dist(np.full(k, 0.1), doc)
    value, z, keys = labels.type(), case.z[0], k * doc.astype(int)
    logp, draw = pm.compile([value], pm.logp(labels, value)), pm.compile([], labels)
    logp(z), draw()
    return {
        "`collapse`": (
            seconds(lambda: pdm.collapse(textbook)),
            seconds(lambda: clone_model(textbook)),
        ),
        "`DirichletCategorical`, 100 log probabilities": (
            repeated(100, lambda: logp(z)),
            repeated(100, lambda: gammaln(np.bincount(keys + z) + 0.1)),
        ),
        "`DirichletCategorical`, 100 draws": (
            repeated(100, draw),
            repeated(100, lambda: RNG.choice(k, doc.size, p=np.full(k, 1 / k))),
        ),
    }


def many_topics(counts, k):
    """Time the two calls whose work grows with the topics, on a fit that leaves most unsettled."""
    model, word = pdm.lda(counts, k), to_tokens(counts)[1]
    options = SAMPLING | {"tune": FEW, "draws": DRAWS // 2, "compute_convergence_checks": False}
    results = [pdm.sample(model, align=False, random_seed=1, **options)]
    aligning = seconds(lambda: results.append(pdm.align(results[0], model)))
    listing = seconds(lambda: pdm.top_words(results[-1], model))
    z = results[0]["posterior"]["z"].to_numpy()[0].astype(int)

    def match():
        shared = sparse.csr_array((np.ones(word.size), (z[len(z) // 2], z[-1])), (k, k))
        min_weight_full_bipartite_matching(shared + sparse.eye_array(k), maximize=True)

    counted = repeated(len(z), lambda: np.bincount(z[0] * counts.shape[1] + word))
    return {
        "`align`": (aligning, repeated(CHAINS * len(z), match) + first_logp(model)),
        "`top_words`": (listing, counted + betas(k)),
    }


def measure(cases):
    return {
        "LDA, sampled": sampled(cases["topics"]) | by_hand(cases["topics"]),
        "LDA, variational": variational(cases["topics"]),
        "Multinomial mixture": sampled(cases["multinomial"]),
        "Dirichlet-multinomial mixture": sampled(cases["dirichlet-multinomial"]),
    }


def one_round(scale, many):
    """Time every call and floor, on the same data in each round."""
    RNG.bit_generator.state = np.random.default_rng(1).bit_generator.state
    bars.cache_clear()
    usual, tenfold = ({kind: Case(kind, n * scale) for kind in SHAPES} for n in (1, 10))
    large_k = many_topics(usual["topics"].counts, many)
    return {"Usual": measure(usual), "Tenfold": measure(tenfold), "Many topics": large_k}


def least(rounds):
    """Keep the least time of each call, and that of each floor."""
    if isinstance(rounds[0], dict):
        return {key: least([each[key] for each in rounds]) for key in rounds[0]}
    calls, floors = zip(*rounds, strict=True)
    return min(calls), floors[0] and min(floors)


def main(scale=1.0):
    logging.disable()
    for kind in SHAPES:
        small = Case(kind, 0.1)
        pdm.posterior_mean(small.result, small.model)
        pdm.predict(small.result, small.model, counts=small.new, draws=1)
    saving(small.result)
    many = max(2, int(1000 * scale))
    many_topics(Case("topics", 0.1).counts, many)
    gc.freeze()  # Or a collection of all that is loaded may land in the time of a short call.
    sizes = least([one_round(scale, many) for _ in range(ROUNDS)])
    large_k, sections = sizes.pop("Many topics"), []
    for title, calls in sizes["Usual"].items():
        rows = [{"Call": call} for call in calls]
        for size, times in sizes.items():
            for row, (took, floor) in zip(rows, times[title].values(), strict=True):
                row |= {f"{size}: CPU s": took, f"{size}: times its floor": floor and took / floor}
        sections += [f"### {title}", table(rows)]
    sections += [
        f"### LDA, {many:,} topics",
        f"The usual corpus, with {DRAWS // 2} draws a chain after {FEW} of warm-up.",
        table(
            {"Call": call, "CPU s": took, "Times its floor": took / floor}
            for call, (took, floor) in large_k.items()
        ),
    ]
    shapes = "; ".join(
        f"{kind}, {int(scale * rows)} rows of about {length} counts in {width:,} columns, k = {k}"
        for kind, (rows, length, width, k) in SHAPES.items()
    )
    report(
        "components",
        f"Simulated data, at a usual size ({shapes}) and with ten times the rows. A sampled result "
        f"has {CHAINS} chains of {DRAWS} draws after {TUNE} of warm-up, of which `predict` and "
        f"`recover` get {FEW} a chain. New rows are a tenth as many as the fitted ones. "
        "`compare_k` fits two values of k, each with one short chain. Code is already compiled. "
        f"Each call and each floor is the best of {ROUNDS} rounds.",
        "A floor is the bare work: the sweeps and PyMC's own set-up of the model, `np.bincount` of "
        "each draw, as many random variates or `gammaln` values, Matplotlib's rendering of a like "
        "figure, or writing as many bytes. For a mixture, the floors of `sample` and `compare_k` "
        "include its search for a start, as timed alone. Among many topics, that of `align` has "
        "one assignment problem a draw. No floor has the time that any call takes to read the "
        "model and label its output, which rules the ratios of calls under 0.1 s. "
        "`log_likelihood` and `loo` refuse these results.",
        *sections,
    )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
