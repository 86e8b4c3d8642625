"""Integrate the Dirichlets out of a model that spells them out."""

import logging
from collections.abc import Sequence

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import DirichletMultinomialRV as StockDirichletMultinomialRV
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.model.fgraph import (
    ModelDeterministic,
    ModelFreeRV,
    ModelValuedVar,
    ModelVar,
    fgraph_from_model,
    model_from_fgraph,
)
from pymc.pytensorf import resolve_shapes
from pytensor.graph import Apply, FunctionGraph, Variable, graph_replace
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import (
    BernoulliRV,
    BetaRV,
    BinomialRV,
    CategoricalRV,
    DirichletRV,
    MultinomialRV,
)
from pytensor.tensor.shape import Shape, Shape_i

from pymc_dirmult._compat.model_view import hide_initial_values
from pymc_dirmult.distributions.categorical import DirichletCategoricalRV
from pymc_dirmult.distributions.collapsed import Integrated
from pymc_dirmult.distributions.constants import shape_of
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomialRV
from pymc_dirmult.distributions.pooled import PooledMultinomialRV, SeparateMultinomialRV
from pymc_dirmult.distributions.sequence import without_repeats
from pymc_dirmult.rewrite.children import Parent, wrapped
from pymc_dirmult.rewrite.dependence import Refusal
from pymc_dirmult.rewrite.labels import dims_of

_log = logging.getLogger(__name__)

_PARENTS = DirichletRV | BetaRV
_CHILDREN = CategoricalRV | MultinomialRV | BernoulliRV | BinomialRV


def collapse(
    model: pm.Model | None = None, var_names: str | Sequence[str] | None = None
) -> pm.Model:
    """Return a copy of a model with its Dirichlet and Beta variables integrated out.

    A Dirichlet goes if all its children are `pm.Categorical` or observed `pm.Multinomial`, and a
    Beta if all are `pm.Bernoulli` or `pm.Binomial`. The children may index and broadcast it.
    Any other stays, and the log says why. `pm.DirichletMultinomial` is replaced by ours.

    The other variables keep their names, dimensions, initial values and joint distribution.
    Deterministics of a variable that goes are left out with it. `recover` brings the variable back
    under its own name; `sample` does all of this by itself.

    Parameters
    ----------
    model : pymc.Model, optional
        By default the model on the context stack. It is not changed, and shares no `pm.Data` with
        the copy.
    var_names : str or list of str, optional
        The variables to integrate out. By default all that can be.

    Returns
    -------
    pymc.Model

    Raises
    ------
    ValueError
        If one of `var_names` cannot be integrated out. The message gives the reason.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     theta = pm.Dirichlet("theta", alpha, shape=(n_docs, n_topics))
    ...     phi = pm.Dirichlet("phi", beta, shape=(n_topics, n_words))
    ...     z = pm.Categorical("z", theta[doc])
    ...     pm.Categorical("w", phi[z], observed=word)
    >>> pdm.collapse(model).free_RVs
    [z]
    """
    model = pm.modelcontext(model)
    names = [var_names] if isinstance(var_names, str) else var_names
    candidates = [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, _PARENTS)]
    if unknown := [name for name in names or () if name not in candidates]:
        raise ValueError(
            f"The model has no free Dirichlet or Beta called {unknown[0]!r}. It has {candidates}."
        )
    collapsed, reasons = _collapse(model, candidates if names is None else names)
    for name, reason in reasons.items():
        if names is not None:
            raise Refusal(
                f"{name!r} cannot be integrated out: {reason}. Leave it out of var_names."
            )
        _log.warning("%r stays in the model: %s.", name, reason)
    return collapsed


def collapse_if_possible(model: pm.Model) -> pm.Model:
    """Return the collapsed model, or `model` itself if nothing would change."""
    ops = [rv.owner.op for rv in model.basic_RVs]
    candidates = [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, _PARENTS)]
    has_stock = any(isinstance(op, StockDirichletMultinomialRV) for op in ops)
    promising = candidates and any(isinstance(op, _CHILDREN) for op in ops)
    if model.parent is not None or not (promising or has_stock):
        return model
    collapsed, reasons = _collapse(model, candidates)
    for name in candidates:
        if name in reasons:
            _log.info("%r stays in the model: %s.", name, reasons[name])
        else:
            _log.info("%r is integrated out.", name)
    return collapsed if has_stock or len(reasons) < len(candidates) else model


