import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_dirmult as pdm
from pymc_dirmult.data.histogram import Histogram
from pymc_dirmult.kernels.marginals import category_sums, least_likely_cells, upper_tail
from pymc_dirmult.kernels.table import scaled_logp
from pymc_dirmult.stats import piles
from pymc_dirmult.stats.digest import digests
from pymc_dirmult.stats.dispersion import block_tests
from pymc_dirmult.stats.findings import Fit
from tests import false_alarms
from tests.fitting import PYTHON, fit, read_table
from tests.results import KINDS, TABLE, example, hand_written, remove_spec, result_at

SHARES = np.array([0.1, 0.2, 0.3, 0.4])


def findings(result, *model, **names):
    return {each.check: each for each in pdm.diagnose(result, *model, **names)}


def draw_table(rng, concentration, n_groups=30):
    return rng.multinomial(100, rng.dirichlet(concentration * SHARES, n_groups))


@pytest.mark.parametrize(
    ("counts", "check", "words"),
    [
        (
            np.random.default_rng(0).multinomial(100, SHARES, 20),
            "no_overdispersion",
            "only an upper bound on the ICC",
        ),
        ([[10, 20, 25, 45]] * 20, "underdispersion", "underdispersed"),
        ([[10, 20, 25, 45]], "uninformative", "cannot inform the ICC: fewer than two groups"),
        (np.tile(np.eye(4, dtype=int), (5, 1)), "uninformative", "more than one observation"),
    ],
)
def test_sampling_logs_what_the_data_cannot_say(counts, check, words, caplog):
    result = fit(pdm.hierarchical(counts), compute_convergence_checks=True)
    found = findings(result)
    assert found.keys() & {"no_overdispersion", "underdispersion", "uninformative"} == {check}
    assert found[check].level == "warning"
    assert words in caplog.text
    assert found[check].remedy in caplog.text
    if check == "no_overdispersion":
        assert found[check].value == pytest.approx(float(result.posterior["icc"].quantile(0.95)))


def test_a_good_fit_has_no_findings_and_logs_nothing(caplog):
    counts = draw_table(np.random.default_rng(0), 10)
    diagnosis = pdm.diagnose(fit(pdm.hierarchical(counts), compute_convergence_checks=True))
    assert repr(diagnosis) == "No problems found."
    assert diagnosis.to_frame().empty
    assert not caplog.text


@pytest.mark.parametrize("fault", false_alarms.FAULTS)
def test_a_planted_fault_is_named_first(fault):
    assert false_alarms.count_detections(fault, 5, np.random.default_rng(0))["Named first"] >= 4


def test_at_most_one_data_set_in_ten_from_the_model_gets_a_misfit():
    rng = np.random.default_rng(0)
    rows = [false_alarms.count_false_alarms(design, 6, rng) for design in false_alarms.DESIGNS]
    assert sum(row["With a misfit"] for row in rows) <= sum(row["Data sets"] for row in rows) / 10


def test_an_outlier_cannot_hide_among_few_groups():
    counts = pd.DataFrame(draw_table(np.random.default_rng(0), 300, 10), list("abcdefghij"))
    counts.loc["f"] = [60, 10, 15, 15]
    assert findings(fit(pdm.hierarchical(counts)))["outlying_groups"].labels == ("f",)


def test_twins_are_more_variable_in_their_commonest_genera(data_dir):
    result = fit(pdm.hierarchical(read_table(data_dir, "twins")[0]), draws=200, chains=2)
    assert {"Bacteroides", "Prevotella"} <= set(findings(result)["category_variance"].labels)


def test_a_block_with_another_icc_is_named():
    rng = np.random.default_rng(0)
    blocks = {name: draw_table(rng, 2 if name == "d" else 30) for name in "abcdefgh"}
    result = fit(pdm.hierarchical(blocks, pooling="complete"), draws=300)
    found = findings(result)["outlying_blocks"]
    assert (found.labels[0], found.level) == ("d", "misfit")
    assert pdm.plot_blocks(result).data["outlying"].sel(block="d")


