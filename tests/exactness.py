"""Two checks that a sampler has the right stationary distribution.

`assert_matches_enumeration` compares a chain of labels with the posterior of a model small enough
to enumerate. `assert_geweke` covers continuous parameters too. Both are seeded and never retry.
"""

import itertools

import numpy as np
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import compile
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods import CompoundStep
from scipy.special import softmax

from tests.fitting import PYTHON

BATCHES = 40
# With up to 1,000 statistics and 39 degrees of freedom, a right sampler passes 99 times in 100.
MOST_ERRORS = 5.0
# A chain this many times noisier than independent draws gets no more allowance for it.
MOST_INFLATION = 5.0


def urn_logp(a, labels, group=0):
    """Return the log probability of labels, as a product of predictive probabilities."""
    labels, group = (x.ravel() for x in np.broadcast_arrays(labels, group))
    urns, logp = {}, 0.0
    for label, g in zip(labels, group, strict=True):
        urn = urns.setdefault(g, np.array(a[g] if np.ndim(a) == 2 else a, float))
        logp += np.log(urn[label] / urn.sum()) if urn[label] else -np.inf
        urn[label] += 1
    return logp


def enumerate_posterior(logp, latents):
    """Return every joint state, as rows, and its probability.

    `latents` maps each name to ``(shape, number of values)``; `logp` takes them by keyword.
    """
    ranges = [range(k) for shape, k in latents.values() for _ in np.ndindex(shape)]
    states = np.array(list(itertools.product(*ranges)))
    return states, softmax([logp(**as_point(state, latents)) for state in states])


def as_point(state, latents):
    ends = np.cumsum([np.prod(shape, dtype=int) for shape, _ in latents.values()])
    parts = zip(latents.items(), np.split(state, ends[:-1]), strict=True)
    return {name: part.reshape(shape) for (name, (shape, _)), part in parts}


def run_chain(step, point, names, draws, seed=0):
    """Return the flattened values of some variables after each of `draws` steps."""
    step.setup_chain(np.random.default_rng(seed), 0, draws)
    chain = []
    for _ in range(draws + 50):
        point, _ = step.step(point)
        chain.append(np.concatenate([np.ravel(point[name]) for name in names]))
    return np.array(chain[50:])


def assert_matches_enumeration(step, point, logp, latents, draws=15000, seed=0):
    """Run a step from a point, and compare its labels with the enumerated posterior."""
    chain = run_chain(step, point, list(latents), draws, seed)
    assert_frequencies(chain, *enumerate_posterior(logp, latents))


def assert_frequencies(chain, states, probabilities):
    """Compare how often each state, label value and agreement of two labels occurs in a chain."""
    possible = {tuple(state) for state in states[probabilities > 0]}
    assert {tuple(state) for state in chain} <= possible, "an impossible state was visited"
    common = states[probabilities * len(chain) > 30]

    def events(rows):
        first, second = np.triu_indices(rows.shape[1], 1)
        values = [rows == k for k in range(states.max() + 1)]
        whole = (rows[:, None] == common).all(axis=-1)
        return np.hstack([whole, *values, rows[:, first] == rows[:, second]])

    expected = probabilities @ events(states)
    regular = np.minimum(expected, 1 - expected) * len(chain) > 30
    expected = expected[regular]
    assert_means(events(chain)[:, regular], expected, np.sqrt(expected * (1 - expected)))


def assert_means(chain, expected, sd, expected_error=0.0):
    """Compare a chain's column means with known ones, within their batch-means error."""
    batches = np.array([batch.mean(axis=0) for batch in np.array_split(chain, BATCHES)])
    independent = sd / np.sqrt(len(chain))
    error = batches.std(axis=0, ddof=1) / np.sqrt(BATCHES)
    error = np.hypot(np.clip(error, independent, MOST_INFLATION * independent), expected_error)
    errors = np.abs(chain.mean(axis=0) - expected) / error
    assert errors.max() < MOST_ERRORS, (
        f"statistic {errors.argmax()} is {errors.max():.1f} standard errors from its true mean"
    )


def assigned_step(model, step=None, compile_kwargs=None, **step_kwargs):
    """Return the step that `pm.sample` would use."""
    steps = instantiate_steppers(
        model,
        *assign_step_methods(model, step),
        step_kwargs=step_kwargs,
        compile_kwargs=compile_kwargs,
    )
    return CompoundStep(steps) if isinstance(steps, list) else steps


def assert_geweke(model, step, statistics, draws=2000, seed=0):
    """Check that alternating a step with new data leaves the joint prior as it is (Geweke 2004).

    Every observed variable must observe a `pm.Data` named after it with the suffix ``_data``.
    `statistics` takes the value variables and the observed variables by keyword, and returns a
    vector; it should include some that tie the data to the unknowns.
    """
    free, observed = model.free_RVs, model.observed_RVs
    names = [var.name for var in model.value_vars + observed]
    transforms = model.rvs_to_transforms
    values = [transforms[rv].forward(rv, *rv.owner.inputs) if transforms[rv] else rv for rv in free]
    from_prior = compile([], values + observed, random_seed=seed, **PYTHON)
    prior = [dict(zip(names, from_prior(), strict=True)) for _ in range(draws)]
    given = replace_rvs_by_values(
        observed,
        rvs_to_values={rv: model.rvs_to_values[rv] for rv in free},
        rvs_to_transforms=transforms,
    )
    new_data = compile(
        model.value_vars, given, random_seed=seed + 1, on_unused_input="ignore", **PYTHON
    )

    point = {var.name: prior[0][var.name] for var in model.value_vars}
    rng, chain = np.random.default_rng(seed + 2), []
    step.stop_tuning()
    for _ in range(draws):
        data = dict(zip(names[len(free) :], new_data(**point), strict=True))
        for name, value in data.items():
            model[f"{name}_data"].set_value(value.astype(model[f"{name}_data"].dtype))
        step.setup_chain(rng, 0, 1)
        point, _ = step.step(point)
        chain.append(statistics(**point, **data))
    forward = np.array([statistics(**draw) for draw in prior], float)
    sd = forward.std(axis=0)
    assert_means(np.array(chain, float), forward.mean(axis=0), sd, sd / np.sqrt(draws))
