"""How long it takes to read a result, beside how long it took to sample and beside plain work."""

import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

import pymc_dirmult as pdm
from benchmarks import reading_floors as floors
from benchmarks.efficiency import QUIET, median_run
from benchmarks.floors import ROUNDS
from benchmarks.report import data_file, report, table


def simulate(rng, n_groups, alpha, mean_total):
    totals = 1 + rng.negative_binomial(2, 2 / (2 + mean_total), n_groups)
    return rng.multinomial(totals, rng.dirichlet(alpha, n_groups))


def panel(rng, n_groups):
    return simulate(rng, n_groups, 1 / np.arange(1, 11), 15)


def loci(rng, n_blocks):
    widths = rng.integers(2, 11, n_blocks)
    tables = (simulate(rng, 10, np.full(width, 20 / width), 100) for width in widths)
    return {i: pdm.Counts(each, keep=range(10)) for i, each in enumerate(tables)}


def unequal_loci(rng, n_blocks):
    tables = (
        simulate(rng, rng.integers(4, 30), np.full(width, rng.lognormal(3, 1) / width), 60)
        for width in rng.integers(2, 16, n_blocks)
    )
    return {i: pdm.Counts(each, keep=range(len(each))) for i, each in enumerate(tables)}


def regression(rng, n_groups):
    data = pd.DataFrame({"age": rng.normal(size=n_groups), "arm": rng.choice([*"abc"], n_groups)})
    return pdm.hierarchical(panel(rng, n_groups), data=data, mean="~ age + arm")


SIMULATED = {
    "20 × 10": lambda rng: pdm.hierarchical(panel(rng, 20)),
    "5,000 × 10": lambda rng: pdm.hierarchical(panel(rng, 5_000)),
    "50,000 × 10": lambda rng: pdm.hierarchical(panel(rng, 50_000)),
    "500 × 2,000, sparse": lambda rng: pdm.hierarchical(
        sparse.csr_array(simulate(rng, 500, 50 / np.arange(10, 2010), 80))
    ),
    "50 blocks": lambda rng: pdm.hierarchical(loci(rng, 50)),
    "500 blocks": lambda rng: pdm.hierarchical(loci(rng, 500)),
    "200 unequal blocks": lambda rng: pdm.hierarchical(unequal_loci(rng, 200)),
    "2,000 × 10, covariates": lambda rng: regression(rng, 2_000),
}
FLOORS = {
    "`summary`": "ranking each quantity's draws twice, as R-hat does, sorting them, and eight "
    "lags of five autocovariances",
    "`diagnose`": "the same ranking, the log-gammas and incomplete gammas of the cells' and the "
    "categories' checks, and each block's likelihood at 34 concentrations",
    "`group_summary`": "three products for each draw, distinct total and category, two quantiles "
    "of each distinct beta, and a copy of the table; in blocks whose concentration is uncertain, "
    "also the tails of the eight betas that are mixed there",
    "`log_likelihood`": "a log-gamma for each draw and distinct term, and filling the array",
    "`loo`, `compare_multinomial`": "those log-gammas, and for each row a sort, two exponentials "
    "a draw and the logs of its Pareto fit",
    "`predict`, `recover`": "as many of NumPy's gamma and multinomial draws, and filling arrays",
    "`covariance`, `posterior_mean`": "filling the arrays; with covariates, the mean also needs "
    "each draw's product with the design, and a sum over draws",
    "`effects`": "sorting each effect's draws",
    "plots": "a figure of the same size with as many axes, labels and dots, and as many random "
    "draws",
    "any that needs each group's alpha": "a softmax for each draw and row of covariates",
}


