import json

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.traversal import applys_between
from scipy import special, stats

import pymc_dirmult as pdm
from pymc_dirmult.distributions.ops import TableLogp
from pymc_dirmult.stats.regression import Covariates
from pymc_dirmult.stats.tables import fitted_tables, tables_at
from tests.fitting import PYTHON, assert_converged, fit, read_table
from tests.results import prior_result

LABELS = [f"s{i}" for i in range(12)]
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(6, (12, 3)), LABELS, list("xyz"))
DATA = pd.DataFrame(
    {
        "arm": ["control", "treated", "treated"] * 4,
        "age": np.linspace(20, 75, 12),
        "subject": np.repeat(list("pqrs"), 3),
    },
    LABELS,
)


def likelihood(model):
    point = {name: value + np.arange(value.size).reshape(value.shape) / 9 for name, value in
             model.initial_point().items()}  # fmt: skip
    return model.compile_logp(model["counts"], **PYTHON)(point)


@pytest.fixture(scope="module")
def full():
    formulas = {"mean": "~ arm + age + (1 | subject)", "dispersion": "~ arm"}
    model = pdm.hierarchical(COUNTS.assign(never=0), data=DATA, reference="y", **formulas)
    return model, prior_result(model, 5)


def test_alpha_follows_the_formulas_in_the_covariates_own_units(full):
    model, result = full
    draw = result.posterior.isel(chain=0, draw=3, category=slice(3))
    terms = np.column_stack([DATA["arm"] == "treated", DATA["age"]])
    terms = terms - terms.mean(axis=0)
    own = draw["subject_effect"].sel(subject_level=DATA["subject"].to_numpy()).to_numpy()
    pi = special.softmax(np.log(draw["pi"].to_numpy()) + terms @ draw["effect"].to_numpy() + own, 1)
    log_odds = special.logit(draw["icc"].item()) + terms[:, 0] * draw["dispersion_effect"].item()
    unobserved = 1 - draw["pi"].sum().item()
    pi = np.column_stack([(1 - unobserved) * pi, np.full(len(pi), unobserved)])
    expected = np.exp(-log_odds)[:, None] * pi

    (table,) = fitted_tables(result)
    np.testing.assert_allclose(table.alpha(slice(3, 4))[0, table.profile], expected)
    alpha = expected + COUNTS.assign(never=0).to_numpy()
    mean = pdm.posterior_mean(result.isel(draw=[3]), model)["theta"]
    np.testing.assert_allclose(mean, alpha / alpha.sum(axis=1, keepdims=True))
    assert np.all(result.posterior["effect"].sel(category=["y", "never"]) == 0)


def test_new_covariates_reuse_fitted_levels_and_draw_new_ones(full):
    _, result = full
    new = pd.concat([DATA.iloc[[4]]] * 3).assign(subject=["q", "new", "new"]).reset_index()
    (fitted,), (table,) = (
        fitted_tables(result),
        tables_at(result, Covariates.from_result(result), new, np.random.default_rng(0)),
    )
    alpha = table.alpha(slice(None))[:, table.profile]
    np.testing.assert_allclose(alpha[:, 0], fitted.alpha(slice(None))[:, fitted.profile[4]])
    np.testing.assert_array_equal(alpha[:, 1], alpha[:, 2])
    assert not np.allclose(alpha[:, 0], alpha[:, 1])
    with pytest.raises(ValueError, match="placebo"):
        tables_at(
            result,
            Covariates.from_result(result),
            new.assign(arm="placebo"),
            np.random.default_rng(0),
        )


def test_effects_sum_to_zero_within_each_block():
    blocks = {"one": COUNTS, "two": COUNTS.iloc[:7, :2]}
    model = pdm.hierarchical(blocks, data=DATA, mean="~ age", dispersion="~ arm")
    result = prior_result(model, 5)
    sums = np.add.reduceat(result.posterior["effect"].to_numpy(), [0, 3], axis=-1)
    np.testing.assert_allclose(sums, 0, atol=1e-12)
    pointwise = pm.compute_log_likelihood(
        result, model=model, extend_inferencedata=False, progressbar=False, compile_kwargs=PYTHON
    )
    expected = sum(
        stats.dirichlet_multinomial.logpmf(
            table.counts.to_frame(), table.alpha(slice(None))[:, table.profile], table.counts.totals
        ).sum(axis=1)
        for table in fitted_tables(result)
    )
    np.testing.assert_allclose(pointwise["counts"][0].sum("group"), expected)


