import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import pymc_dirmult

LAYERS = [
    "_compat",
    "kernels",
    "data",
    "distributions",
    "rewrite",
    "results",
    "stats",
    "inference",
    "models",
    "plots",
]
PACKAGE = Path(pymc_dirmult.__file__).parent
ROOT = Path(__file__).parents[1]
PRIVATE_API = re.compile(
    r"numba\.core\.caching|nutpie\.|pytensor\.link\.numba|xarray\.(core|backends)"
    r"|arviz\w*\.\w+\.|pymc\.progress_bar"
)
# These import PyTensor's numba linker directly, and should import it from `_compat`.
PRIVATE_API_EXCEPTIONS = {"distributions/sequence.py", "distributions/variates.py"}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_before_it(layer):
    allowed = tuple(f"pymc_dirmult.{name}." for name in LAYERS[: LAYERS.index(layer) + 1])
    for path in (PACKAGE / layer).rglob("*.py"):
        for module in imported_modules(path):
            if module.startswith("pymc_dirmult"):
                assert module.startswith(allowed), f"{path} imports {module}"


def test_kernels_know_nothing_of_models_or_labels():
    for path in (PACKAGE / "kernels").rglob("*.py"):
        libraries = {module.split(".")[0] for module in imported_modules(path)}
        assert not libraries & {"pymc", "pytensor", "pandas", "xarray", "arviz"}, path


def test_every_subpackage_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_only_compat_imports_private_apis():
    importers = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if any(map(PRIVATE_API.match, imported_modules(path)))
    }
    assert {name for name in importers if not name.startswith("_compat/")} <= PRIVATE_API_EXCEPTIONS


def find_imported_packages(directory):
    paths = (ROOT / directory).rglob("*.py")
    return {module.split(".")[0] for path in paths for module in imported_modules(path)}


def test_tests_import_nothing_from_benchmarks():
    assert "benchmarks" not in find_imported_packages("tests")


def read_declared_distributions(group_names):
    """Return the names of the project's dependencies, its extras and the given groups."""
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    requirement_lists = [
        pyproject["project"]["dependencies"],
        *pyproject["project"]["optional-dependencies"].values(),
        *(pyproject["dependency-groups"][name] for name in group_names),
    ]
    return {
        canonicalize_name(Requirement(requirement).name)
        for requirements in requirement_lists
        for requirement in requirements
        if isinstance(requirement, str)
    }


@pytest.mark.parametrize(
    ("directory", "group_names"),
    [
        ("pymc_dirmult", []),
        ("examples", ["examples", "text"]),
        ("tests", ["examples", "dev"]),
        ("benchmarks", ["examples", "dev", "benchmarks"]),
    ],
)
def test_every_imported_package_is_declared(directory, group_names):
    declared = read_declared_distributions(group_names)
    distributions = packages_distributions()
    first_party = {"pymc_dirmult", "tests", "benchmarks"}
    undeclared = {
        package
        for package in find_imported_packages(directory) - sys.stdlib_module_names - first_party
        if declared.isdisjoint(map(canonicalize_name, distributions.get(package, [package])))
    }
    assert not undeclared