def _collapse(model: pm.Model, names: Sequence[str]) -> tuple[pm.Model, dict[str, str]]:
    """Return the collapsed model, and the reason why each of the other `names` stays."""
    fgraph, memo = fgraph_from_model(hide_initial_values(model), inlined_views=True)
    accepted, reasons = [], {}
    for name in dict.fromkeys(names):
        try:
            Parent(fgraph, memo[model[name]]).children()
            accepted.append(model[name])
        except Refusal as reason:
            reasons[name] = str(reason)
    for rv in accepted:
        parent = Parent(fgraph, memo[rv])
        shape = shape_of(rv)
        dirichlet = Integrated(
            rv.name, dims_of(model, rv.name, rv.ndim), shape[: parent.batch_ndim], parent.binary
        )
        _integrate_out(parent, dirichlet)
    for var in wrapped(fgraph, ModelValuedVar):
        rv = var.owner.inputs[0]
        if isinstance(rv.owner.op, StockDirichletMultinomialRV):
            rng, size, n, a = rv.owner.inputs
            _replace_child(
                fgraph, var.owner, DirichletMultinomialRV.rv_op(n, a, size=size, rng=rng)
            )

    collapsed = model_from_fgraph(fgraph, mutate_fgraph=True)
    collapsed.check_bounds = model.check_bounds
    for rv, start in model.rvs_to_initial_values.items():
        if (new := collapsed.named_vars.get(rv.name)) is not None:
            collapsed.set_initval(
                new, start.astype(new.dtype) if hasattr(start, "dtype") else start
            )
    return collapsed, reasons


def _integrate_out(parent: Parent, dirichlet: Integrated) -> None:
    """Give each child its distribution given the children before it, and remove the parent."""
    fgraph, a, children = parent.fgraph, _prior(parent), parent.children()
    given: Sequence[TensorVariable] = ()
    for position, child in enumerate(children):
        node, rows = child.inputs[0].owner, parent.rows_read_by(child)
        rng, size, *totals, p = node.inputs
        if not rv_size_is_none(size):
            group = pt.broadcast_to(rows, tuple(size))
        else:
            group = pt.broadcast_arrays(rows, *totals)[0] if totals else rows
        shared = {"dirichlet": dirichlet, "position": position, "rng": rng}
        if totals:
            stretched = rows.type.broadcastable != group.type.broadcastable
            separate = len(children) == 1 and parent.is_whole(p) and not stretched
            kind = SeparateMultinomialRV if separate else PooledMultinomialRV
            rv = kind.rv_op(a, group, *totals, *given, **shared)
        else:
            dtype = child.outputs[0].dtype
            rv = DirichletCategoricalRV.rv_op(a, group, *given, dtype=dtype, **shared)
        given = rv.owner.op.entries(_replace_child(fgraph, child, rv), *rv.owner.inputs)
    _remove(parent)


def _prior(parent: Parent) -> TensorVariable:
    """Return a vector if the copies provably share their prior, and otherwise a row for each."""
    parameters = parent.rv.owner.op.dist_params(parent.rv.owner)
    if parent.binary:
        a = pt.stack(pt.broadcast_arrays(*map(without_repeats, parameters[::-1])), axis=-1)
    else:
        (a,) = parameters
    n_values, compact = a.type.shape[-1] or a.shape[-1], without_repeats(a)
    if all(compact.type.broadcastable[:-1]):
        a = pt.broadcast_to(compact.dimshuffle([compact.ndim - 1]), (n_values,))
    elif a.ndim > 2:
        a = pt.broadcast_to(a, (*parent.copies, n_values)).reshape((-1, n_values))
    return a.astype("float64")


def _replace_child(fgraph: FunctionGraph, child: Apply, rv: TensorVariable) -> TensorVariable:
    """Replace the random variable of `child` by `rv`, and return the new model variable."""
    (old,), value = child.outputs, child.inputs[1]
    new = child.op(rv, rv.type(name=value.name) if isinstance(child.op, ModelFreeRV) else value)
    fgraph.replace(old, old.type.filter_variable(new.astype(old.dtype)), import_missing=True)
    return new


def _remove(parent: Parent) -> None:
    """Drop a variable that no factor reads any more, with its deterministics."""
    fgraph = parent.fgraph
    functions = [var for var in wrapped(fgraph, ModelDeterministic) if parent.feeds([var])]
    for var in [*reversed(functions), parent.var]:
        fgraph.remove_output(fgraph.outputs.index(var))
        if var is not parent.var and var in fgraph.variables:
            fgraph.replace(var, var.owner.inputs[0])
    for node in fgraph.toposort():
        asks_shape = isinstance(node.op, Shape | Shape_i) and node in fgraph.apply_nodes
        if asks_shape and parent.feeds(node.inputs):
            fgraph.replace(node.outputs[0], _inferred(node.outputs[0], parent), import_missing=True)
    if parent.var in fgraph.variables:
        # What is left asks only for its shape, as `ones_like` does.
        blank = pt.zeros(tuple(_inferred(parent.var.shape, parent)), dtype=parent.var.dtype)
        fgraph.replace(parent.var, parent.var.type.filter_variable(blank), import_missing=True)


def _inferred(shape: Variable, parent: Parent) -> Variable:
    """Return a shape as a function of other variables, which are hidden so that none is cloned."""
    others = {var: var.type() for var in wrapped(parent.fgraph, ModelVar) if var is not parent.var}
    (inferred,) = resolve_shapes([graph_replace(shape, others, strict=False)])
    return graph_replace(inferred, {new: var for var, new in others.items()}, strict=False)
