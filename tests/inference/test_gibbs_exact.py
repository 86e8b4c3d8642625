import numpy as np
import pymc as pm
import pytest
from pymc.step_methods import CompoundStep

from pymc_dirmult.distributions.categorical import DirichletCategorical
from pymc_dirmult.inference import moves
from pymc_dirmult.inference.gibbs import CollapsedGibbs
from pymc_dirmult.inference.sweepers import GeneralSweeper
from pymc_dirmult.inference.table_nuts import TableNUTS
from tests import networks
from tests.exactness import (
    assert_geweke,
    assert_matches_enumeration,
    assigned_step,
)
from tests.fitting import PYTHON
from tests.networks import BETA, DOC, PLANNED, REFUSED, TOPIC_MODELS, WORD, build


def check(network, draws=None, **kwargs):
    model, logp, latents = build(network)
    step = CollapsedGibbs(model.free_RVs, model=model, compile_kwargs=PYTHON, **kwargs)
    point = model.initial_point(0)
    draws = draws or (4000 if step.plan.terms else 15000)
    assert_matches_enumeration(step, point, logp, latents, draws)
    point, (stats,) = step.step(point)
    assert stats["collapsed_logp"] == pytest.approx(logp(**point))
    return step


class Forgetful(GeneralSweeper):
    """Samples `networks.lda` without taking the current label out of the counts."""

    def sweep(self, rng, latent, log_likelihood):
        (z,) = self.labels()
        for i, noise in enumerate(rng.gumbel(size=(z.size, 3))):
            in_doc = np.bincount(z[DOC[i] == DOC], minlength=3) + networks.A3
            of_word = np.bincount(z[WORD[i] == WORD], minlength=3) + BETA[WORD[i]]
            in_topic = np.bincount(z, minlength=3) + BETA.sum()
            z[i] = np.argmax(np.log(in_doc * of_word / in_topic) + noise)
        self.set_labels([z])
        return 0


@pytest.mark.parametrize("network", PLANNED)
def test_the_fast_path_matches_enumeration(network):
    assert check(network).plan is not None


@pytest.mark.parametrize("network", [*TOPIC_MODELS, networks.lda_with_missing_words])
def test_the_general_kernel_matches_enumeration_on_topic_models(network, monkeypatch):
    monkeypatch.setattr(moves, "choose_sweeper", GeneralSweeper)
    check(network)


@pytest.mark.parametrize("network", [networks.normal_children, networks.child_of_two_variables])
def test_several_sweeps_match_enumeration(network):
    check(network, draws=2000, sweeps=2)


@pytest.mark.parametrize("network", REFUSED)
def test_the_slow_path_matches_enumeration_and_says_why(network, caplog):
    assert check(network, draws=1200).plan is None
    assert REFUSED[network] in caplog.text


def test_labels_that_another_step_moves_are_followed():
    model, logp, latents = build(networks.lda_with_missing_words)
    steps = [CollapsedGibbs([rv], model=model) for rv in model.free_RVs]
    assert_matches_enumeration(CompoundStep(steps), model.initial_point(0), logp, latents, 3000)


def test_enumeration_catches_a_kernel_that_leaves_the_label_in(monkeypatch):
    monkeypatch.setattr(moves, "choose_sweeper", Forgetful)
    with pytest.raises(AssertionError, match="standard errors"):
        check(networks.lda)


@pytest.fixture(scope="module")
def supervised_topics():
    """Return a model with both kinds of child, and the steps that `pm.sample` gives it."""
    with pm.Model() as model:
        alpha = pm.LogNormal("alpha", [-0.5, 0.5], 0.7)
        beta = pm.LogNormal("beta", -0.5, 1.0)
        mu = pm.Normal("mu", [-0.5, 0.5])
        z = DirichletCategorical("z", alpha, DOC)
        DirichletCategorical("w", beta, z, k=3, observed=pm.Data("w_data", WORD))
        pm.Normal("y", mu[z], 1.5, observed=pm.Data("y_data", np.zeros(5)))
    return model, assigned_step(model, nuts={"step_scale": 0.7, "max_treedepth": 3})


def joint_statistics(alpha_log__, beta_log__, mu, z, w, y):
    same_topic, same_word = (np.equal.outer(x, x) for x in (z, w))
    parameters = np.hstack([alpha_log__, beta_log__, mu])
    repeats = np.mean(same_topic & same_word)
    ties = [
        (alpha_log__[1] - alpha_log__[0]) * (z.mean() - 0.5),
        beta_log__ * (repeats / same_topic.mean() - 0.75),
        np.mean((y - mu[z]) ** 2),
    ]
    return np.hstack([parameters, parameters**2, z.mean(), same_topic.mean(), repeats, ties])


def test_nuts_and_gibbs_together_pass_geweke(supervised_topics):
    assert_geweke(*supervised_topics, joint_statistics, draws=1500)


def test_geweke_catches_nuts_on_stale_counts(supervised_topics, monkeypatch):
    model, step = supervised_topics
    stale = step.methods[0]._count(model.initial_point(0))
    monkeypatch.setattr(TableNUTS, "_histogram_fields", lambda self, point: stale)
    with pytest.raises(AssertionError, match="standard errors"):
        assert_geweke(model, step, joint_statistics, draws=600)
