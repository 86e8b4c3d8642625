"""Values that are not counts: missing-value codes, genotypes, subtotals, constants and typos."""

import ast
import itertools
import re

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pymc_dirmult as pdm
from pymc_dirmult import Counts
from tests.fitting import read_loci, read_table

pytestmark = pytest.mark.filterwarnings("error")

KEYS = {"group": "sample", "category": "label", "count": "reads"}


def create_table(labels, means=20, row_count=12):
    rng = np.random.default_rng(0)
    rates = rng.gamma(4, np.divide(means, 4), (row_count, len(labels)))
    index = [f"s{row}" for row in range(row_count)]
    return pd.DataFrame(rng.poisson(rates), index, list(labels))


def melt_table(table):
    wide = table.rename_axis(index="sample", columns="label")
    return wide.stack().rename("reads").reset_index()


def read_blocks(table, **options):
    blocks = pd.concat([melt_table(table).assign(locus=locus) for locus in "ab"])
    return Counts.from_long(blocks, **KEYS, block="locus", **options)["a"]


READERS = {
    "wide": Counts,
    "long": lambda table, **options: Counts.from_long(melt_table(table), **KEYS, **options),
    "blocks": read_blocks,
}


def assert_refused(table, message, readers=READERS):
    """Check the error, and that the `keep` argument that it suggests is sufficient."""
    for read in readers.values():
        with pytest.raises(ValueError, match=message) as error:
            read(table)
        keep = ast.literal_eval(re.search(r"keep=(\[.*\])", str(error.value))[1])
        assert read(table, keep=keep).totals.sum() == table.sum(axis=None)


def assert_accepted(table):
    for read in READERS.values():
        assert read(table).totals.sum() == table.sum(axis=None)


@pytest.mark.parametrize(
    "labels",
    [
        *([code, 120, 124, 130] for code in (0, -1, -9, -99, 999)),
        *([code, "093", "095", "101"] for code in ("0", "000", "-9", "?", ".", "./.", "-", "")),
        *([code, "A", "G"] for code in ("0", "N", "-9", "NA", "?", "-")),
        [0.0, 6.0, 7.0, 8.0, 9.0, 9.3],
        ["0", "<12", "12", "13", "14"],
        [-9, 1, 2],
        [-9, 0, 1],
    ],
)
def test_missing_value_code_is_refused(labels):
    assert_refused(create_table(labels), f"{re.escape(repr(labels[0]))} looks like a code")


@pytest.mark.parametrize(
    "labels", [[-1, 0, 1], [9, 0, 1], ["00", "01", "02", "03"], [0, 3, 4, 5], ["nan", "1", "2"]]
)
def test_allele_column_has_more_missing_value_codes(labels):
    frame = melt_table(create_table(labels))
    assert Counts.from_long(frame, **KEYS).shape[1] == len(labels)
    with pytest.raises(ValueError, match=f"{labels[0]!r} looks like a code"):
        Counts.from_long(frame.rename(columns={"label": "allele"}), **KEYS | {"category": "allele"})


def test_zero_is_missing_beside_alleles_1_and_2_only_if_rare():
    def read_alleles(means):
        frame = melt_table(create_table([0, 1, 2], means)).rename(columns={"label": "allele"})
        loci = pd.concat([frame.assign(locus=locus) for locus in range(8)])
        return Counts.from_long(loci, **KEYS | {"category": "allele"}, block="locus")

    assert read_alleles([30, 8, 1])[0].shape == (12, 3)
    with pytest.raises(ValueError, match="0 looks like a code"):
        read_alleles([2, 20, 20])


def create_genotypes(alleles, separator, ploidy=2):
    calls = itertools.combinations_with_replacement(alleles, ploidy)
    return [separator.join(call) for call in calls]


@pytest.mark.parametrize(
    "labels",
    [
        *(create_genotypes(["093", "135", "143"], sep) for sep in [*"/|:-_, ;", " / ", ""]),
        *(create_genotypes("AG", separator) for separator in ["/", " ", ""]),
        [int(call) for call in create_genotypes(["093", "135", "143"], "")],
        create_genotypes(["01", "02", "03"], ""),
        create_genotypes(["9", "9.3"], ","),
        create_genotypes(["A*01:01", "A*02:01"], "/"),
        create_genotypes("01", "/", ploidy=4),
        ["0|0", "0|1", "1|0", "1|1"],
        ["120", "124", *create_genotypes(["135", "143"], "/")],
    ],
)
def test_unsplit_genotypes_are_refused(labels):
    assert_refused(create_table(labels), "unsplit genotypes")


def test_one_error_lists_all_labels_to_keep():
    assert_refused(create_table(["./.", "0/0", "0/1", "1/1"]), r"keep=\['\./\.', '0/0'\]")


