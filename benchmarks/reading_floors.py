"""The plain work that reading a result needs, in NumPy, SciPy and Matplotlib alone.

Each floor takes a result and what the call returned, and gives a function that does that work.
"""

import io
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from scipy import special

from benchmarks.floors import ROUNDS, clocked
from pymc_dirmult.rewrite.evaluate import flat_draws
from pymc_dirmult.stats.digest import digests
from pymc_dirmult.stats.replicates import n_replicates

RNG = np.random.default_rng(0)
# Calls that are quicker than this get no floor.
QUICK = 0.1
ENDS = np.array([[0.055], [0.945]])


def beside_floor(result, call, *floors):
    """Return a call's wall seconds, and its CPU time as a multiple of its floors' sum."""
    output, seconds, cpu = clocked(call)
    if seconds < QUICK or not floors:
        return seconds, None
    works, times, bare = [floor(result, output) for floor in floors], [(seconds, cpu)], []
    del output
    for turn in range(ROUNDS):
        times += [clocked(call, repeat_under=0)[1:]] if turn else []
        bare.append(sum(clocked(work, repeat_under=0)[2] for work in works))
    seconds, cpu = min(times)
    return seconds, cpu / min(bare)


def cell(seconds, ratio):
    return f"{seconds:.2g}" if ratio is None else f"{seconds:.2f} ({ratio:.1f})"


def n_draws(result):
    return result.posterior.sizes["chain"] * result.posterior.sizes["draw"]


def repeated(function, size, *rows):
    """Apply a function to `size` numbers in all, in batches that stay in the cache."""

    def work():
        for _ in range(round(size / rows[0].size)):
            function(*rows)

    return work


def over_draws(function, result, n_rows):
    return repeated(function, n_rows * n_draws(result), RNG.gamma(2, size=(8, n_draws(result))))


def ranking(result, n_quantities):
    """Rank each quantity's draws, and their distances from the median, as R-hat does."""

    def rank(draws):
        for each in [draws, abs(draws - np.median(draws, axis=1, keepdims=True))]:
            np.put_along_axis(np.empty_like(each), each.argsort(), each[0], axis=1)

    return over_draws(rank, result, n_quantities)


def ranks_of_rows(result, table):
    return ranking(result, len(table))


def ranks_of_shares(result, _):
    names = [name for name in ["pi", "icc", "effect"] if name in result.posterior]
    return ranking(result, sum(result.posterior[name][0, 0].size for name in names))


def sorts_of_rows(result, table):
    return over_draws(np.sort, result, len(table))


def autocovariances(result, table):
    """Take eight lags of the five series behind each row's ESS and Monte Carlo errors."""

    def lags(rows):
        centred = rows - rows.mean(axis=1, keepdims=True)
        return [np.vecdot(centred[:, lag:], centred[:, : rows.shape[1] - lag]) for lag in range(8)]

    return over_draws(lags, result, 5 * len(table))


def check_tails(result, _):
    """Evaluate four incomplete gammas for each category at each of 64 draws."""
    size = 4 * 64 * sum(table.counts.shape[1] for table in digests(result))
    return repeated(special.gammainc, size, *RNG.gamma(10, size=(2, 1000)))


def likelihood_curves(result, _):
    """Evaluate two log-gammas for each distinct term of each block, at 34 concentrations."""
    size = 2 * 34 * sum(table.histogram.counts.size for table in digests(result))
    return repeated(special.gammaln, size, RNG.gamma(2, size=1000))


def theta_moments(result, _):
    """Add up three products for each draw, distinct total and category."""
    size = sum(table.kinds.totals.size * table.counts.shape[1] for table in digests(result))
    return over_draws(lambda rows: (rows * rows).sum(axis=1), result, 3 * size)


def check_lgammas(result, _):
    """Evaluate two log-gammas for each cell, and for each total and category at some draws."""
    size = 0
    for table in digests(result):
        n_groups, width = table.counts.shape
        size += 2 * (n_groups * width + min(64 * table.kinds.totals.size * width, 10**6))
    return repeated(special.gammaln, size, RNG.gamma(2, size=1000))


def term_lgammas(result, _):
    """Evaluate a log-gamma for each draw and each distinct pair of an alpha and a count."""
    return over_draws(
        special.gammaln, result, sum(table.histogram.counts.size for table in digests(result))
    )


def filled(_, dataset):
    return lambda: [np.ones(each.shape) for each in dataset.values()]


