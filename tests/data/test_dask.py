"""Reading Dask collections. They give the counts, and the errors, of the same data in memory."""

import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import pymc_dirmult as pdm
from pymc_dirmult.data import chunks

KEYS = {"group": "household", "category": "brand"}


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def table(n_rows=60):
    rng = np.random.default_rng(0)
    return rng.multinomial(rng.poisson(6, n_rows), rng.dirichlet([2, 1, 1, 0.5], n_rows))


def purchases():
    rng = np.random.default_rng(1)
    columns = {"household": rng.integers(100, 140, 500), "brand": rng.choice(list("dacb"), 500)}
    return pd.DataFrame(columns | {"units": rng.integers(0, 4, 500)})


def assert_same(lazy, counts):
    assert lazy.lazy is not None
    assert (lazy.groups.tolist(), lazy.labelled) == (counts.groups.tolist(), counts.labelled)
    assert lazy.categories.tolist() == counts.categories.tolist()
    np.testing.assert_array_equal(lazy.totals, counts.totals)
    np.testing.assert_array_equal(lazy.compute().matrix.toarray(), counts.matrix.toarray())
    for ours, theirs in zip(lazy.reduction[:-1], counts.reduction[:-1], strict=True):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_allclose(lazy.reduction.matches, counts.reduction.matches, rtol=1e-13)


def message(call):
    with pytest.raises(ValueError, match=r"\w") as caught:
        call()
    return str(caught.value)


ARRAYS = {
    "rows": lambda x: da.from_array(x, chunks=(3, -1)),
    "tiles of floats": lambda x: da.from_array(x.astype("float32"), chunks=(25, 3)),
    "sparse": lambda x: da.from_array(x, chunks=(25, 3)).map_blocks(sparse.csr_array),
    "an empty chunk": lambda x: da.from_array(x, chunks=((20, 0, 40), 4)),
    "unknown sizes": lambda x: dd.from_pandas(pd.DataFrame(x), 3).to_dask_array(),
}


@pytest.mark.parametrize("wrap", ARRAYS.values(), ids=ARRAYS)
def test_an_array_gives_the_counts_in_memory(wrap):
    assert_same(pdm.Counts(wrap(table())), pdm.Counts(table()))


def test_a_data_array_keeps_its_labels():
    labels = {"category": list("wxyz"), "group": [f"h{i}" for i in range(60)]}
    array = xr.DataArray(table().T, labels)
    assert_same(pdm.Counts(array.chunk(group=25)), pdm.Counts(array))
    assert_same(pdm.Counts(array[:, 0].chunk()), pdm.Counts(array[:, 0]))


LEVELS = pd.CategoricalDtype(list("cbzad"), ordered=True)
FRAMES = {
    "numbers": lambda f: f,
    "text": lambda f: f.astype({"household": str}),
    "levels": lambda f: f.astype({"brand": LEVELS, "household": "category"}),
    "index": lambda f: f.set_index("household").sort_index(),
    "one group": lambda f: f.assign(household=7),
    "blank rows": lambda f: f.reindex(range(650)),
}


@pytest.mark.parametrize("change", FRAMES.values(), ids=FRAMES)
def test_a_long_frame_gives_the_counts_in_memory(change):
    frame = change(purchases())
    lazy = pdm.Counts.from_long(dd.from_pandas(frame, 5), **KEYS, count="units")
    assert_same(lazy, pdm.Counts.from_long(frame, **KEYS, count="units"))


def test_rows_are_taken_from_their_chunks_in_the_order_given():
    counts, rows = pdm.Counts(da.from_array(table(), chunks=(7, -1))), np.array([59, 3, 8, 3])
    np.testing.assert_array_equal(counts.take(rows).matrix.toarray(), table()[rows])


@pytest.mark.parametrize("value", [-1, 0.5, np.nan, np.inf])
def test_a_bad_cell_has_the_same_error(value):
    x = table().astype(float)
    x[41, 2] = value
    lazy = message(lambda: pdm.Counts(da.from_array(x, chunks=(16, 2)), categories=list("wxyz")))
    assert lazy == message(lambda: pdm.Counts(x, categories=list("wxyz")))
    assert "row 41, column 'y'" in lazy


