"""Mixture models with three components, each with its classes of exchangeable components.

Each function adds variables to the model in context.
"""

import warnings

import numpy as np
import pymc as pm
import pymc.dims
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.exceptions import ImputationWarning

import pymc_dirmult as pdm

ALL, NONE = [[0, 1, 2]], []
Y = np.array([-5.0, -5.1, -4.9, -5.2, 0.0, 0.1, -0.1, 5.0, 5.1])
Z = np.repeat([0, 1, 2], [4, 3, 2])
KNOWN = np.ma.masked_not_equal(Z, 0)
X = np.column_stack([np.ones(9), np.linspace(-1, 1, 9)])
RATINGS = np.random.default_rng(0).integers(3, size=(9, 3))
COUNTS = np.random.default_rng(1).integers(1, 5, size=(9, 3))
DOCUMENTS = np.arange(9) % 3
ONES = np.ones(3)
UNEQUAL_INTERVALS = transforms.Interval(bounds_fn=lambda *_: (-50, pt.as_tensor([50, 60, 50])))


def build_model(add_variables):
    model = pm.Model(coords={"component": range(3)})
    with model, warnings.catch_warnings(action="ignore", category=ImputationWarning):
        returned = add_variables()
    return returned if isinstance(returned, pm.Model) else model


def add_assignments(prior=ONES, **options):
    return pm.Categorical("z", pm.Dirichlet("weights", prior), shape=9, **options)


def add_gaussians(mu=None, z=None, sigma=1.0, potential=None):
    mu = pm.Normal("mu", 0, 10, shape=3) if mu is None else mu
    z = add_assignments() if z is None else z
    pm.Normal("y", mu[z], sigma, observed=Y)
    if potential is not None:
        pm.Potential("potential", potential(mu, z))
    return mu, z


def add_hierarchical_gaussians():
    offsets = pm.ZeroSumNormal("offsets", shape=3)
    mu = pm.Deterministic("mu", pm.Normal("center") + pm.HalfNormal("scale") * offsets)
    sigma = pm.Truncated("sigma", pm.Gamma.dist(2, pm.Exponential("rate", 1)), upper=50, shape=3)
    z = add_assignments(pm.Gamma("concentration", 2, 1) * ONES)
    pm.StudentT("y", nu=4, mu=mu[z], sigma=sigma[z], observed=Y)
    pm.Deterministic("gap", mu[0] - mu[1])
    pm.Deterministic("sizes", pt.bincount(z, minlength=3))
    pm.Deterministic("first", z[:2])


def add_regression_mixture():
    logits = X @ pm.Normal("gate", shape=(2, 3))
    slopes = pm.MvNormal("slopes", np.zeros(2), np.eye(2) + 0.3, shape=(3, 2))
    z = pm.Categorical("z", logit_p=logits)
    predictions = pt.einsum("ij,kj->ik", pt.as_tensor(X), slopes)
    pm.Normal("y", predictions[np.arange(9), z], observed=Y)


def add_one_hot_mixture(encode):
    pm.Normal("y", encode(add_assignments()) @ pm.Normal("mu", shape=3), observed=Y)


def add_ordered_cutpoints():
    start = np.tile([-1.0, 1.0], (3, 1))
    cutpoints = pm.Normal("cutpoints", shape=(3, 2), transform=transforms.ordered, initval=start)
    pm.OrderedLogistic("y", 0.0, cutpoints[add_assignments()], observed=RATINGS[:, 0])


def add_random_walks():
    paths = pm.GaussianRandomWalk("paths", init_dist=pm.Normal.dist(), shape=(3, 9))
    pm.Normal("y", paths[add_assignments(), np.arange(9)], observed=Y)


def add_raters(prior=ONES):
    confusion = pm.Dirichlet("confusion", prior, shape=(3, 3, 3))
    pm.Categorical("y", confusion[np.arange(3), add_assignments()[:, None]], observed=RATINGS)


def add_raters_one_by_one(extra_row=False):
    confusion, z = pm.Dirichlet("confusion", ONES, shape=(3, 3, 3)), add_assignments()
    for rater in range(3):
        pm.Categorical(f"y{rater}", confusion[rater, z], observed=RATINGS[:, rater])
    if extra_row:
        pm.Categorical("extra", confusion[0, 0], observed=[1, 1])


def add_latent_classes(build_prior):
    correct = pm.Beta("correct", build_prior(), 2, shape=(3, 3))
    pm.Bernoulli("y", correct[add_assignments()], observed=RATINGS > 0)


