"""Data drawn from each hierarchical model's prior, in NumPy, for calibration."""

import numpy as np
import pandas as pd
import pymc as pm

import pymc_dirmult as pdm
from pymc_dirmult.kernels.draws import dirichlet


def draw_table(rng, alpha, n_groups, mean_total=30):
    theta = dirichlet(np.broadcast_to(alpha, (n_groups, alpha.shape[-1])), rng)
    return rng.multinomial(1 + rng.poisson(mean_total, n_groups), theta)


def until_every_category_occurs(draw, rng):
    """Redraw tables with an empty or a rare column, for which the default prior for pi differs.

    Choosing among simulations by their data alone leaves the ranks uniform.
    """
    while True:
        tables, *rest = draw(rng)
        if all(np.count_nonzero(table, axis=0).min() > 1 for table in tables):
            return tables, *rest


def draw_default_proportions(rng, widths):
    """Draw each block's pi from the default prior of tables without rare categories."""
    weight = rng.lognormal(0, 1.5)
    return [dirichlet(np.full((1, width), weight), rng)[0] for width in widths]


def concentration_of(rho):
    return 1 / rho**2 - 1


def single_table(rng, copies=1):
    def draw(rng):
        rho, (pi,) = rng.uniform(), draw_default_proportions(rng, [3])
        return [draw_table(rng, concentration_of(rho) * pi, 15)], {"rho": rho, "pi": pi}

    (table,), truth = until_every_category_occurs(draw, rng)
    return pdm.hierarchical(np.tile(table, (copies, 1))), truth


def empty_columns(rng):
    icc, pi = rng.beta(2, 6), rng.dirichlet(np.full(12, 1 / 12))
    table = draw_table(rng, (1 / icc - 1) * pi, 15)
    priors = {"pi": 1 / 12, "icc": pm.Beta.dist(2, 6)}
    return pdm.hierarchical(table, priors=priors), {"icc": icc, "pi": pi}


def blocks(rng, pooling):
    def draw(rng):
        rho, sd = rng.uniform(size=3), abs(rng.normal())
        concentration = concentration_of(rho if pooling == "none" else np.full(3, rho[0]))
        truth = {}
        if pooling == "partial":
            concentration = concentration * np.exp(sd * rng.normal(size=3))
            truth = {"block_sd": sd, "typical_rho": rho[0]}
        pi = draw_default_proportions(rng, [3, 2, 2])
        tables = [draw_table(rng, concentration[b] * pi[b], 10 + b) for b in range(3)]
        return tables, truth | {"concentration": concentration, "pi": pi[0]}

    tables, truth = until_every_category_occurs(draw, rng)
    return pdm.hierarchical(dict(enumerate(tables)), pooling=pooling), truth


def covariates(rng, kind):
    data = pd.DataFrame({"arm": np.tile([0, 1], 12), "age": rng.normal(50, 9, 24)})
    data["subject"] = np.repeat(np.arange(8), 3)
    arm, age = data["arm"] - 0.5, data["age"] - data["age"].mean()

    def draw(rng):
        rho, (pi,) = rng.uniform(), draw_default_proportions(rng, [3])
        effect, truth = rng.normal(0, 2, (2, 3)), {"rho": rho, "pi": pi}
        if kind == "sparse":
            shares = rng.dirichlet([6, 1, 1, 1])
            effect *= rng.choice([0.04, 0.12, 0.35, 1], (2, 3), p=shares)
        else:
            effect -= effect.mean(axis=1, keepdims=True)
        effect[0] /= 2 * age.std(ddof=0)
        log_weights = np.log(pi) + np.column_stack([age, arm]) @ effect
        concentration = np.full(24, concentration_of(rho))
        if kind == "dispersion":
            truth["dispersion_effect"] = rng.normal(0, 2)
            concentration *= np.exp(-truth["dispersion_effect"] * arm.to_numpy())
        if kind == "random":
            truth["subject_sd"] = abs(rng.normal())
            log_weights += rng.normal(0, truth["subject_sd"], (8, 3))[data["subject"]]
        shares = np.exp(log_weights) / np.exp(log_weights).sum(axis=1, keepdims=True)
        return [draw_table(rng, concentration[:, None] * shares, 24)], truth | {"effect": effect}

    (table,), truth = until_every_category_occurs(draw, rng)
    options = {"mean": "~ age + arm" + (" + (1 | subject)" if kind == "random" else "")}
    options |= {"dispersion": "~ arm" if kind == "dispersion" else None, "sparse": kind == "sparse"}
    return pdm.hierarchical(table, data=data, **options), truth


SIMULATIONS = {
    "one table": single_table,
    "empty columns": empty_columns,
    "blocks, complete pooling": lambda rng: blocks(rng, "complete"),
    "blocks, partial pooling": lambda rng: blocks(rng, "partial"),
    "blocks, no pooling": lambda rng: blocks(rng, "none"),
    "mean and dispersion formulas": lambda rng: covariates(rng, "dispersion"),
    "sparse effects": lambda rng: covariates(rng, "sparse"),
    "random intercepts": lambda rng: covariates(rng, "random"),
}
