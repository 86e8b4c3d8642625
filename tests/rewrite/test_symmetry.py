import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_dirmult as pdm
from pymc_dirmult.rewrite.collapse import collapse_if_possible
from pymc_dirmult.rewrite.network import Network
from pymc_dirmult.rewrite.plan import some_point, values_at
from pymc_dirmult.rewrite.symmetry import Action, apply_permutations, find_symmetries
from pymc_dirmult.rewrite.values import Values
from tests import mixtures
from tests.mixtures import CASES, build_model


class DensityOracle:
    """Evaluates PyMC's log density at untransformed points that are far from the initial point."""

    def __init__(self, model):
        self.model, self.start = model, values_at(model, some_point(model))
        self.value_counts = {x: self.start[n] for x, n in Network(model).labels.items()}
        self.logp = model.logp(jacobian=False)
        self.untransformed = model.replace_rvs_by_values(model.free_RVs)
        self.transformed = [
            rv if transform is None else transform.forward(rv, *rv.owner.inputs)
            for rv in model.free_RVs
            for transform in [model.rvs_to_transforms[rv]]
        ]

    def draw_point(self, rng):
        values = Values()
        for variable in self.model.value_vars:
            start = self.start[variable]
            if variable in self.value_counts:
                values[variable] = rng.integers(0, self.value_counts[variable], start.shape)
            else:
                is_unbounded = variable.name in self.model.named_vars
                values[variable] = start + rng.normal(0, 30 if is_unbounded else 3, start.shape)
            values[variable] = np.asarray(values[variable], variable.dtype)
        graphs = zip(self.model.free_RVs, self.untransformed, strict=True)
        return {rv: np.asarray(values[graph]) for rv, graph in graphs}

    def compute_logp(self, point):
        forward = Values(point)
        graphs = zip(self.model.value_vars, self.transformed, strict=True)
        return float(Values({variable: forward[graph] for variable, graph in graphs})[self.logp])


def permute_array(array, action, permutation):
    return apply_permutations(np.asarray(array)[None], action, permutation[None])[0]


def assert_invariance(model, symmetry, point_count=4):
    oracle, rng = DensityOracle(model), np.random.default_rng(0)
    for index in range(point_count):
        permutation = np.arange(symmetry.component_count)
        for members in symmetry.classes:
            cycle = members if index % 2 else rng.choice(members, 2, replace=False)
            permutation[cycle] = np.roll(cycle, 1)
        candidates = (oracle.draw_point(rng) for _ in range(30))
        point = next(x for x in candidates if np.isfinite(oracle.compute_logp(x)))
        permuted = {
            rv: permute_array(value, symmetry.actions[rv], permutation)
            for rv, value in point.items()
        }
        expected = oracle.compute_logp(point)
        assert oracle.compute_logp(permuted) == pytest.approx(expected, rel=1e-7)
        data = {rv: Values()[model.rvs_to_values[rv]] for rv in model.observed_RVs}
        for variable in set(model.deterministics) & symmetry.actions.keys():
            value = Values(point | data)[variable]
            expected = permute_array(value, symmetry.actions[variable], permutation)
            np.testing.assert_allclose(Values(permuted | data)[variable], expected)


@pytest.mark.parametrize("name", CASES)
def test_proved_classes_are_expected_and_preserve_the_density(name):
    add_variables, expected = CASES[name]
    written = build_model(add_variables)
    for model in dict.fromkeys([written, collapse_if_possible(written)]):
        symmetry = find_symmetries(model)[0]
        assert [members.tolist() for members in symmetry.classes] == expected
        if expected:
            assert_invariance(model, symmetry)


@pytest.mark.parametrize("name", ["unequal_bounds", "distant_potential", "ordered", "anchor"])
def test_the_invariance_check_rejects_a_wrong_symmetry(name):
    model = build_model(CASES[name][0])
    (symmetry,) = find_symmetries(build_model(mixtures.add_gaussians))
    symmetry.actions.update({model[rv.name]: action for rv, action in symmetry.actions.items()})
    with pytest.raises(AssertionError):
        assert_invariance(model, symmetry, point_count=20)