@pytest.mark.parametrize(
    "labels",
    [
        [1, 0],
        ["0", "1"],
        [2, 1, 0, 3],
        [-1, 0, 1],
        [-1, 1],
        [0, 10, 20, 50],
        [0, 100, 150, 200],
        [0, 1, 2, 3, 9],
        [91, 93, 95, 99],
        range(-10, 3),
        [f"{hour:02}" for hour in range(24)],
        ["0", "A", "B", "AB"],
        ["Y", "N"],
        ["NA", "None", "Unknown", "Tide"],
        ["-", "A"],
        ["+", "-", "0"],
        [".", ",", "?", "cat"],
        ["1/2", "1/4", "3/4", "1/1", "1", "2"],
        ["0-17", "18-24", "25-34", "65+"],
        ["0-0", "1-1", "2-4", "5-9"],
        ["0-0", "1-0", "0-1", "1-1", "2-1"],
        ["2019/20", "2020/21", "2021/22"],
        range(1900, 2030),
        [101, 102, 201, 202, 303],
        ["AA", "Aa", "aa"],
        ["".join(pair) for pair in itertools.product("ACGT", repeat=2)],
        ["home/home", "home/away", "away/away"],
    ],
)
def test_valid_labels_are_accepted(labels):
    assert_accepted(create_table(labels))


def create_taxonomy(format_label, remainder=0):
    """Return the counts of a domain, two phyla and six genera, in depth-first order."""
    genera = create_table(range(6), [200, 120, 80, 50, 30, 20])
    remainders = create_table(range(3), remainder).to_numpy().T
    columns = {}
    for phylum in range(2):
        members = genera.iloc[:, 3 * phylum : 3 * phylum + 3]
        columns["Bacteria", f"P{phylum}"] = members.sum(axis=1) + remainders[phylum]
        columns |= {("Bacteria", f"P{phylum}", f"G{genus}"): genera[genus] for genus in members}
    root = columns["Bacteria", "P0"] + columns["Bacteria", "P1"] + remainders[2]
    columns = {("Bacteria",): root} | columns
    return pd.DataFrame({format_label(lineage): column for lineage, column in columns.items()})


def add_rank_prefixes(lineage):
    return [f"{rank}__{name}" for rank, name in zip("dpg", lineage, strict=False)]


LINEAGE_FORMATS = {
    "mpa": lambda lineage: "|".join(add_rank_prefixes(lineage)),
    "qiime": lambda lineage: "; ".join(add_rank_prefixes(lineage)),
    "r": lambda lineage: ".".join(add_rank_prefixes(lineage)),
    "silva": lambda lineage: ";".join(lineage) + ";",
    "path": "/".join,
    "breadcrumb": " > ".join,
    "prefix only": lambda lineage: add_rank_prefixes(lineage)[-1],
    "indented": lambda lineage: "  " * len(lineage) + lineage[-1],
}


@pytest.mark.parametrize("remainder", [0, 60])
@pytest.mark.parametrize("name", LINEAGE_FORMATS)
def test_nested_ranks_are_refused(name, remainder):
    table = create_taxonomy(LINEAGE_FORMATS[name], remainder)
    assert_refused(table, "column .* looks like a total")
    assert_refused(table.T, "row .*Bacteria.* looks like a total", {"wide": Counts})


def test_exact_subtotals_are_refused_without_lineages():
    table = create_taxonomy(lambda lineage: lineage[-1])
    assert_refused(table, "looks like a total")
    assert_refused(table.sample(frac=1, axis=1, random_state=1), "looks like a total")
    assert_refused(table.drop(columns="Bacteria"), "'P0' looks like a total")


def test_ranks_as_blocks_are_accepted():
    frame = melt_table(create_taxonomy(LINEAGE_FORMATS["mpa"]))
    frame["rank"] = frame["label"].str.count("__")
    assert Counts.from_long(frame, **KEYS, block="rank")[3].shape == (12, 6)


@pytest.mark.parametrize(
    ("labels", "means"),
    [
        (["k__B", "k__B;p__F", "k__B;p__F;g__X", "k__B;p__F;g__Y"], [5, 10, 100, 50]),
        (["f__Entero", "f__Entero;g__Citrobacter", "f__Other"], [500, 5, 100]),
        (["f__Lachno", "g__Blautia", "g__Dorea"], [30, 100, 50]),
        (["Coke", "Coke Zero", "Coke Light", "TA", "TA.Early"], [900, 20, 20, 900, 20]),
        (["15", "15.2", "15.3", "16", "16.2"], [900, 5, 5, 900, 5]),
    ],
)
def test_exclusive_counts_with_nested_labels_are_accepted(labels, means):
    assert_accepted(create_table(labels, means))


@pytest.mark.parametrize(
    ("label", "value", "row_count"), [("numOtus", 4, 2), ("depth", 150, 8), ("const", 1, 30)]
)
def test_constant_column_is_refused(label, value, row_count):
    table = create_table("abcd", 100, row_count).assign(**{label: value})
    assert_refused(table, f"'{label}' is {value} in every row")


def test_constant_counts_are_accepted():
    assert_accepted(create_table("abc", row_count=3).assign(d=5))
    assert_accepted(create_table("abcdefgh", 1, 60).clip(upper=1).assign(always=1))
    assert_accepted(pd.DataFrame({"A": 40, "C": [0, 1, 0, 2, 0, 0]}, [*"uvwxyz"]))