def test_blocks_in_a_pile_read_as_they_do_alone(monkeypatch):
    rng = np.random.default_rng(0)
    sizes = [(3, 2), (120, 30), (8, 300), (40, 10), (1, 30), (25, 30)]
    blocks = {i: draw_table(rng, size, height) for i, (height, size) in enumerate(sizes)}
    blocks[3], blocks[5][7] = blocks[3][:, 1:], [90, 0, 0, 10]
    result = fit(pdm.hierarchical(blocks), draws=100)
    assert [len(pile.parts) for pile in piles.piles(digests(result))] == [5, 1]

    def read():
        tests = block_tests(Fit(result, digests(result)))
        found = pdm.diagnose(result).to_frame()
        assert found.loc["outlying_groups", "labels"][0] == (5, 7)
        return pdm.group_summary(result), found, pd.DataFrame(tests._asdict())

    together = read()
    monkeypatch.setattr(piles, "_MOST_CELLS", 0)
    for piled, alone in zip(together, read(), strict=True):
        pd.testing.assert_frame_equal(piled, alone, rtol=1e-8, atol=0)


def test_scaling_alpha_changes_each_priors_likelihood_as_scipy_says():
    rng, factors = np.random.default_rng(0), np.array([0.01, 1, 50])
    counts, alpha = draw_table(rng, 5, 9), rng.gamma(2, size=(2, 4))
    prior = np.arange(9) % 2
    histogram = Histogram.from_table(pdm.Counts(counts).matrix, prior, 2)
    logp = stats.dirichlet_multinomial.logpmf(counts, factors[:, None, None] * alpha[prior], 100)
    gains = scaled_logp(alpha.ravel(), factors, *histogram[:4])
    np.testing.assert_allclose(gains, (logp - logp[1]) @ np.eye(2)[prior])


@pytest.mark.filterwarnings("ignore:DataTree.ds")
def test_prior_sensitivity_is_arvizs():
    model = hand_written(concentration=(0, 0.3))
    result = fit(model)
    found = findings(result, alpha="a")["prior_sensitivity"]
    assert found.labels[0] == "size"
    size = result.posterior["size"]
    result["posterior"]["icc"] = 1 / (1 + size)
    np.testing.assert_allclose(result.log_prior["size"], stats.lognorm(0.3).logpdf(size))
    # The finding is the smaller of the sensitivities in the variable itself and in its log.
    expected = []
    for density in [result.log_prior["size"], result.log_prior["size"] + np.log(size)]:
        result["log_prior"] = density.to_dataset(name="size")
        expected.append(az.psense(result, var_names="icc", group="prior")["icc"].item())
    assert found.value == pytest.approx(min(expected), rel=0.02)


def test_chains_that_disagree_stick_or_diverge_are_reported():
    result = example("table")[1].copy(deep=True)
    result.posterior["pi"][0, :, 1] += 0.2
    result.posterior["icc"][:] = np.repeat(result.posterior["icc"].to_numpy()[:, ::50], 50, axis=1)
    result.sample_stats["diverging"][:] = np.arange(500) < 2
    found = findings(result)
    assert "pi[<12]" in found["rhat"].labels
    draws = result.posterior.to_dataset()[["icc", "pi"]]
    assert found["rhat"].value == pytest.approx(max(each.max() for each in az.rhat(draws).values()))
    assert found["ess"].value == pytest.approx(min(each.min() for each in az.ess(draws).values()))
    assert found["divergences"].value == 8


def test_an_unchecked_table_is_not_passed_in_silence():
    model, result, names = example("hand-written")
    assert "skipped" not in findings(result)
    result = remove_spec(result)
    assert "Only convergence was checked" in findings(result)["skipped"].message
    assert "skipped" not in findings(result, **names)
    assert repr(pdm.diagnose(result, model)) == repr(pdm.diagnose(result, **names))