@pytest.mark.parametrize("name", ["Total", "other"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_total_is_found_across_chunks(axis, name, monkeypatch):
    monkeypatch.setattr(chunks, "_SKETCH_ROWS", 30)
    x = table(300)
    x = np.insert(x, 170 if axis == 0 else 4, x.sum(axis=axis), axis=axis)
    labels = [[f"{kind}{i}" for i in range(n)] for kind, n in zip("hb", x.shape, strict=True)]
    labels[axis][170 if axis == 0 else 4] = name
    options = {"groups": labels[0], "categories": labels[1]}
    array = da.from_array(x, chunks=(100, -1))
    assert message(lambda: pdm.Counts(array, **options)) == message(
        lambda: pdm.Counts(x, **options)
    )
    assert_same(pdm.Counts(array, **options, keep=name), pdm.Counts(x, **options, keep=name))


def spoil(column, value):
    return lambda f: f.assign(**{column: f[column].where(f.index != 321, value)})


FAULTS = {
    "negative": (spoil("units", -2), "units", 3),
    "no brand": (spoil("brand", None), None, 3),
    "no household": (spoil("household", None), None, 3),
    "stray space": (spoil("brand", "a "), None, None),
    "no such column": (lambda f: f.rename(columns={"brand": "Brand"}), None, None),
    "semicolons": (lambda f: pd.DataFrame({"household;brand": ["1;a"] * 9}), None, None),
    "no rows": (lambda f: f.iloc[:0], None, None),
    "already counted": (lambda f: f.value_counts(list(KEYS.values())).reset_index(), None, None),
    "grand total": (
        lambda f: pd.concat([f, pd.DataFrame([[0, "Total", f.units.sum()]], [500], f.columns)]),
        "units",
        None,
    ),
}


@pytest.mark.parametrize(("change", "count", "partition"), FAULTS.values(), ids=FAULTS)
def test_a_bad_long_frame_has_the_same_error(change, count, partition):
    frame = change(purchases())
    lazy = message(lambda: pdm.Counts.from_long(dd.from_pandas(frame, 5), **KEYS, count=count))
    place = "" if partition is None else f"In partition {partition}: "
    assert lazy == place + message(lambda: pdm.Counts.from_long(frame, **KEYS, count=count))


def test_a_source_that_changes_is_noticed(tmp_path):
    np.save(tmp_path / "x.npy", table())
    array = da.from_delayed(dask.delayed(np.load)(tmp_path / "x.npy"), (60, 4), int)
    counts = pdm.Counts(array)
    kept = counts.persist()
    np.save(tmp_path / "x.npy", 2 * table())
    with pytest.raises(ValueError, match="have changed"):
        counts.compute()
    np.testing.assert_array_equal(kept.compute().to_frame(), table())


def test_too_many_groups_are_refused_before_any_is_read():
    with pytest.raises(MemoryError, match="10,000,000,000 groups"):
        pdm.Counts(da.ones((10**10, 3), chunks=(10**9, 3)))


def test_what_cannot_stay_on_dask_is_refused_with_the_remedy():
    counts, frame = pdm.Counts(da.from_array(table())), dd.from_pandas(purchases(), 2)
    calls = [
        counts.to_frame,
        lambda: pdm.hierarchical({"a": counts}),
        lambda: pdm.hierarchical(counts, data=pd.DataFrame({"x": range(60)}), mean="~ x"),
        lambda: pdm.mixture(counts, 2),
        lambda: pdm.compare_k(pdm.lda, counts, [2, 3]),
        lambda: pdm.Counts.from_long(frame, **KEYS, block="units"),
    ]
    for call in calls:
        with pytest.raises(TypeError, match=r"in memory.*\.compute\(\)"):
            call()
    with pytest.raises(TypeError, match=r"Counts\.from_long"):
        pdm.hierarchical(frame)


def test_no_optional_package_is_imported():
    names = "{'dask', 'distributed', 'anndata', 'biom'}"
    code = (
        f"import sys, pymc_dirmult as pdm; pdm.Counts([[1, 2]]); print({names} & {{*sys.modules}})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
