"""The priors that `hierarchical` takes."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_dirmult as pdm
from tests.fitting import PYTHON, assert_converged, assert_same_mean, fit

TABLE = pd.DataFrame([[9, 1, 2], [2, 5, 3], [1, 4, 6]], columns=["NA", "<12", "$5 pack"])


class Prior:
    """The part of pymc-extras' Prior that builders rely on."""

    def __init__(self, distribution, dims=(), **parameters):
        self.distribution, self.dims, self.parameters = distribution, dims, parameters

    def create_variable(self, name):
        return getattr(pm, self.distribution)(name, **self.parameters, dims=self.dims or None)


def log_prior(model, name, value):
    return pm.logp(model[name], value).eval(**PYTHON)


WEIGHTS = pd.Series({"$5 pack": 3.0, "NA": 1.0, "<12": 2.0})


@pytest.mark.parametrize(
    "prior",
    [
        lambda: [1, 2, 3],
        lambda: WEIGHTS,
        lambda: WEIGHTS.to_dict(),
        lambda: pm.Dirichlet.dist([1.0, 2.0, 3.0]),
        lambda: pm.Dirichlet.dist(WEIGHTS),
        lambda: pm.Dirichlet.dist(WEIGHTS.to_xarray()),
        lambda: Prior("Dirichlet", a=WEIGHTS.to_xarray()),
    ],
)
def test_a_prior_for_pi_is_matched_by_label(prior):
    model, point = pdm.hierarchical(TABLE, priors={"pi": prior()}), [0.2, 0.3, 0.5]
    assert log_prior(model, "pi", point) == pytest.approx(stats.dirichlet.logpdf(point, [1, 2, 3]))


@pytest.mark.parametrize("form", ["icc", "rho", "concentration"])
@pytest.mark.parametrize("prior", [pm.Beta.dist(2, 5), Prior("Beta", alpha=2, beta=5)])
def test_a_prior_for_any_form_of_the_overdispersion(form, prior):
    model = pdm.hierarchical(TABLE, priors={form: prior})
    assert log_prior(model, form, 0.3) == pytest.approx(stats.beta.logpdf(0.3, 2, 5))
    forms = [model["icc"], model["rho"], model["concentration"]]
    icc, rho, concentration = pm.draw(forms, random_seed=1, **PYTHON)
    np.testing.assert_allclose([rho**2, 1 / (1 + concentration)], icc)


def test_a_prior_for_alpha():
    model = pdm.hierarchical(TABLE, priors={"alpha": pm.Gamma.dist(WEIGHTS, 1)})
    expected = stats.gamma.logpdf(2, [1, 2, 3])
    np.testing.assert_allclose(log_prior(model, "alpha", [2, 2, 2]), expected)
    alpha, pi, icc = pm.draw([model[name] for name in ["alpha", "pi", "icc"]], **PYTHON)
    np.testing.assert_allclose(alpha, pi * (1 / icc - 1))


def test_empty_columns_under_a_sparse_prior_converge_to_their_exact_posterior():
    # With one observation a group the likelihood is multinomial, so pi is Dirichlet.
    table, weight = np.eye(30, dtype=int)[np.arange(20) % 4], 1 / 30
    fitted = fit(pdm.hierarchical(table, priors={"pi": weight}), draws=2000)
    assert_converged(fitted)
    expected = special.digamma(table.sum(axis=0) + weight) - special.digamma(21)
    assert_same_mean(np.log(fitted.posterior["pi"]), expected)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        (lambda: {"theta": 1}, "no prior called 'theta'"),
        (lambda: {"icc": pm.Beta.dist(1, 2), "rho": pm.Beta.dist(1, 2)}, "both icc and rho"),
        (lambda: {"alpha": pm.Gamma.dist(1, 2), "pi": 1}, "both alpha and pi"),
        (lambda: {"rho": pm.Normal.dist(0, 0.1)}, "between 0 and 1"),
        (lambda: {"concentration": pm.Poisson.dist(3)}, "is discrete"),
        (lambda: {"icc": 0.1}, r"made with \.dist"),
        (lambda: {"pi": pm.Dirichlet.dist(np.ones(4))}, r"shape \(4,\)"),
        (lambda: {"pi": pm.Beta.dist(1, 1)}, "sum to one"),
        (lambda: {"pi": WEIGHTS.rename({"NA": "na"})}, "'NA', 'na'"),
        (lambda: {"pi": [1, 0, 1]}, "positive"),
    ],
)
def test_bad_priors_are_explained(priors, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pdm.hierarchical(TABLE, priors=priors())