def array_of_terms(_, extended):
    return lambda: np.ones(extended.log_likelihood["counts"].shape)


def weights(result, _):
    """Sort each row's log-likelihood, exponentiate it twice, and take the Pareto fit's logs."""
    n_rows, tail = sum(t.scored_rows.size for t in digests(result)), 3 * n_draws(result) ** 0.5
    logs = repeated(np.log, n_rows * tail * (30 + tail**0.5), RNG.random(10**4))
    exps = over_draws(lambda rows: (np.exp(-np.sort(rows)), np.exp(rows)), result, n_rows)
    return lambda: (exps(), logs())


def distinct_betas(table):
    mean, sd = table[["mean", "sd"]].drop_duplicates().query("sd > 0").to_numpy().T
    size = mean * (1 - mean) / sd**2 - 1
    return size * mean, size * (1 - mean)


def beta_quantiles(_, table):
    """Invert each distinct beta twice, and copy the table."""
    betas = distinct_betas(table)
    return lambda: (special.betaincinv(*betas, ENDS), table.copy())


def mixture_tails(result, table):
    """Evaluate eight betas at both ends, in the blocks where the concentration is uncertain."""
    spread = np.log(result.posterior["concentration"]).std(["chain", "draw"]).to_series()
    betas = distinct_betas(table.loc[spread.index[spread > 0.1]])
    ends = special.betaincinv(*betas, ENDS)
    return lambda: [special.betainc(*betas, ends) for _ in range(8)]


def softmaxes(result, _):
    """Take a softmax for each draw and distinct row of covariates."""
    size = sum(t.draw_size for t in digests(result) if t.n_profiles > 1)
    return over_draws(partial(special.softmax, axis=0), result, size)


def products_and_means(result, _):
    """Multiply each draw of the effects by the design, and average a value of each cell."""
    design, effects = result.constant_data["effect_design"], flat_draws(result.posterior["effect"])
    design = design.to_numpy()
    return lambda: sum((design @ some).sum(axis=0) for some in np.split(effects, len(effects) // 5))


def softmaxes_by_level(result, table):
    once = softmaxes(result, table)
    return lambda: [once() for _ in table.index.levels[0]]


def draws_of(result, size, gammas, multinomials):
    """Draw `size` cells of that many Dirichlet and multinomial tables, like those fitted."""
    table = digests(result)[0]
    rows = np.resize(np.arange(table.counts.shape[0]), 1 + 10**4 // table.counts.shape[1])
    counts = table.counts.matrix[rows].toarray()
    shapes, totals = table.typical_alpha[table.profile[rows]] + counts, counts.sum(axis=1)
    shares = RNG.standard_gamma(shapes) + 1e-300
    shares /= shares.sum(axis=1, keepdims=True)

    def draw(shapes):
        for _ in range(gammas):
            RNG.standard_gamma(shapes)
        for _ in range(multinomials):
            RNG.multinomial(totals, shares)

    return repeated(draw, size, shapes)


def predictions(result, output):
    size = output.predictions["theta"].size
    draw = draws_of(result, size, 1, 1)
    return lambda: (draw(), np.ones(2 * size))


def thetas(result, output):
    size = output.posterior["theta"].size
    draw = draws_of(result, size, 1, 0)
    return lambda: (draw(), np.ones(size))


def replicates(result, collection):
    """Draw as many tables of the cells shown, from the model and from the multinomial."""
    cells = collection.data.attrs["n_groups"] * collection.data.sizes["category"]
    return draws_of(result, n_replicates(cells) * cells, 1, 2)


def simplex_points(*_):
    return lambda: RNG.dirichlet([0.5, 1, 2], 300_000)


def render(figure):
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def rendered(plot):
    collection = plot()
    render(collection.get_viz("figure"))
    return collection


def bare_figure(_, collection):
    """Render a figure of the same size, with as many axes, labels and dots."""
    like = collection.get_viz("figure")
    panels = collection.viz["plot"].to_numpy().ravel()

    def draw():
        size = like.get_size_inches()
        figure, row = plt.subplots(1, len(panels), figsize=size, layout="constrained")
        for axes, panel in zip(np.ravel(row), panels, strict=True):
            dots = sum(len(each.get_offsets()) for each in panel.collections)
            axes.scatter(*RNG.random((2, dots)), s=16, linewidths=0)
            for text in panel.texts:
                axes.text(0.1, RNG.random(), text.get_text(), fontsize=8, in_layout=False)
        render(figure)

    return draw