@pytest.mark.parametrize(
    "data",
    [
        DATA.iloc[::-1],
        pd.concat([DATA, DATA.iloc[:2].rename(index=str.upper)]),
        DATA.iloc[::-1].reset_index(names="sample"),
        pl.from_pandas(DATA.iloc[::-1].reset_index(names="sample")),
        DATA.assign(arm=pd.Categorical(DATA["arm"], ["control", "treated", "unused"])),
        DATA.assign(age=DATA["age"] * 1e6 + 2e7),
        DATA.astype({"age": object}),
        DATA.reindex([None, *LABELS, None]),
        DATA.reset_index(names="sample").reindex(range(-1, 14)).reset_index(drop=True),
    ],
)
def test_equivalent_covariates_give_the_same_model(data):
    models = [pdm.hierarchical(COUNTS, data=each, mean="~ arm + age") for each in (DATA, data)]
    assert likelihood(models[1]) == pytest.approx(likelihood(models[0]), rel=1e-12)


def test_groups_with_equal_covariates_share_a_histogram():
    logp = rewrite_pregrad(pdm.hierarchical(COUNTS, data=DATA, mean="~ arm").logp())
    (node,) = [node for node in applys_between([], [logp]) if isinstance(node.op, TableLogp)]
    assert node.inputs[1].data.tolist() == [0, 3, 6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": DATA.assign(age=DATA["age"].mask(DATA["age"] > 70))}, "'age' is missing.*'s11'"),
        ({"data": DATA.drop("s4")}, "no row for the groups 's4'"),
        ({"data": DATA.drop("s4").reset_index()}, "no row for the groups 's4';"),
        ({"data": DATA.iloc[[*range(12), 3]].reset_index()}, "more than one row.*'s3'"),
        ({"data": pd.DataFrame({"sample;age": [f"{s};30" for s in LABELS]})}, "sep=';'"),
        ({"data": DATA.assign(age=["30", "41", "?"] * 4)}, r"numbers as text, such as '\?'"),
        ({"data": DATA.assign(age=["980", "1,250", "2,100"] * 4)}, "'1,250'.*thousands="),
        ({"data": DATA.assign(arm=["a", "a ", "b"] * 4), "mean": "arm"}, "level 'a '"),
        ({"data": DATA.assign(by=["é", "e\u0301", "b"] * 4), "mean": "(1 | by)"}, "Unicode form"),
        ({"data": DATA.reset_index(drop=True)}, "no row for the groups 's0'"),
        (
            {"data": DATA.assign(b=12 * DATA["age"]), "mean": "age + b"},
            "'b' is collinear with 'age'",
        ),
        ({"data": DATA.assign(age=0.1)}, "'age' is constant"),
        ({"data": DATA.set_axis(["Survey", "Unnamed: 2", "Unnamed: 3"], axis=1)}, "skiprows"),
        ({"mean": "~ weight"}, "weight"),
        ({"mean": "~ np.log(age - 20)"}, "is -inf for 's0'"),
        ({"mean": "~ 0 + arm"}, "needs its intercept"),
        ({"mean": "counts ~ arm"}, "right-hand side only"),
        ({"mean": "~ (age | subject)"}, r"written \(1 \| column\)"),
        ({"mean": "~ (1 | clinic)"}, "no column 'clinic'"),
        ({"dispersion": "~ (1 | subject)"}, "belong in mean"),
        ({"reference": "w"}, "reference 'w'"),
        ({"data": None}, "both a data frame and a formula"),
        ({"data": None, "mean": None, "sparse": True}, "need terms"),
    ],
)
def test_bad_covariates_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        pdm.hierarchical(COUNTS, **{"data": DATA, "mean": "~ age"} | options)


def test_rnaseq_with_raw_covariates_finds_the_treatment_effect(data_dir):
    counts, data = read_table(data_dir, "rnaseq")
    result = fit(
        pdm.hierarchical(counts, data=data, mean="~ totalReads + treatment + age + gender")
    )
    assert_converged(result)
    table = pdm.effects(result)
    assert set(table.index[table["changed"]].get_level_values("term")) == {"treatment"}
    reference = json.loads((data_dir / "rnaseq.json").read_text())["regression"]["coefficients"]
    expected, found = pd.Series(reference["treatment"]), table.loc["treatment"]
    assert (expected - expected.mean()).between(found["lower"], found["upper"]).all()