def test_total_in_one_block_is_refused():
    table = create_table("abc")
    with_total = table.assign(d=table.sum(axis=1))
    frame = pd.concat([melt_table(table).assign(year=1), melt_table(with_total).assign(year=2)])
    with pytest.raises(ValueError, match="In block 2: The column 'd' looks like a total"):
        Counts.from_long(frame, **KEYS, block="year")


@pytest.mark.parametrize(
    ("rare", "common"),
    [
        ("gamma", "Gamma"),
        ("GAMMA.", "Gamma"),
        ("Coca Cola", "Coca-Cola"),
        ("Kelloggs", "Kellogg's"),
        ("T_cell", "T cell"),
        ("CD4 +", "CD4+"),
    ],
)
def test_rare_spelling_is_refused(rare, common):
    message = re.escape(f"{rare!r} differs from {common!r}")
    table = create_table([rare, common, "other"], [1, 40, 20])
    assert_refused(table, f"category {message}")
    assert_refused(table.T, f"group {message}")
    assert_accepted(create_table([rare, common, "other"]))

    data = pd.DataFrame({"brand": [rare, "other"] + [common] * 10}, table.index)
    with pytest.raises(ValueError, match=re.escape(f"{rare!r} of the covariate 'brand'")):
        pdm.hierarchical(create_table("ab"), data=data, mean="~ brand")
    model = pdm.hierarchical(create_table("ab"), data=data.astype("category"), mean="~ brand")
    assert len(model.coords["term"]) == 2


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "A"],
        ["se", "Se"],
        ["A-", "A"],
        ["CD4- T", "CD4 T"],
        ["CD4+", "CD4-"],
        ["<12", "12"],
        ["-1", "1"],
        ["15.2", "152"],
        ["TS1.2", "TS12"],
        ["CDE", "CDe", "cde"],
        ["The", "the", "of", "and"],
    ],
)
def test_rare_distinct_label_is_accepted(labels):
    assert_accepted(create_table(labels, [1] + [40] * (len(labels) - 1)))


def test_rare_spelling_of_block_is_refused():
    frame = melt_table(create_table("ab")).assign(locus=["fga"] + ["FGA"] * 23)
    with pytest.raises(ValueError, match="block 'fga' differs from 'FGA'"):
        Counts.from_long(frame, **KEYS, block="locus")


def create_long_reader(convert):
    return lambda table, **options: Counts.from_long(convert(melt_table(table)), **KEYS, **options)


def convert_to_arrow_dictionary(frame):
    return pa.table(frame.astype({"label": "category"})).to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (create_table([-9, 120, 124]), "-9 looks like a code"),
        (create_table(["A/A", "A/G", "G/G"]), "unsplit genotypes"),
        (create_taxonomy(LINEAGE_FORMATS["mpa"], 60), "looks like a total"),
        (create_table("abc").assign(depth=30), "'depth' is 30"),
        (create_table(["gamma", "Gamma"], [1, 40]), "'gamma' differs"),
    ],
)
def test_checks_apply_to_every_frame_library(table, message):
    def read_dask_array(table, **options):
        return Counts(da.from_array(table.to_numpy(), 5), categories=table.columns, **options)

    readers = {
        "polars": create_long_reader(pl.from_pandas),
        "pyarrow": create_long_reader(pa.table),
        "nullable": create_long_reader(pd.DataFrame.convert_dtypes),
        "arrow dictionary": create_long_reader(convert_to_arrow_dictionary),
        "dask": create_long_reader(lambda frame: dd.from_pandas(frame, npartitions=2)),
        "wide polars": lambda table, **options: Counts(
            pl.from_pandas(table), categories=table.columns, **options
        ),
        "wide pyarrow": lambda table, **options: Counts(pa.table(table), **options),
        "wide dask": read_dask_array,
    }
    assert_refused(table, message, readers)


@pytest.mark.parametrize(
    "name", ["haber", "lirat", "margarine", "rnaseq", "sccomp_counts", "twins"]
)
def test_real_table_is_accepted(data_dir, name):
    assert_accepted(read_table(data_dir, name)[0])


@pytest.mark.parametrize("name", ["nancycats", "microbov"])
def test_real_genotypes_are_accepted_once_split(data_dir, name):
    genotypes = pd.read_csv(data_dir / f"{name}_genotypes.csv", dtype=str)
    loci = genotypes.columns.difference(["individual", "population", "country", "species"])
    calls = genotypes.melt("population", loci, "locus", "value").dropna()
    keys = {"group": "population", "category": "value", "block": "locus"}
    for separator in ["/", "_", ""]:
        with pytest.raises(ValueError, match="unsplit genotypes"):
            Counts.from_long(calls.assign(value=calls["value"].str.replace("/", separator)), **keys)
    alleles = calls.assign(value=calls["value"].str.split("/")).explode("value")
    for dtype in (str, int):
        assert len(Counts.from_long(alleles.astype({"value": dtype}), **keys)) == len(loci)
    assert len(read_loci(data_dir)) == 9