# Each step maps a 3 x 3 matrix to another, given the means and the assignments.
STEPS = [
    lambda x, mu, z: x.T,
    lambda x, mu, z: pt.tanh(x + mu),
    lambda x, mu, z: x * np.array([1.0, 1.0, 2.0]),
    lambda x, mu, z: x + np.eye(3),
    lambda x, mu, z: x + np.eye(3)[::-1],
    lambda x, mu, z: x @ x.T,
    lambda x, mu, z: x.cumsum(axis=0),
    lambda x, mu, z: pt.sort(x, axis=1),
    lambda x, mu, z: x - x.max(axis=0),
    lambda x, mu, z: pt.special.softmax(x, axis=1),
    lambda x, mu, z: x[z[:3]],
    lambda x, mu, z: x[:, z[3:6]],
    lambda x, mu, z: x[z[:3, None], z[None, 6:]],
    lambda x, mu, z: x[None][np.zeros(3, int), :, z[:3]],
    lambda x, mu, z: x[np.array([1, 0, 2])],
    lambda x, mu, z: x[np.arange(3), z[:3]] + x,
    lambda x, mu, z: x[-1] + x,
    lambda x, mu, z: x[z[0]].set(mu),
    lambda x, mu, z: x[z[:3]].inc(x),
    lambda x, mu, z: x[:, :1] * pt.ones(3),
    lambda x, mu, z: pt.diagonal(x) + x,
    lambda x, mu, z: x.reshape((3, 1, 3)).sum(axis=1),
    lambda x, mu, z: x.ravel()[::-1].reshape((3, 3)),
    lambda x, mu, z: pt.concatenate([x, x**2], axis=1)[:, 2:5],
    lambda x, mu, z: pt.repeat(x, 2, axis=0)[:3],
    lambda x, mu, z: pt.switch(pt.eq(z[:3, None], np.arange(3)), x, 0.5),
    lambda x, mu, z: x * z[:3],
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3), st.booleans())
def test_every_accepted_permutation_preserves_a_random_potential(steps, is_centered):
    with pm.Model() as model:
        mu, z = pm.Normal("mu", shape=3), pm.Categorical("z", np.ones(3) / 3, shape=9)
        x = pm.Normal("x", shape=(3, 3)) - (mu[:, None] if is_centered else 0)
        for apply_step in steps:
            x = apply_step(x, mu, z)
        pm.Deterministic("result", x)
        pm.Potential("potential", 100 * pt.sin(x).sum() + mu[z] @ mixtures.Y)
    (symmetry,) = find_symmetries(model)
    if symmetry.classes:
        assert_invariance(model, symmetry, point_count=2)


def test_an_unrelated_variable_of_the_same_length_is_not_permuted():
    with build_model(mixtures.add_gaussians) as model:
        pm.Normal("unrelated", shape=3)
    (symmetry,) = find_symmetries(model)
    actions = {rv.name: action for rv, action in symmetry.actions.items()}
    assert actions == {
        "mu": Action((0,)),
        "weights": Action((0,)),
        "z": Action(renames_values=True),
        "unrelated": Action(),
    }


@pytest.mark.parametrize(
    ("build_mean", "is_exchangeable"),
    [
        (lambda mu, z: pt.switch(z, mu[1], mu[0]), True),
        (lambda mu, z: pt.switch(pt.eq(z, 0), mu[0], mu[1]), True),
        (lambda mu, z: pt.switch(z, mu[1], 0.0), False),
        (lambda mu, z: mu[0] + z * mu[1], False),
    ],
)
def test_a_binary_indicator_is_exchangeable_only_if_it_selects(build_mean, is_exchangeable):
    with pm.Model() as written:
        z = pm.Bernoulli("z", pm.Beta("p", 1, 1), shape=9)
        pm.Normal("y", build_mean(pm.Normal("mu", shape=2), z), observed=mixtures.Y)
    model = pdm.collapse(written)
    (symmetry,) = find_symmetries(model)
    assert bool(symmetry.classes) == is_exchangeable
    if is_exchangeable:
        assert_invariance(model, symmetry)


def test_rows_of_one_dirichlet_that_are_also_observed_are_not_permuted():
    model = pdm.collapse(build_model(lambda: mixtures.add_raters_one_by_one(extra_row=True)))
    assert not any(0 in members for members in find_symmetries(model)[0].classes)


def test_the_number_of_evaluated_nodes_does_not_grow_with_the_components(monkeypatch):
    evaluated_nodes, run_node = [], Values._run
    monkeypatch.setattr(Values, "_run", lambda *x: evaluated_nodes.append(x[1]) or run_node(*x))

    def count_evaluations(component_count):
        with pm.Model() as model:
            prior = np.ones(component_count)
            prior[0] = 2
            z = pdm.DirichletCategorical("z", prior, shape=9)
            mixtures.add_gaussians(pm.Normal("mu", shape=component_count), z)
        evaluated_nodes.clear()
        (symmetry,) = find_symmetries(model)
        assert symmetry.classes[0].size == component_count - 1
        return len(evaluated_nodes)

    assert count_evaluations(40_000) == count_evaluations(20)
