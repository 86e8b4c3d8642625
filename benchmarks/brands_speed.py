"""Speed of the NBD-Dirichlet's sampling and tables, on simulated panels."""

from functools import partial

import arviz as az
import numpy as np
from scipy import special

import pymc_dirmult as pdm
from benchmarks import reading_floors as floors
from benchmarks.floors import clocked
from benchmarks.report import report, table, timed
from tests.panels import FORMS, draw_panel, model_of

OPTIONS = {"cores": 1, "progressbar": False, "random_seed": 0}


def zipf_panel(households, M, brands):
    shares = 1 / np.arange(1, brands + 1)
    return draw_panel(np.random.default_rng(0), households, M, 0.8, 2 * shares / shares.sum())


def sampling_row(households, form):
    panel = zipf_panel(households, 5.0, 10)
    model, building = timed(model_of, panel, form)
    result, seconds = timed(pdm.sample, model, **OPTIONS)
    ess = az.ess(result, var_names=["M", "K", "icc", "pi"]).to_dataset().min().to_dataarray().min()
    return {
        "non-buyers": form,
        "households": f"{households:,}",
        "build, s": building,
        "`pdm.sample`, s": seconds,
        "of which NUTS, s": result.posterior.sampling_time,
        "smallest ESS": float(ess),
        "divergences": int(result.sample_stats["diverging"].sum()),
    }


def hypergeometric(n_sets, period, result, _):
    """Evaluate the closed form of the chance of never buying, for some sets of brands a draw."""
    names = ["M", "K", "concentration"]
    M, K, S = (result.posterior[name].to_numpy().ravel() for name in names)
    return floors.repeated(special.hyp2f1, n_sets * M.size, K, S / 10, S, -period * M / K)


def table_rows(brands):
    result = pdm.sample(pdm.nbd_dirichlet(zipf_panel(2000, 2, brands)), **OPTIONS)
    sets = {"performance": 3 * brands, "frequency": 6 * brands, "duplication": brands**2 / 2}
    for period in [1, 500]:
        row = {"brands": brands, "purchases a household": f"{2 * period:,}"}
        for kind, n_sets in sets.items():
            call = partial(pdm.brand_table, result, kind, period=period)
            sums = partial(hypergeometric, n_sets, period)
            row[kind] = floors.cell(*floors.beside_floor(result, call, sums, floors.sorts_of_rows))
        plot = partial(floors.rendered, partial(pdm.plot_double_jeopardy, result, period=period))
        # The curve is drawn through 40 more brands.
        sums = partial(hypergeometric, 3 * (brands + 40), period)
        times = floors.beside_floor(result, plot, sums, floors.bare_figure)
        yield row | {"`plot_double_jeopardy`": floors.cell(*times)}


def aggregate_row(brands):
    panel = zipf_panel(20_000, 5.0, brands)
    buyers = panel.any(axis=1).mean()
    fit = partial(
        pdm.fit_nbd_dirichlet,
        panel.sum(axis=0) / panel.sum(),
        (panel > 0).mean(axis=0),
        category_penetration=buyers,
        category_frequency=panel.sum() / len(panel) / buyers,
    )
    fitted, seconds, _ = clocked(fit)
    tabulating = clocked(partial(pdm.brand_table, fitted, "duplication"))[1]
    return {"brands": brands, "`fit_nbd_dirichlet`, s": seconds, "duplication, s": tabulating}


def main():
    for form in FORMS:
        warm = pdm.sample(model_of(zipf_panel(500, 5.0, 10), form), **OPTIONS)
        pdm.brand_table(warm, "frequency")
    report(
        "brands_speed",
        "### Sampling",
        "Simulated panels of 10 brands with M = 5, K = 0.8 and S = 2; four chains of 1,000 draws "
        "on one core, with the code already compiled. The target is that a million households "
        "sample about as fast as 5,000. NUTS sees only distinct counts; the rest of `pdm.sample` "
        "tallies, checks and stores the panel once.",
        table([sampling_row(size, form) for form in FORMS for size in [5000, 10**6]]),
        "### Tables",
        "Wall seconds of `brand_table` and of the rendered plot at all 4,000 draws, for simulated "
        "panels of 2,000 households, over the period of the data and over 500 times that. In "
        f"brackets, for a call of over {floors.QUICK} s, is its CPU time as a multiple of a floor: "
        "SciPy's hypergeometric function for each sum over purchases and each draw, and then "
        "sorting each entry's draws or rendering a bare figure.",
        table([row for brands in [10, 50] for row in table_rows(brands)]),
        "### Aggregates",
        "Fits to the shares and penetrations of simulated panels.",
        table([aggregate_row(brands) for brands in [10, 100]]),
    )


if __name__ == "__main__":
    main()