def calls(result, model, path):
    """Return each way of reading a result, as a function of no arguments, with its floors."""
    has_blocks, has_terms = "block" in model.coords, "term" in model.coords
    some = {"block": 0} if has_blocks else {"categories": [*model.coords["category"][:130]]}
    thinned = result.sel(draw=slice(None, None, result.posterior.sizes["draw"] // 25))
    alphas = [floors.softmaxes] if has_terms else []
    moments = [floors.theta_moments, *alphas]
    checks = [floors.check_lgammas, floors.check_tails, *[floors.likelihood_curves] * has_blocks]
    mixed, means = [floors.mixture_tails] * has_blocks, [floors.products_and_means] * has_terms
    terms = [floors.term_lgammas, *alphas]

    def of(name, *args, **options):
        return partial(getattr(pdm, name), result, *args, **options)

    def plot(name, *more):
        return {name: (partial(floors.rendered, of(name)), floors.bare_figure, *more)}

    rows = {
        "summary": (
            of("summary"),
            floors.ranks_of_rows,
            floors.sorts_of_rows,
            floors.autocovariances,
        ),
        "diagnose": (of("diagnose"), floors.ranks_of_shares, *checks),
        "covariance": (of("covariance", **some), floors.filled, *alphas),
        "group_summary": (of("group_summary"), floors.beta_quantiles, *moments, *mixed),
        "log_likelihood": (of("log_likelihood"), floors.array_of_terms, *terms),
        "loo": (of("loo"), floors.weights, *terms),
        "compare_multinomial": (of("compare_multinomial", refit=False), floors.weights, *terms),
        "predict": (of("predict"), floors.predictions),
        "recover": (partial(pdm.recover, thinned, model), floors.thetas),
        "posterior_mean": (of("posterior_mean", model), floors.filled, *alphas, *means),
        "to_netcdf": (partial(result.to_netcdf, path),),
        "load_datatree": (partial(xr.load_datatree, path),),
        **plot("plot_overdispersion"),
        **plot("plot_alpha"),
        **plot("plot_shrinkage", *moments),
        **plot("plot_simplex", floors.simplex_points),
        **plot("plot_dispersion_check", floors.replicates),
        **(plot("plot_blocks", floors.likelihood_curves) if has_blocks else {}),
    }
    if has_terms:
        del rows["compare_multinomial"]
        rows["effects"] = of("effects"), floors.sorts_of_rows
        rows["contrast"] = of("contrast", model, "arm"), floors.softmaxes_by_level
        rows |= plot("plot_effects")
    return rows


def column(model, repeats=1, **options):
    pdm.sample(model, draws=5, tune=5, **QUIET)
    result, sampling = median_run(model, repeats, **options)
    with tempfile.TemporaryDirectory() as folder:
        rows = calls(result, model, Path(folder) / "result.nc")
        times = {name: floors.beside_floor(result, *row) for name, row in rows.items()}
    return {"sample": (sampling, None)} | times


def warm_up(model):
    result = pdm.sample(model, draws=50, **QUIET)
    with tempfile.TemporaryDirectory() as folder:
        for call, *_ in calls(result, model, Path(folder) / "result.nc").values():
            call()


def main():
    logging.disable()
    rng = np.random.default_rng(0)
    warm_up(pdm.hierarchical(panel(rng, 12)))
    warm_up(pdm.hierarchical(loci(np.random.default_rng(1), 5)))
    warm_up(regression(np.random.default_rng(1), 30))
    counts = pd.read_csv(data_file("twins.csv"), index_col=0).iloc[:, 1:]
    twins = column(pdm.hierarchical(counts), repeats=5)
    others = {name: column(make(rng), draws=250) for name, make in SIMULATED.items()}
    names = dict.fromkeys(name for times in others.values() for name in times)
    report(
        "diagnostics",
        "Wall seconds, with compiled code already cached, and for a short call the better of two "
        "runs. In brackets, for a call of over "
        f"{floors.QUICK} s, is its CPU time on all threads as a multiple of the floor below; "
        f"such a call takes {ROUNDS} turns with its floor, and the best of each counts. A "
        "plot's time includes rendering it as a PNG. `compare_multinomial` runs without refits, "
        "each of which costs one more `sample`, as covariates do. `recover` gets 100 draws, "
        "`predict` thins large output as it does by default, and `covariance` gets at most 130 "
        "categories. `to_netcdf` and `load_datatree` are xarray's own.",
        table({"Call": call, "Floor": floor} for call, floor in FLOORS.items()),
        "### Twins",
        "278 samples of 130 genera, with the default four chains of 1,000 draws. The target is "
        "that each function and plot takes less time than `sample`.",
        table(
            {
                "Call": f"`{name}`",
                "Seconds": floors.cell(*time),
                "Share of `sample`": time[0] / twins["sample"][0],
            }
            for name, time in twins.items()
        ),
        "### Other shapes",
        "Simulated tables of groups × categories, with four chains of 250 draws. A block has ten "
        "groups and two to ten categories; unequal ones differ in their groups and ICCs too. The "
        "covariates are a continuous one and a factor.",
        table(
            {"Call": f"`{name}`"}
            | {shape: floors.cell(*times[name]) for shape, times in others.items() if name in times}
            for name in names
        ),
    )


if __name__ == "__main__":
    main()
