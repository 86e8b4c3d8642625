import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.transforms import ordered

from pymc_dirmult.distributions.categorical import DirichletCategorical
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomial
from pymc_dirmult.rewrite.dependence import Refusal, Tracer
from pymc_dirmult.rewrite.plan import make_plan, some_point
from pymc_dirmult.rewrite.topics import as_topic_model
from pymc_dirmult.rewrite.values import Values
from tests import networks
from tests.networks import A2, A3, BETA, DOC, MU, WORD, Y, build

CUBE = pt.as_tensor(np.arange(1.0, 28).reshape(3, 3, 3) ** 1.5)
PICK = np.array([2, 0, 1, 1])
ONE_LABEL_EACH = [
    lambda z: pt.exp(z) * z,
    lambda z: z[::-1][1:],
    lambda z: z[np.array([True, False, True, True])],
    lambda z: CUBE[z],
    lambda z: CUBE[:, z],
    lambda z: CUBE[z, :, PICK],
    lambda z: CUBE[1, :, z],
    lambda z: CUBE[z[:, None], PICK[:2], z[:, None]],
    lambda z: CUBE[z[2]],
    lambda z: CUBE[z].sum(axis=(1, 2)),
    lambda z: CUBE[z][np.arange(4), z],
    lambda z: CUBE[z].transpose(2, 0, 1).reshape((6, 6)),
    lambda z: CUBE[0][z] @ CUBE[1],
    lambda z: CUBE[z] @ CUBE[1],
    lambda z: pt.special.softmax(CUBE[0][z] / 10, axis=1),
    lambda z: pt.logsumexp(CUBE[0][z], axis=1),
    lambda z: pt.cumsum(CUBE[0][z], axis=1),
    lambda z: pt.linalg.det(CUBE[z]),
    lambda z: pt.concatenate([z[2:], pt.ones(2), z]),
    lambda z: pt.stack([z[3], z[0]]),
    lambda z: pt.repeat(z, [1, 0, 2, 3]),
    lambda z: pt.tile(z, (2, 2)),
    lambda z: pt.zeros(6)[[5, 0, 2, 1]].set(z),
    lambda z: z * z.shape[0] + pt.ones_like(z).sum(),
]
SEVERAL_LABELS = [
    lambda z: z + z[::-1],
    lambda z: z - z.mean(),
    lambda z: z[z],
    lambda z: z[z > 0],
    lambda z: z[: z[0]],
    lambda z: z[z > 0].size,
    lambda z: pt.ones_like(z.nonzero()[0]).sum(),
    lambda z: CUBE[z, z[::-1]],
    lambda z: pt.cumsum(z),
    lambda z: pt.sort(z),
    lambda z: pt.bincount(z, minlength=3),
    lambda z: pt.as_tensor(Y) @ CUBE[0][z],
    lambda z: pt.special.softmax(CUBE[0][z], axis=0),
    lambda z: pt.zeros(3)[z].set(1.0),
]


def trace(function, length=None):
    z = pt.tensor("z", dtype="int64", shape=(length,))
    output = function(z)
    return z, output, Tracer(Values({z: PICK}), {z: np.arange(4)}, []).owners(output)


@pytest.mark.parametrize("function", ONE_LABEL_EACH)
@pytest.mark.parametrize("length", [4, None])
def test_owners_are_the_labels_that_change_each_element(function, length):
    z, output, owners = trace(function, length)
    before = Values({z: PICK})[output]
    for i in range(4):
        after = Values({z: (PICK + (np.arange(4) == i)) % 3})[output]
        np.testing.assert_array_equal(after != before, owners == i)


@pytest.mark.parametrize("function", SEVERAL_LABELS)
def test_an_element_of_several_labels_is_refused(function):
    with pytest.raises(Refusal):
        trace(function)


