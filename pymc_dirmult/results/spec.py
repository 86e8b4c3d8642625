"""`ModelSpec`, and the constant data variables in which a builder's model stores it."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_dirmult.results.format import FORMAT_VERSION, check_format_version
from pymc_dirmult.rewrite.values import Values

# The name of the data variable of a model, and of the attribute of a result.
SPEC_NAME = "pymc_dirmult_spec"


@dataclass(frozen=True)
class ModelSpec:
    """What a result records about its model. The fields are JSON keys of the saved format.

    Attributes
    ----------
    format : int
        The format in which the result was written. That of a migrated result is the earlier one.
    builder : str or None
        The name of the builder, or None for a hand-written model.
    family : str or None
        The likelihood of the count matrix ``roles["counts"]``, if each row has its own proportions.
    options, priors : dict
        The builder's arguments. `priors` has those that are not the default.
    inputs : dict
        The checksum of each data argument of the builder, by its description.
    roles : dict
        The name of the variable that has each role, such as ``"alpha"`` or ``"icc"``.
    auxiliary : dict
        Each variable that only reparameterises another, with the name of that other.
    assignments, recovered : list of str
        The collapsed latent assignments, and the variables that `recover` added.
    designs : dict
        For each fixed effect, the constant that holds its design matrix.
    random_intercepts : dict
        For each random intercept, the constant with its ``"levels"`` and the variable ``"sd"``.
    covariates : dict or None
        The formulas, and the encoding of the constants that hold the fitted rows.
    has_unobserved_categories : bool
        Whether part of the concentration can belong to categories without a column.
    constants : dict
        The checksum of each constant data variable of the builder.
    generated : list of str
        The random variables that `builder`, `options`, `priors` and `inputs` determine.
    graphs : dict
        The checksum of the graph of every other random variable and potential.
    graph_version : str
        The library versions that built those graphs.
    values : dict or None
        The checksum of each observed variable, and of each data variable that the likelihood reads.
        It is None unless this package fitted the model, as are the two fields below.
    potentials, collapsed : list of str or None
        The potentials, and the named Dirichlet variables that were integrated out.
    """

    format: int = FORMAT_VERSION
    builder: str | None = None
    family: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    priors: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    auxiliary: dict[str, str] = field(default_factory=dict)
    assignments: list[str] = field(default_factory=list)
    recovered: list[str] = field(default_factory=list)
    designs: dict[str, str] = field(default_factory=dict)
    random_intercepts: dict[str, dict[str, str]] = field(default_factory=dict)
    covariates: dict[str, Any] | None = None
    has_unobserved_categories: bool = False
    constants: dict[str, str] = field(default_factory=dict)
    generated: list[str] = field(default_factory=list)
    graphs: dict[str, str] = field(default_factory=dict)
    graph_version: str = ""
    values: dict[str, str] | None = None
    potentials: list[str] | None = None
    collapsed: list[str] | None = None

    def to_json(self) -> str:
        """Return the fields as a JSON object in ASCII."""
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Invert `to_json`."""
        fields = json.loads(text)
        check_format_version(fields["format"])
        return cls(**fields)

    @property
    def has_builder_arguments(self) -> bool:
        """Whether `options`, `priors` and `inputs` are complete. Format 1 did not record them."""
        return bool(self.inputs)


def add_constant(model: pm.Model, name: str, values: Any, dims: Any = None) -> None:
    """Add a data variable that PyMC copies to ``constant_data``, and `pymc.set_data` rejects."""
    array = np.asarray(values)
    dims = (dims,) if isinstance(dims, str) else dims
    for dim, length in zip(dims or (), array.shape, strict=False):
        if dim not in model.dim_lengths:
            model.add_coord(dim, length=length)
    model.register_data_var(pt.constant(array, name=name, dtype=array.dtype), dims=dims)


def store_spec(model: pm.Model, spec: ModelSpec) -> None:
    """Add `spec` to `model`, as a constant vector of bytes."""
    add_constant(model, SPEC_NAME, np.frombuffer(spec.to_json().encode(), np.uint8))


def get_model_spec(model: pm.Model) -> ModelSpec:
    """Return the specification that a builder stored, or an empty one for any other model."""
    if SPEC_NAME not in model.named_vars:
        return ModelSpec()
    return ModelSpec.from_json(Values()[model[SPEC_NAME]].tobytes())