def add_encoded_groups(stride):
    z = pdm.DirichletCategorical("z", ONES, shape=9)
    pdm.DirichletCategorical("y", ONES, stride * z[:, None] + np.arange(3), observed=RATINGS)


def add_textbook_lda(beta=ONES, words=RATINGS[:, 0]):
    alpha = pm.Gamma("alpha", 2, 1, shape=3)
    z = pm.Categorical("z", pm.Dirichlet("theta", alpha, shape=(3, 3))[DOCUMENTS])
    pm.Categorical("w", pm.Dirichlet("phi", beta, shape=(3, 3))[z], observed=words)


def add_transitions(prior):
    z, rows = add_assignments(), pm.Dirichlet("rows", prior)
    following = pm.Categorical("following", rows[z])
    mu = add_gaussians(z=z)[0]
    pm.Normal("later", mu[following], observed=Y[::-1])


def add_marginalised_child():
    weights, mu = pm.Dirichlet("weights", ONES), pm.Normal("mu", shape=3)
    add_gaussians(mu, pm.Categorical("z", weights, shape=9))
    pm.NormalMixture("other", weights, mu, 1.0, observed=Y[:4])


def add_dims_variables():
    weights = pymc.dims.Dirichlet(
        "weights", pymc.dims.as_xtensor(ONES, ("component",)), core_dims="component"
    )
    mu = 2 * pymc.dims.HalfNormal("mu", dims="component")
    pymc.dims.Deterministic("doubled", mu)
    add_gaussians(mu.values, pm.Categorical("z", weights.values, shape=9))


def add_custom_prior(logp):
    add_gaussians(pm.CustomDist("mu", logp=logp, shape=3))


def add_known_row_of_phi():
    phi = pm.Dirichlet("phi", ONES, shape=(3, 3))
    pm.Multinomial("x", COUNTS.sum(axis=1), phi[add_assignments()], observed=COUNTS)
    pm.Multinomial("reference", 4, phi[-1], observed=[4, 0, 0])


def add_potential(potential):
    return lambda: add_gaussians(potential=potential)


def add_means(build_means):
    return lambda: add_gaussians(build_means())