@pytest.mark.parametrize("kind", KINDS)
def test_every_finding_has_a_remedy(kind):
    model, result, names = example(kind)
    frame = pdm.diagnose(result, model, **names).to_frame()
    assert list(frame) == ["level", "message", "remedy", "labels", "value"]
    assert all(text.endswith(".") for text in [*frame["message"], *frame["remedy"]])


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_a_result_of_pymcs_own_sampling_reads_the_same(sampler):
    _, ours, names = example("hand-written")
    model = hand_written()
    options = {"chains": 2, "cores": 1, "draws": 300, "tune": 200, "progressbar": False}
    result = pm.sample(model=model, nuts_sampler=sampler, random_seed=1, **options)
    assert "Pass model=" in findings(result, **names)["skipped"].remedy
    assert "skipped" not in findings(result, model)
    result.sample_stats["diverging"][:] = np.arange(300) < 1
    assert findings(result, **names)["divergences"].value == 2
    first, second = (pdm.summary(r, "icc", round_to="none", **names) for r in (result, ours))
    error = np.hypot(first["mcse_mean"], second["mcse_mean"])
    assert (abs(first["mean"] - second["mean"]) < 4 * error).all()
    theirs = pm.compute_log_likelihood(
        result.sel(draw=[0, 1]), model=hand_written(pm.DirichletMultinomial), compile_kwargs=PYTHON
    ).log_likelihood["y"]
    values = pdm.log_likelihood(result, **names).log_likelihood["counts"].sel(draw=[0, 1])
    np.testing.assert_allclose(values, theirs.drop_sel(shop="empty"))
    panel = pdm.plot_overdispersion(result, model, **names).viz["plot"][0].item()
    assert [line.get_label() for line in panel.lines] == ["posterior", "prior"]


def test_too_few_draws_cannot_be_judged():
    assert "cannot be judged" in findings(result_at(np.ones((2, 3, 3)), TABLE))["ess"].message


@pytest.mark.parametrize(("a", "b", "n"), [(0.02, 20, 500), (3, 5, 12), (4e3, 9e3, 60)])
def test_the_moments_of_the_checks_are_those_of_the_beta_binomial(a, b, n):
    law, x = stats.betabinom(n, a, b), np.arange(n + 1)
    squares, one = (x - law.mean()) ** 2 / law.var(), np.ones(1, np.int64)
    alpha, powers = np.array([[[a], [b]]], float), np.array([[[3.0, n - 3]]]) ** np.c_[:3][:, None]
    sums = category_sums(alpha, 0 * one, 0 * one, n * one, one, powers)[:, 0, 0, 0]
    moments = [law.pmf(x) @ (squares - 1) ** r for r in (2, 3)]
    zero = law.pmf(0)
    np.testing.assert_allclose(sums, [squares[3], 1, *moments, zero, zero * (1 - zero)], rtol=1e-6)


@pytest.mark.parametrize(
    ("a", "b", "n", "x"), [(0.02, 20, 5000, 300), (3, 5, 12, 11), (400, 900, 20_000, 7400)]
)
def test_a_tail_has_two_digits(a, b, n, x):
    expected = stats.betabinom(n, a, b).pmf(np.arange(x, n + 1)).sum()
    assert upper_tail(float(a), float(b), n, x, 1.0) == pytest.approx(expected, rel=0.01)


def test_no_improbable_count_is_overlooked():
    rng, alpha = np.random.default_rng(0), np.array([6.0, 3.0, 0.05, 12.0])
    counts = rng.multinomial(rng.integers(1, 60, 300), rng.dirichlet(alpha / 5 + 0.1, 300))
    matrix, law = (
        pdm.Counts(counts).matrix,
        stats.betabinom(counts.sum(1)[:, None], alpha, 21.05 - alpha),
    )
    layout = (
        np.zeros(300, np.int64),
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int64),
    )
    tails, _ = least_likely_cells(alpha[None], *layout, matrix.data, 0.005)
    expected = np.minimum(law.cdf(counts), law.sf(counts - 1)).min(axis=1)
    np.testing.assert_allclose(tails, np.where(expected < 0.005, expected, 1), rtol=0.01, atol=1e-9)
