"""How covariates move alpha, written once for a model's graph and for a result's draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants

from pymc_dirmult.data.columns import decode_frame, encode_frame, read_column
from pymc_dirmult.data.design import Formula
from pymc_dirmult.results.datasets import read_dataset, store_dataset
from pymc_dirmult.results.graph_checksums import hash_array, hash_text
from pymc_dirmult.results.pairing import ModelRequiredError
from pymc_dirmult.results.roles import read_constants, read_spec
from pymc_dirmult.results.spec import ModelSpec, add_constant, get_model_spec
from pymc_dirmult.results.storage import labelled


@dataclass(frozen=True)
class Profiles:
    """The distinct rows of covariates. Groups with the same profile share their alpha.

    Attributes
    ----------
    of_group : ndarray of int, shape (groups,)
    terms : dict
        For ``effect`` and ``dispersion_effect``, if present, the centred (profiles, terms) matrix.
    levels : dict
        For each variable of random intercepts, the level of each profile.
    """

    of_group: np.ndarray
    terms: dict[str, np.ndarray]
    levels: dict[str, np.ndarray]

    @classmethod
    def from_result(cls, result: xr.DataTree) -> Self | None:
        """Read what `store` recorded, or return None for a model without covariates."""
        spec, data = read_spec(result), read_constants(result)
        if not (spec.designs or spec.random_intercepts):
            return None
        terms = {name: data[design].to_numpy() for name, design in spec.designs.items()}
        levels = {
            name: data[intercept["levels"]].to_numpy()
            for name, intercept in spec.random_intercepts.items()
        }
        return cls(data["profile_of_group"].to_numpy(), terms, levels)

    @property
    def size(self) -> int:
        """The number of profiles. A selection from a result's groups may not use them all."""
        return max(map(len, (self.terms | self.levels).values()))

    def store(self, model: pm.Model, spec: ModelSpec) -> ModelSpec:
        """Add the profiles to `model` as constants, and return `spec` with their names."""
        add_constant(model, "profile_of_group", self.of_group, "group")
        designs = {name: f"{name}_design" for name in self.terms}
        for name, matrix in self.terms.items():
            add_constant(model, designs[name], matrix, ("profile", name.replace("effect", "term")))
        intercepts = {
            name: {"levels": f"{name}_of_profile", "sd": name.removesuffix("effect") + "sd"}
            for name in self.levels
        }
        for name, levels in self.levels.items():
            add_constant(model, intercepts[name]["levels"], levels, "profile")
        return replace(spec, designs=designs, random_intercepts=intercepts)

    def shift(self, base: Any, effects: Mapping[str, Any], exp: Callable, totals: Callable) -> Any:
        """Apply the effects on the mean to alpha, giving shape (..., profiles, categories).

        Parameters
        ----------
        base : array or tensor, shape (..., categories)
            Alpha of the average group.
        effects : mapping
            The value of each variable in `terms` and `levels`.
        exp, totals : callable
            The exponential, and the sum over each category's block, for this kind of array.
        """
        alpha = base = base[..., None, :]
        shifts = [effects[name][..., levels, :] for name, levels in self.levels.items()]
        if "effect" in self.terms:
            shifts.append(self.terms["effect"] @ effects["effect"])
        if shifts:
            weights = base * exp(sum(shifts[1:], shifts[0]))
            alpha = weights * (totals(base) / totals(weights))
        return alpha

    def dispersed(self, alpha: Any, effects: Mapping[str, Any], exp: Callable) -> Any:
        """Scale `alpha` to each profile's concentration. The other arguments are as for `shift`."""
        if "dispersion_effect" in self.terms:
            # The log odds of the ICC are minus the log concentration.
            log_odds = effects["dispersion_effect"] @ self.terms["dispersion_effect"].T
            alpha = alpha * exp(-log_odds)[..., None]
        return alpha


@dataclass(frozen=True)
class Covariates:
    """A model's formulas, and the rows that they were fitted to.

    `data` retains only the columns that the formulas read, in their canonical dtypes.
    """

    data: pd.DataFrame
    mean: Formula
    dispersion: Formula

    def __post_init__(self) -> None:
        names = sorted(self.mean.dtypes | self.dispersion.dtypes)
        columns = {name: read_column(self.data, name).array for name in names}
        object.__setattr__(self, "data", pd.DataFrame(columns, self.data.index, copy=True))

    def to_dataset(self) -> xr.Dataset:
        """Return the fitted rows and both formulas as numbers and text that netCDF can store."""
        formulas = {"mean": self.mean.text, "dispersion": self.dispersion.text}
        return encode_frame(self.data).assign_attrs(formulas)

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        """Invert `to_dataset`, by fitting the formulas to the stored rows. No code is executed."""
        data = decode_frame(dataset)
        formulas = [Formula.fit(dataset.attrs[name], data, name) for name in ("mean", "dispersion")]
        return cls(data, *formulas)

    def store(self, model: pm.Model, spec: ModelSpec) -> ModelSpec:
        """Add the fitted rows to `model` as constants, and return `spec` with their encoding."""
        dataset = replace(self, data=self.data.reset_index(drop=True)).to_dataset()
        encoding = store_dataset(model, dataset, "covariate_")
        checksums = {
            f"covariate {name!r}": _hash_column(self.data[name]) for name in self.data.columns
        }
        return replace(spec, covariates=encoding, inputs=spec.inputs | checksums)

    @classmethod
    def from_model(cls, model: pm.Model) -> Self | None:
        """Read what `store` recorded, or return None for a model without covariates."""
        encoding = get_model_spec(model).covariates
        constants = labelled(find_constants(model), model, sample_dims=())
        return None if encoding is None else cls.from_dataset(read_dataset(constants, encoding))

    @classmethod
    def from_result(cls, result: xr.DataTree, model: pm.Model | None = None) -> Self:
        """Read the covariates of `result`. One of format 1 has none, and needs its `model`."""
        spec = read_spec(result)
        if spec.covariates is not None:
            return cls.from_dataset(read_dataset(read_constants(result), spec.covariates))
        if not (spec.designs or spec.random_intercepts):
            raise ValueError("`result` has no covariates. Fit hierarchical(counts, data=, mean=).")
        if model is None or (covariates := cls.from_model(model)) is None:
            raise ModelRequiredError(
                "`result` has format 1, which does not record formulas, so this needs the model. "
                "Call hierarchical(counts, data=, mean=) again, and pass it as `model`."
            )
        return covariates

    def profiles(self, data: pd.DataFrame) -> Profiles:
        """Find the distinct rows among `data`, which may be new ones."""
        formulas = {"effect": self.mean, "dispersion_effect": self.dispersion}
        terms = {name: each.matrix(data) for name, each in formulas.items() if len(each.columns)}
        levels = {f"{name}_effect": self.mean.levels(data, name) for name in self.mean.factors}
        rows = pd.DataFrame(np.column_stack([*terms.values(), *levels.values()]))
        of_group = rows.groupby(list(rows), sort=False).ngroup().to_numpy()
        first = np.unique(of_group, return_index=True)[1]
        return Profiles(
            of_group,
            {name: matrix[first] for name, matrix in terms.items()},
            {name: each[first] for name, each in levels.items()},
        )


def _hash_column(column: pd.Series) -> str:
    """Return a hash of the values of a canonical column, whatever their dtype."""
    codes, levels = pd.factorize(column)
    if pd.api.types.is_numeric_dtype(levels):
        return hash_array(column.to_numpy())
    return hash_text(repr([hash_array(codes), levels.astype(str).tolist()]))
