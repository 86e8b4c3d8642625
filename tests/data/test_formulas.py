"""Formulas encode new rows exactly as they encoded the fitted rows."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import pymc_dirmult as pdm
from pymc_dirmult.data.covariates import as_frame
from pymc_dirmult.data.design import Formula
from pymc_dirmult.stats.regression import Covariates
from tests.results import prior_result

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::DeprecationWarning")

ROW_COUNT = 36
GRADES = ["low", "unused", "mid", "high"]
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(6, (ROW_COUNT, 3)), columns=[*"xyz"])


def create_frame(seed=0):
    rng = np.random.default_rng(seed)

    def sample_levels(levels):
        return rng.permutation(np.resize(levels, ROW_COUNT))

    days = pd.to_timedelta(rng.choice(900, ROW_COUNT, replace=False), "D")
    return pd.DataFrame(
        {
            "age": rng.choice(np.arange(18, 90), ROW_COUNT, replace=False).astype(np.int8),
            "body.mass": rng.lognormal(4, 0.3, ROW_COUNT),
            "arm": sample_levels(["placebo", "drug", "é/ü"]),
            "dose": pd.Categorical(sample_levels([1, 2, 5]), [5, 1, 2]),
            "grade": pd.Categorical(sample_levels(["low", "mid", "high"]), GRADES, ordered=True),
            "center": sample_levels(["north", ""]),
            "1-ECM": sample_levels([True, False]),
            "level": sample_levels([0.1, 0.2, 0.7]).astype(np.float32),
            "collected": pd.Timestamp("2021-01-01") + days,
            "subject": sample_levels(range(100, 109)),
        }
    )


DATA = create_frame()
AGE = DATA["age"].to_numpy(float)
TERMS_BY_COLUMN = [
    [
        "age",
        "I(age - np.mean(age))",
        "I(age / age.max())",
        "I(age > age.median())",
        "{(age - age.min()) / np.ptp(age)}",
        "I(age**2)",
        "poly(age, 2)",
        "poly(age, 2, raw=True)",
        "bs(age, df=4)",
        "bs(age, knots=np.quantile(age, [0.5]), degree=1)",
        "cc(age, df=3, constraints='center')",
        "cr(age, df=3, constraints='center')",
        "pd.cut(age, 3)",
        "pd.qcut(age, 3)",
        "C(pd.qcut(age, 3, labels=False))",
        "C(np.digitize(age, age.quantile([0.3, 0.6])))",
        "age:arm",
    ],
    ["body.mass", "scale(np.log(body.mass))", "center(`body.mass`)", "standardize(Q('body.mass'))"],
    [
        "arm",
        "C(arm, Treatment('placebo'))",
        "C(arm, contr.sum)",
        "arm.str[:1]",
        "I(arm.astype('category').cat.codes)",
        "np.where(arm.isin(['drug']), 'treated', 'other')",
    ],
    ["dose", "C(dose, contr.poly)", "dose.astype(float)", "dose.map({1: 'a', 2: 'a', 5: 'b'})"],
    ["grade", "I(grade > 'unused')", "I(grade.cat.codes)", "C(grade, Helmert)"],
    ["center", "`1-ECM`", "center * `1-ECM`", "C(`1-ECM`)"],
    ["level", "C(level)"],
    ["I((collected - collected.min()).dt.days)", "C(collected.dt.year)"],
    ["(1 | subject)", "(1 | dose)", "(1 | collected)"],
]
FRAME_CONVERTERS = {
    "numpy": lambda frame: frame,
    "object": lambda frame: frame.astype({"age": object, "arm": object, "1-ECM": object}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "pyarrow": pa.table,
    "time zone": lambda frame: frame.assign(
        collected=frame["collected"].dt.tz_localize("Europe/Paris")
    ),
}


def fit_covariates(data, mean, dispersion="1"):
    rows = as_frame(data)
    formulas = Formula.fit(mean, rows, "mean"), Formula.fit(dispersion, rows, "dispersion")
    return Covariates(rows, *formulas)


def reload_covariates(covariates, directory):
    covariates.to_dataset().to_netcdf(directory / "covariates.nc")
    return Covariates.from_dataset(xr.load_dataset(directory / "covariates.nc"))


def compute_design(formula, data=DATA):
    fitted = Formula.fit(formula, as_frame(data), "mean")
    return pd.DataFrame(fitted.matrix(as_frame(data)) + fitted.centre, columns=fitted.columns)


def assert_rows_reproduced(covariates, data, row_indices):
    """Encode single rows, rebuilt from Python scalars so that they carry no dtype."""
    data = as_frame(data)
    for formula in (covariates.mean, covariates.dispersion):
        design = formula.matrix(data)
        np.testing.assert_allclose(design.mean(axis=0), 0, atol=1e-9)
        for index in row_indices:
            row = pd.DataFrame({name: [column.iloc[index]] for name, column in data.items()})
            np.testing.assert_allclose(formula.matrix(row)[0], design[index], atol=1e-9)
            for factor in formula.factors:
                assert formula.levels(row, factor)[0] == formula.levels(data, factor)[index]


@pytest.mark.parametrize("term", [term for terms in TERMS_BY_COLUMN for term in terms])
def test_single_row_reproduces_design_row(term):
    assert_rows_reproduced(fit_covariates(DATA, term), DATA, [0, AGE.argmin(), AGE.argmax()])


@st.composite
def draw_formulas(draw):
    groups = draw(st.lists(st.sampled_from(TERMS_BY_COLUMN), max_size=4, unique_by=id))
    return " + ".join(["~ 1", *(draw(st.sampled_from(terms)) for terms in groups)])


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    converter=st.sampled_from(list(FRAME_CONVERTERS)),
    mean=draw_formulas(),
    dispersion=st.sampled_from(["1", "~ grade", "~ I(age / age.std())"]),
    row_index=st.integers(0, ROW_COUNT - 1),
)
def test_reloaded_covariates_reproduce_design_row(
    tmp_path_factory, seed, converter, mean, dispersion, row_index
):
    data = FRAME_CONVERTERS[converter](create_frame(seed))
    original = fit_covariates(data, mean, dispersion)
    reloaded = reload_covariates(original, tmp_path_factory.mktemp("covariates"))
    pd.testing.assert_frame_equal(reloaded.data, original.data, check_exact=True)
    for name in ("mean", "dispersion"):
        actual, expected = getattr(reloaded, name), getattr(original, name)
        assert actual.text == expected.text
        assert actual.columns.equals(expected.columns)
        np.testing.assert_array_equal(actual.matrix(original.data), expected.matrix(original.data))
    assert_rows_reproduced(reloaded, data, [row_index])


@pytest.mark.parametrize(
    "values",
    [
        pd.cut(AGE, [0, 9.5, 40, 100]),
        pd.period_range("2021-01", periods=3, freq="M").repeat(12),
        [datetime.date(2021, month, 1) for month in (1, 2, 3)] * 12,
        [decimal.Decimal("0.1"), decimal.Decimal("2")] * 18,
        pd.to_timedelta([1, 36] * 18, "h"),
        pd.to_datetime(["2021-01-01T00:00:00.000000001+01:00", "2021-01-02T00:00:00.0+01:00"] * 18),
        pd.Categorical(pd.to_datetime(["2021-01-01", "2020-01-01"] * 18)),
        pd.Categorical([True, False] * 18, [True, False]),
        pd.arrays.SparseArray([0, 0, 3] * 12),
        ["NA", 1, "b"] * 12,
    ],
)
def test_any_dtype_survives_netcdf(values, tmp_path):
    data = pd.DataFrame({"a/b": values}, [f"s{index}" for index in range(ROW_COUNT)])
    original = fit_covariates(data, "C(`a/b`) + (1 | `a/b`)")
    reloaded = reload_covariates(original, tmp_path)
    pd.testing.assert_frame_equal(reloaded.data, original.data, check_exact=True)
    assert len(reloaded.mean.columns) == data["a/b"].nunique() - 1
    assert_rows_reproduced(reloaded, data, range(3))


def test_covariates_can_be_sent_to_workers():
    covariates = fit_covariates(DATA, "bs(age, df=4) + C(arm, contr.sum) + dose")
    assert_rows_reproduced(pickle.loads(pickle.dumps(covariates)), DATA, [0])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(age**2)", AGE**2),
        ("I(age**12)", AGE**12),
        ("np.power(age, 12)", AGE**12),
        ("np.log(age)", np.log(AGE)),
        ("exp10(age / 50)", 10 ** (AGE / 50)),
        ("I((age > 30) + (age > 50))", np.digitize(AGE, [31, 51])),
        ("I(~((age < 30) | (age > 50)))", (AGE >= 30) & (AGE <= 50)),
        ("I(30 <= age <= 50)", (AGE >= 30) & (AGE <= 50)),
        ("I(age.clip(30, 60))", AGE.clip(30, 60)),
        ("I(age - np.mean(age))", AGE - AGE.mean()),
        ("age:subject", AGE * DATA["subject"]),
        ("I(grade.cat.codes)", DATA["grade"].cat.codes),
        ("age * subject - subject - age:subject", AGE),
    ],
)
def test_term_has_expected_values(term, expected):
    scale = np.max(np.asarray(expected, float))
    np.testing.assert_allclose(compute_design(term).squeeze(), expected, atol=1e-12 * scale)


@pytest.mark.parametrize(
    "formula",
    [
        "arm * age + C(dose, contr.helmert)",
        "arm / age + bs(age, df=4, degree=0) + arm:center",
        "(arm + center + age)**2",
        "C(arm, levels=['placebo', 'é/ü', 'drug']) + poly(age, 3) + 2:subject",
        "hashed(subject, levels=2, spans_intercept=True)",
    ],
)
def test_design_matches_formulaic(formula):
    from formulaic import model_matrix

    data = DATA.astype({"age": float})
    expected = model_matrix(formula, data).iloc[:, 1:]
    actual = compute_design(formula, data)
    assert actual.columns.tolist() == expected.columns.tolist()
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize(
    "data",
    [
        *(convert(DATA) for convert in FRAME_CONVERTERS.values()),
        pl.from_pandas(DATA[["arm", "age"]])
        .with_columns(grade=pl.Series(DATA["grade"].tolist(), dtype=pl.Enum(GRADES)))
        .cast({"arm": pl.Categorical}),
    ],
)
def test_declared_level_order_is_kept(data):
    terms = pdm.hierarchical(COUNTS, data=data, mean="~ grade + arm").coords["term"]
    assert terms == ("grade[T.mid]", "grade[T.high]", "arm[T.placebo]", "arm[T.é/ü]")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ 1-ECM", "write `1-ECM`"),
        ("~ arm + 1-ECM", "write `1-ECM`"),
        ("~ age - subject", "'- subject' has no effect"),
        ("~ age + (-subject)", "'- subject' has no effect"),
        ("~ age + age^2", r"'age \^ 2' has no effect"),
        ("~ age * age", r"'age \* age' has no effect"),
        ("~ age * (1 | subject) + arm", r"written \(1 \| column\)"),
        ("~ C('arm', Treatment('drug'))", "without quotes"),
        ("~ I('age')", "does not depend on the row"),
        ("~ age / age.max()", r"'age.max\(\)'.*inside I\(\)"),
        ("~ I(age^2)", r"Write \*\*"),
        ("~ age + country", "'country' is constant"),
        ("~ age:country + age", "'age:country' is constant"),
        ("~ Intercept", "Two terms are named 'Intercept'"),
        ("~ C(arm, levels=['drug', 'placebo'])", "'é/ü' of 'arm' is not one of"),
        ("~ C(arm, Treatment('none'))", "none"),
        ("~ pd.cut(age, [30, 50, 70])", "nan of 'age' is not one of"),
        ("~ collected", "'collected'.*dates"),
        ("~ np.log(arm)", r"'np.log\(arm\)' cannot be evaluated"),
        ("~ np.log(weight)", "no column 'weight'"),
        ("~ I(age +)", "invalid syntax"),
        ("~ age.rank()", r"\.rank is not supported.*as a column of data"),
        ("~ lag(age)", "lag is not supported"),
        ("~ np.cumsum(age)", "np.cumsum is not supported"),
        ("~ I(age.groupby(arm).transform('mean'))", "transform is not supported"),
        ("~ I(age - age[0])", "Subscript is not supported"),
        ("~ I(age * np.arange(36))", "by position"),
        ("~ age.isin(subject)", "constants as the others"),
    ],
)
def test_invalid_formula_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        pdm.hierarchical(COUNTS, data=DATA.assign(country="NZ", Intercept=AGE), mean=formula)


@pytest.mark.parametrize(
    "formula",
    [
        "I(open('output', 'w').close())",
        "I(open('output', 'w').close()) ~ age",
        "I(open('output', 'w').close()) + `~`",
        "age.to_csv('output')",
        "age.agg('to_csv', 0, 'output')",
        "np.save('output', age)",
        "I(age.__class__)",
        "I([open('output', 'w') for _ in age])",
        "age.map(lambda value: open('output', 'w'))",
        "age.map(open)",
    ],
)
def test_stored_formula_cannot_execute_code(formula, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = fit_covariates(DATA, "age").to_dataset().assign_attrs(mean=formula)
    with pytest.raises(ValueError, match=r"not supported|no column|right-hand side only"):
        Covariates.from_dataset(dataset)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "values", "message"),
    [
        ("dose", {"dose": 3}, "3 of 'dose' is not one of the fitted levels, 5, 1, 2"),
        ("dose", {"dose": "1"}, "'dose' was fitted as numbers.*text"),
        ("age", {"age": "30"}, "'age' was fitted as numbers.*text"),
        ("arm", {"arm": 1}, "'1' of 'arm' is not one of"),
        ("(1 | arm)", {"arm": 1}, "'arm' was fitted as text, but has the number 1"),
        ("grade", {"grade": "unused"}, "'unused' of 'grade' is not one of"),
        ("(1 | subject)", {"subject": "100"}, "'subject' was fitted as numbers"),
        ("I(collected.dt.year)", {"collected": "01/02/2021"}, "'collected' was fitted as dates"),
        ("bs(age, df=4)", {"age": 120}, r"'bs\(age, df=4\)'.*bounds"),
        ("pd.qcut(age, 3)", {"age": 120}, r"'pd.qcut\(age, 3\)'.*not one of"),
        ("age", {"weight": 1}, "no column 'age'"),
    ],
)
def test_invalid_new_row_is_refused(formula, values, message):
    with pytest.raises(ValueError, match=message):
        fit_covariates(DATA, formula).profiles(pd.DataFrame([values]))


def test_fraction_is_not_truncated_to_fitted_integers():
    formula = Formula.fit("age", DATA, "mean")
    assert formula.matrix(pd.DataFrame({"age": [300.5]})) == pytest.approx(300.5 - AGE.mean())


def test_contrast_and_predict_use_fitted_encoding():
    model = pdm.hierarchical(COUNTS, data=DATA, mean="~ dose + I(age / age.max())")
    result = prior_result(model, 2).isel(draw=[0])
    pi, effect = (result.posterior[name].to_numpy()[0, 0] for name in ["pi", "effect"])

    def compute_proportions(dose, age):
        terms = np.broadcast_arrays((dose == 1) - 1 / 3, (dose == 2) - 1 / 3, age - AGE.mean())
        design = np.column_stack(terms) / [1, 1, AGE.max()]
        return special.softmax(np.log(pi) + design @ effect, axis=1).mean(axis=0)

    by_dose = pdm.contrast(result, model, "dose")["mean"].drop("icc", level="quantity")
    expected = [compute_proportions(dose, AGE) for dose in (5, 1, 2)]
    np.testing.assert_allclose(by_dose, np.ravel(expected))
    by_age = pdm.contrast(result, model, "age", [30, 60])["mean"].drop("icc", level="quantity")
    expected = [compute_proportions(DATA["dose"].to_numpy(), age) for age in (30, 60)]
    np.testing.assert_allclose(by_age, np.ravel(expected))

    result.posterior["alpha"] = result.posterior["pi"] * 1e12
    row = pl.DataFrame({"dose": [2], "age": [45]})
    theta = pdm.predict(result, model, data=row, random_seed=1).predictions["theta"]
    np.testing.assert_allclose(theta.squeeze(), compute_proportions(2, 45), atol=1e-5)


@pytest.mark.parametrize("name", ["body.site", "center", "np"])
def test_levels_are_checked_under_any_column_name(name):
    data = pd.DataFrame({name: ["gut", "skin", "skin "] * 12})
    with pytest.raises(ValueError, match="level 'skin '"):
        pdm.hierarchical(COUNTS, data=data, mean=f"~ {name}")


def test_label_type_mismatch_is_named():
    labels = pd.Index(range(101, 101 + ROW_COUNT), name="id")
    for counts, data, message in [
        (COUNTS.set_axis(labels.astype(str)), DATA.set_axis(labels), "are text.*index.*numbers"),
        (COUNTS.set_axis(labels), DATA.assign(id=labels.astype(str)), "column 'id'.*as text"),
    ]:
        with pytest.raises(ValueError, match=message):
            pdm.hierarchical(counts, data=data, mean="~ age")


@pytest.mark.parametrize("formula", ["np.log(age)", "I(age / age.max())", "I(age > 40)"])
def test_stray_cell_in_numeric_term_is_named(formula):
    data = DATA.assign(age=["#DIV/0!", *map(str, AGE[1:])])
    with pytest.raises(ValueError, match="'age' holds numbers as text, such as '#DIV/0!'"):
        compute_design(formula, data)


def test_single_misspelled_level_is_refused_in_small_frame():
    with pytest.raises(ValueError, match="'DRUG' of the covariate 'arm' differs from 'drug'"):
        compute_design("arm", pd.DataFrame({"arm": ["DRUG", "drug", "drug", "placebo"]}))