CASES = {
    "gaussians": (add_gaussians, ALL),
    "hierarchical": (add_hierarchical_gaussians, ALL),
    "regression": (add_regression_mixture, ALL),
    "one_hot_eye": (lambda: add_one_hot_mixture(lambda z: pt.eye(3)[z]), ALL),
    "one_hot_eq": (lambda: add_one_hot_mixture(lambda z: pt.eq(z[:, None], np.arange(3))), ALL),
    "cumulative_coding": (lambda: add_one_hot_mixture(lambda z: pt.tri(3)[z]), NONE),
    "ordered_cutpoints": (add_ordered_cutpoints, ALL),
    "marginalised_child": (add_marginalised_child, ALL),
    "dims": (add_dims_variables, ALL),
    "unequal_weights": (lambda: add_gaussians(z=add_assignments([1, 2, 3])), NONE),
    "two_equal_weights": (lambda: add_gaussians(z=add_assignments([1, 2, 1])), [[0, 2]]),
    "fixed_weights": (lambda: add_gaussians(z=pm.Categorical("z", ONES / 3, shape=9)), ALL),
    "stick_breaking": (
        lambda: add_gaussians(z=pm.Categorical("z", pm.StickBreakingWeights("w", 2, 2), shape=9)),
        NONE,
    ),
    "known_assignments": (lambda: add_gaussians(z=add_assignments(observed=KNOWN)), [[1, 2]]),
    "equal_bounds": (add_means(lambda: pm.Uniform("mu", -100, 100, shape=3)), ALL),
    "unequal_bounds": (add_means(lambda: pm.Uniform("mu", 0, [100, 100, 120])), [[0, 1]]),
    "truncation": (
        add_means(lambda: pm.TruncatedNormal("mu", 0, 10, upper=[40, 90, 90], shape=3)),
        [[1, 2]],
    ),
    "interval_transform": (
        add_means(lambda: pm.Normal("mu", shape=3, transform=UNEQUAL_INTERVALS)),
        [[0, 2]],
    ),
    "ordered": (
        add_means(lambda: pm.Normal("mu", shape=3, transform=transforms.ordered, initval=Y[3:6])),
        NONE,
    ),
    "positive_ordered": (
        add_means(
            lambda: pm.HalfNormal("mu", shape=3, transform=transforms.ordered, initval=[1, 2, 3])
        ),
        NONE,
    ),
    "data_prior": (add_means(lambda: pm.Normal("mu", pm.Data("m", [0, 0, 1e-9]))), [[0, 1]]),
    "equal_covariance": (add_means(lambda: pm.MvNormal("mu", 0 * ONES, 1 + np.eye(3))), ALL),
    "unequal_covariance": (
        add_means(lambda: pm.MvNormal("mu", 0 * ONES, np.diag([1.0, 2.0, 1.0]))),
        [[0, 2]],
    ),
    "random_walks": (add_random_walks, ALL),
    "cumulative_means": (add_means(lambda: pm.HalfNormal("steps", shape=3).cumsum()), NONE),
    "reversed_means": (add_means(lambda: pm.Normal("mu", shape=3)[::-1]), NONE),
    "reshaped_means": (add_means(lambda: pm.Normal("mu", shape=(3, 1)).ravel()), ALL),
    "spare_means": (add_means(lambda: pm.Normal("mu", shape=4)), NONE),
    "fixed_means": (add_means(lambda: pt.as_tensor([0.0, 1.0, 1.0])), [[1, 2]]),
    "reference_level": (add_means(lambda: pm.Normal("mu", shape=3)[0].set(0)), [[1, 2]]),
    "custom_prior": (lambda: add_custom_prior(lambda value: -(value**2)), ALL),
    "positional_prior": (lambda: add_custom_prior(lambda x: -(x**2) * np.arange(1, 4)), NONE),
    "distant_potential": (add_potential(lambda mu, z: -pt.maximum(mu[2] - 20, 0)), [[0, 1]]),
    "repulsion": (add_potential(lambda mu, z: -pt.exp(-((mu - mu[:, None]) ** 2))), ALL),
    "weighted_penalty": (add_potential(lambda mu, z: -abs(mu @ [1.0, 2.0, 2.0])), [[1, 2]]),
    "anchor": (add_potential(lambda mu, z: 3.0 * pt.eq(z[0], 1)), [[0, 2]]),
    "potts": (add_potential(lambda mu, z: 0.5 * pt.eq(z[1:], z[:-1])), ALL),
    "numeric_assignments": (add_potential(lambda mu, z: -0.5 * (z[1:] - z[:-1]) ** 2), NONE),
    "size_penalty": (add_potential(lambda mu, z: -(pt.zeros(3)[z].inc(1) ** 2)), ALL),
    "operator_without_rule": (add_potential(lambda mu, z: 1.0 * pt.argmax(mu)), NONE),
    "raters": (add_raters, ALL),
    "accurate_raters": (lambda: add_raters(1 + 4 * np.eye(3)), NONE),
    "raters_one_by_one": (add_raters_one_by_one, ALL),
    "latent_classes": (lambda: add_latent_classes(lambda: pm.Gamma("a", 2, 1, shape=3)), ALL),
    "class_hyperpriors": (
        lambda: add_latent_classes(lambda: pm.Gamma("a", 2, 1, shape=(3, 1))),
        ALL,
    ),
    "unequal_classes": (lambda: add_latent_classes(lambda: [[2], [2], [8]]), [[0, 1]]),
    "encoded_groups": (lambda: add_encoded_groups(3), ALL),
    "overlapping_groups": (lambda: add_encoded_groups(2), NONE),
    "known_row": (add_known_row_of_phi, [[0, 1]]),
    "sticky_transitions": (lambda: add_transitions(1 + 4 * np.eye(3)), ALL),
    "directed_transitions": (lambda: add_transitions(1 + np.tri(3)), NONE),
    "textbook_lda": (add_textbook_lda, ALL),
    "seeded_topic": (lambda: add_textbook_lda(np.array([ONES, ONES, [9, 1, 1]])), [[0, 1]]),
    "missing_words": (lambda: add_textbook_lda(words=np.ma.masked_equal(RATINGS[:, 0], 1)), ALL),
    "lda": (lambda: pdm.lda(COUNTS, 3), ALL),
    "lda_unequal_alpha": (lambda: pdm.lda(COUNTS, 3, alpha=[1, 1, 2]), [[0, 1]]),
    "mixture": (lambda: pdm.mixture(COUNTS, 3), ALL),
    "mixture_known": (lambda: pdm.mixture(COUNTS, 3, labels={0: "a"}), [[1, 2]]),
    "overdispersed": (lambda: pdm.mixture(COUNTS, 3, component="dirichlet-multinomial"), ALL),
    "restaurant": (lambda: pdm.mixture(COUNTS, None, max_k=3), ALL),
    "restaurant_known": (lambda: pdm.mixture(COUNTS, None, max_k=3, labels={0: "a"}), [[1, 2]]),
}