def test_only_enterocytes_change_under_salmonella(data_dir):
    counts, data = read_table(data_dir, "haber")
    counts = counts[data["Condition"].isin(["Control", "Salm"])]
    result = fit(pdm.hierarchical(counts, data=data, mean="~ Condition", sparse=True))
    assert_converged(result)
    table = pdm.effects(result).loc["Condition[T.Salm]"]
    assert table.index[table["changed"]].tolist() == ["Enterocyte"]
    assert table["probability"].drop("Enterocyte").max() < 0.5
    assert table.loc["Enterocyte", "lower"] < 1.348671 < table.loc["Enterocyte", "upper"]


def test_lirat_icc_falls_once_the_means_differ(data_dir):
    counts, data = read_table(data_dir, "lirat")
    pooled = fit(pdm.hierarchical(counts)).posterior["icc"]
    by_mean = fit(pdm.hierarchical(counts, data=data, mean="~ C(group)")).posterior["icc"]
    assert abs(pooled.median() - 0.600) < pooled.std() / 2
    assert abs(by_mean.median() - 0.241) < by_mean.std() / 2

    model = pdm.hierarchical(counts, data=data, mean="~ C(group)", dispersion="~ C(group)")
    table = pdm.contrast(fit(model), model, "group")
    icc, dead = (table.xs(name, level="quantity") for name in ["icc", "pi[dead]"])
    assert 0.200 < icc.loc[1, "mean"] < 0.514
    assert np.all(icc.loc[2:, "mean"] < [0.234, 0.349, 0.454])
    assert dead.loc[1, "mean"] == pytest.approx(0.78, abs=0.03)
    assert np.all(dead.loc[2:, "upper"] < -0.4)


def test_contrasts_average_over_the_other_covariates():
    model = pdm.hierarchical(COUNTS, data=DATA, mean="~ arm + age")
    result = prior_result(model, 5).isel(draw=[0])
    pi, effect = (result.posterior[name].to_numpy()[0, 0] for name in ["pi", "effect"])
    age = np.outer(DATA["age"] - DATA["age"].mean(), effect[1])
    at = [
        special.softmax(np.log(pi) + (arm - 2 / 3) * effect[0] + age, 1).mean(0) for arm in (0, 1)
    ]
    table = pdm.contrast(result, model, "arm").loc["treated"]
    np.testing.assert_allclose(table["difference"], [0, *(at[1] - at[0])], atol=1e-12)
    with pytest.raises(ValueError, match="do not use 'subject'"):
        pdm.contrast(result, model, "subject")


def test_what_a_covariate_cannot_move_is_never_higher():
    model = pdm.hierarchical(COUNTS, data=DATA, mean="~ age", dispersion="~ arm")
    table = pdm.contrast(prior_result(model, 50), model, "arm").drop("icc", level="quantity")
    assert not table[["difference", "lower", "upper", "p_higher"]].any(axis=None)


def test_arvizs_own_summary_labels_the_effects_rightly():
    model = pdm.hierarchical(COUNTS, data=DATA, mean="~ arm + age")
    result = fit(model, draws=20, tune=20, chains=1)
    options = {"kind": "stats", "round_to": "none"}
    ours = pdm.summary(result, "effect", **options)
    pd.testing.assert_frame_equal(az.summary(result, **options).loc[ours.index], ours)


def test_covariates_that_could_be_matched_in_two_ways_are_refused():
    numbered = DATA.reset_index(drop=True)
    with pytest.raises(ValueError, match="out of order"):
        pdm.hierarchical(COUNTS.to_numpy(), data=numbered.sort_values("arm"), mean="~ age")
    backwards = pd.Index(range(11, -1, -1), name="id")
    with pytest.raises(ValueError, match="the column 'id' or the index"):
        pdm.hierarchical(COUNTS.set_axis(backwards), data=numbered.assign(id=backwards), mean="age")
    with pytest.raises(ValueError, match="11 rows and no row labels, but data has 12"):
        pdm.hierarchical(COUNTS.to_numpy()[1:], data=numbered, mean="~ age")
    # The row numbers hold every label, and the ids, which were meant, lack one.
    ids = numbered.assign(id=[1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13])
    with pytest.raises(ValueError, match="the column 'id' or the index"):
        pdm.hierarchical(COUNTS[:10].set_axis(range(1, 11)), data=ids, mean="age")


def test_numbers_as_text_are_levels_on_request():
    data = DATA.assign(dose=["1", "2", "3+"] * 4)
    assert len(pdm.hierarchical(COUNTS, data=data, mean="C(dose)").coords["term"]) == 2
