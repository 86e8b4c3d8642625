import anndata
import biom
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse

import pymc_dirmult as pdm
from pymc_dirmult.stats.regression import Covariates

X = np.array([[5, 0, 2], [1, 7, 0], [0, 3, 3], [4, 4, 1], [9, 1, 6]])
SAMPLES, TAXA = ["s3", "s1", "s2", "s5", "s4"], ["9", "2", "5"]
FRAME = pd.DataFrame(X, SAMPLES, TAXA)
METADATA = pd.DataFrame(
    {"age": [31, 58, 44, 20, 67], "site": ["EU", "NA", "EU", "NA", "EU"]}, SAMPLES
)


def as_anndata(values=X, **options):
    return anndata.AnnData(values, obs=METADATA.copy(), var=pd.DataFrame(index=TAXA), **options)


def as_biom():
    text = METADATA.astype(str).to_dict("records")
    return biom.Table(X.T, TAXA, SAMPLES, sample_metadata=text)


def backed_anndata(path, values):
    as_anndata(values).write_h5ad(path / "x.h5ad")
    return anndata.read_h5ad(path / "x.h5ad", backed="r")


def saved_biom(path):
    with h5py.File(path / "x.biom", "w") as file:
        as_biom().to_hdf5(file, "test")
    return biom.load_table(path / "x.biom")


TABLES = {
    "dense": lambda _: as_anndata(),
    "sparse floats": lambda _: as_anndata(sparse.csc_matrix(X, dtype="float32")),
    "dask": lambda _: as_anndata(da.from_array(X, chunks=(2, 3))),
    "view": lambda _: as_anndata()[:, TAXA],
    "backed dense": lambda path: backed_anndata(path, X),
    "backed sparse": lambda path: backed_anndata(path, sparse.csr_matrix(X)),
    "biom": lambda _: as_biom(),
    "saved biom": saved_biom,
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_samples_are_groups_and_keep_their_metadata(make, tmp_path):
    counts = pdm.Counts(make(tmp_path)).compute()
    pd.testing.assert_frame_equal(counts.to_frame(), FRAME, check_names=False)
    assert counts.metadata.to_dict() == METADATA.to_dict()


@pytest.mark.parametrize("make", [as_anndata, as_biom])
def test_metadata_are_the_default_covariates(make):
    plain = pdm.Counts(X, groups=SAMPLES, categories=TAXA)
    expected = Covariates.from_model(pdm.hierarchical(plain, data=METADATA, mean="~ age + site"))
    for table, data in [(make(), None), (pdm.Counts(make()), None), (plain, make())]:
        covariates = Covariates.from_model(pdm.hierarchical(table, data=data, mean="~ age + site"))
        assert covariates.mean.columns.tolist() == ["age", "site[T.NA]"]
        np.testing.assert_array_equal(covariates.mean.centre, expected.mean.centre)
        assert covariates.data.to_dict() == expected.data.to_dict()
    assert "effect" not in pdm.hierarchical(make()).named_vars


@pytest.mark.parametrize("make", [as_anndata, as_biom])
def test_they_are_taken_wherever_counts_are(make):
    alpha = pd.Series([1.0, 2.0, 3.0], sorted(TAXA))
    expected = pdm.Polya(alpha[TAXA].to_numpy(), X.sum(axis=1)).logpmf(X)
    np.testing.assert_allclose(pdm.Polya(alpha, X.sum(axis=1)).logpmf(make()), expected)
    with pm.Model() as model:
        pdm.DirichletMultinomial("x", X.sum(axis=1), alpha[TAXA].to_numpy(), observed=make())
    assert model.logp().eval(mode="FAST_COMPILE") == pytest.approx(expected.sum())
    assert pdm.fit_mle(make()).icc == pdm.fit_mle(X).icc
    for model in [
        pdm.lda(make(), 2),
        pdm.mixture(make(), 2),
        pdm.nbd_dirichlet(make(), non_buyers=0),
    ]:
        assert list(model.coords["category"]) == TAXA


def test_a_column_of_metadata_can_label_the_groups():
    counts = pdm.Counts(as_anndata(), groups="age")
    assert counts.groups.tolist() == counts.metadata.index.tolist() == METADATA["age"].tolist()


def test_a_table_without_metadata_has_no_columns():
    adata = as_anndata()
    adata.raw = adata
    for table in [biom.Table(X.T, TAXA, SAMPLES), adata.raw]:
        assert pdm.Counts(table).metadata.shape == (5, 0)


def test_normalised_values_point_to_the_layers():
    with pytest.raises(ValueError, match=r"row 's3', column '9'.*raw counts.*layer \('counts'\)"):
        pdm.Counts(as_anndata(np.log1p(X), layers={"counts": X}))
    with pytest.raises(ValueError, match=r"no X.*layer \('counts'\)"):
        pdm.Counts(as_anndata(None, layers={"counts": X}))
    with pytest.raises(ValueError, match="proportions"):
        pdm.Counts(as_biom().norm())
