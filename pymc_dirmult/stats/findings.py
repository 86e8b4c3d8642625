"""What `diagnose` examines, and what it reports."""

import textwrap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

import pandas as pd
import pymc as pm
import xarray as xr

from pymc_dirmult.data.labels import show
from pymc_dirmult.results.roles import read_parameters, read_spec
from pymc_dirmult.results.spec import ModelSpec
from pymc_dirmult.stats.digest import Digest
from pymc_dirmult.stats.piles import Pile, piles


@dataclass(frozen=True)
class Fit:
    """The argument of every check.

    Attributes
    ----------
    result : xarray.DataTree
    tables : list of Digest
        Empty unless the result has observed counts with draws of their alpha.
    model : pymc.Model or None
    """

    result: xr.DataTree
    tables: list[Digest]
    model: pm.Model | None = None

    @cached_property
    def spec(self) -> ModelSpec:
        """The specification of `result`."""
        return read_spec(self.result)

    @cached_property
    def parameters(self) -> xr.Dataset:
        """The draws of the variables that have a role, by role."""
        return read_parameters(self.result)

    @cached_property
    def informative(self) -> list[Digest]:
        """The tables that can inform the ICC."""
        return [table for table in self.tables if table.informs_icc]

    @cached_property
    def piles(self) -> list[Pile]:
        """The `informative` tables, in piles."""
        return piles(self.informative)


@dataclass(frozen=True)
class Finding:
    """One thing that is worth knowing about a fit.

    Attributes
    ----------
    check : str
        A fixed name for this kind of finding, such as ``"underdispersion"``.
    level : {"warning", "misfit", "note"}
        A warning means that the answer should not be trusted as it stands, and a misfit that the
        model does not describe part of the data.
    message, remedy : str
        What was found, and what to do.
    labels : tuple
        The variables, categories, groups or blocks concerned, the worst first.
    value : float
        The figure behind the finding, if there is one.
    """

    check: str
    level: Literal["warning", "misfit", "note"]
    message: str
    remedy: str
    labels: tuple[Hashable, ...] = ()
    value: float = float("nan")

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"


class Diagnosis(tuple[Finding, ...]):
    """A tuple of findings, the gravest first, which prints as plain sentences."""

    def __repr__(self) -> str:
        paragraphs = [
            textwrap.fill(f"{each.level.capitalize()}: {each}", 96, subsequent_indent="  ")
            for each in self
        ]
        return "\n".join(paragraphs) or "No problems found."

    def to_frame(self) -> pd.DataFrame:
        """Return one row per finding, indexed by the name of its check."""
        columns = [field.name for field in fields(Finding)]
        return pd.DataFrame([vars(each) for each in self], columns=columns).set_index("check")


def listing(labels: Sequence[Hashable], limit: int = 3) -> str:
    """Write the first few labels, each of which may be a pair of a block and a label."""
    shown = [
        f"{show(each[1])} in {show(each[0])}" if isinstance(each, tuple) else show(each)
        for each in labels[:limit]
    ]
    if len(labels) > limit:
        shown.append(f"{len(labels) - limit:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def counted(number: int, singular: str, plural: str) -> str:
    """Write a number with the words that agree with it."""
    return f"{number:,} {singular if number == 1 else plural}"