@pytest.mark.parametrize(
    "child",
    [
        lambda x: pm.StudentT("y", nu=3, mu=x, sigma=x, observed=Y),
        lambda x: pm.NegativeBinomial("y", mu=x, alpha=2, observed=PICK),
        lambda x: pm.Bernoulli("y", logit_p=x, observed=PICK > 0),
        lambda x: pm.Binomial("y", 5, x / 10, observed=PICK),
        lambda x: pm.Gamma("y", x, 1, observed=np.abs(Y)),
        lambda x: pm.Normal("y", x),
        lambda x: pm.LogNormal("y", x),
        lambda x: pm.ZeroInflatedPoisson("y", 0.5, x, observed=PICK),
        lambda x: pm.Censored("y", pm.Normal.dist(x), lower=-1, upper=None, observed=Y),
        lambda x: pm.TruncatedNormal("y", x, lower=-1, observed=Y),
        lambda x: pm.OrderedLogistic("y", x, np.array([0.0, 1.0]), observed=PICK),
        lambda x: pm.Categorical("y", logit_p=x[:, None] * A3, observed=PICK),
        lambda x: pm.Multinomial("y", 2, logit_p(x), observed=np.tile([1, 0, 1], (4, 1))),
        lambda x: DirichletMultinomial("y", 2, x[:, None] * A3, observed=np.eye(3)[PICK] * 2),
        lambda x: pm.Dirichlet("y", x[:, None] * A2, observed=np.full((4, 2), 0.5)),
        lambda x: pm.MvNormal("y", 0, x[:, None, None] * np.eye(2), observed=np.ones((4, 2))),
        lambda x: pm.MvStudentT(
            "y", 3, mu=x[:, None] * A2, scale=np.eye(2), observed=np.ones((4, 2))
        ),
        lambda x: pm.Potential("y", -(x**2)),
    ],
)
def test_children_of_many_distributions_take_the_fast_path(child):
    with pm.Model(coords={"row": range(4)}) as model:
        child(pm.HalfNormal("scale", shape=3)[DirichletCategorical("z", A3, dims="row")])
    (owners,) = make_plan(model).term_owners
    assert set(owners) - {-1} == {0, 1, 2, 3}


def logit_p(x):
    return pt.special.softmax(x[:, None] * A3, axis=-1)


def test_a_custom_density_that_couples_its_elements_is_refused():
    with pm.Model() as model:
        mu = pt.as_tensor(MU)[DirichletCategorical("z", A3, shape=4)]
        pm.CustomDist("y", mu, logp=lambda y, mu: -((y - mu + mu.mean()) ** 2), observed=Y)
    with pytest.raises(Refusal, match="in 'y', one of its terms depends on two labels"):
        make_plan(model)


def test_a_group_that_is_not_categorical_is_refused():
    with pm.Model() as model:
        DirichletCategorical("z", A3, pm.Poisson("n", 1, shape=3))
    with pytest.raises(Refusal, match="'n', which is not categorical"):
        make_plan(model)


def test_a_latent_group_past_the_last_prior_is_an_error():
    with pm.Model() as model:
        z = DirichletCategorical("z", A3, DOC)
        DirichletCategorical("w", np.array([BETA, BETA]), z, observed=WORD)
    with pytest.raises(IndexError, match="groups of 'w' must lie between 0 and 1, but can be 2"):
        make_plan(model)


def test_a_topic_model_gives_its_tokens():
    plan = make_plan(build(networks.lda_with_symmetric_words)[0])
    topics = as_topic_model(plan)
    np.testing.assert_array_equal([topics.doc, topics.word], [DOC, WORD])
    assert (topics.n_docs, topics.n_topics, topics.n_words) == (2, 3, 4)
    assert [table.prior_shape for table in plan.tables] == [(1, 3), (1, 1)]


@pytest.mark.parametrize(
    ("network", "reason"),
    [
        (networks.lda_with_missing_words, "no missing words"),
        (networks.normal_children, "not a collapsed Dirichlet"),
        (networks.latent_classes, "'z' enters 3"),
        (networks.naive_bayes, "one word for each label"),
    ],
)
def test_other_networks_are_not_topic_models(network, reason):
    with pytest.raises(Refusal, match=reason):
        as_topic_model(make_plan(build(network)[0]))


def test_some_point_is_the_initial_point_with_draws_that_never_change():
    def model():
        with pm.Model() as built:
            scale = pm.HalfFlat("scale")
            pm.Normal("means", 0, scale, shape=3, transform=ordered, initval=[-1, 0, 2])
            DirichletCategorical("z", scale * np.ones(3), np.arange(8) % 2)
            pm.Truncated("cut", pm.Gamma.dist(2, scale), upper=3)
            pm.Poisson("drawn", 1e6, initval="prior")
        return built

    point, again = some_point(model()), some_point(model())
    expected = model().initial_point(0) | {"z": again["z"], "drawn": again["drawn"]}
    assert point.keys() == expected.keys()
    assert point["z"].shape == (8,)
    for name, value in point.items():
        np.testing.assert_allclose(value, expected[name], strict=True)
