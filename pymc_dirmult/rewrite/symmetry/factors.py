"""The factors of a model's joint density, and the constraints under which each is invariant.

A factor enters the density through its sum, so it is invariant if its elements are only reordered.
Most distributions are analysed through the graph of their log density. Those whose graph hides
their symmetry, such as by indexing with their value or counting it, have a rule here.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.dims.distributions import transforms as dims_transforms
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.transforms import SumTo1, ZeroSumTransform
from pymc.logprob import conditional_logp
from pymc.logprob.transforms import SimplexTransform
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph import Apply, Variable
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV, MvNormalRV

from pymc_dirmult.distributions.categorical import DirichletCategoricalRV
from pymc_dirmult.distributions.constants import is_constant
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomialRV
from pymc_dirmult.distributions.mixtures import ChineseRestaurantRV
from pymc_dirmult.rewrite.network import Network, TableGraph, distribution_node
from pymc_dirmult.rewrite.plan import some_point, values_at
from pymc_dirmult.rewrite.symmetry.analyzer import Analyzer, create_axes
from pymc_dirmult.rewrite.symmetry.canonical import canonicalize_graphs
from pymc_dirmult.rewrite.symmetry.constraints import FIXED, AbstractTensor, Axes, Domain
from pymc_dirmult.rewrite.symmetry.rows import constrain_rows

# The image of each of these transforms is invariant under any permutation of any axis.
_SYMMETRIC_TRANSFORMS = (
    *(SimplexTransform, SumTo1, ZeroSumTransform),
    *(dims_transforms.SimplexTransform, dims_transforms.ZeroSumTransform),
)


class Factors:
    """A model's factors, as graphs of an untransformed input variable for each free variable.

    Attributes
    ----------
    inputs : dict
        The input variable of each free random variable.
    values : Values
        A value of the right shape for each input.
    sources : dict
        The abstract tensor of each input, and of each transformed value variable.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model, self.network = model, Network(model)
        self.inputs = {rv: rv.type(name=rv.name) for rv in model.free_RVs}
        self._rv_values = model.rvs_to_values | self.inputs
        self.values = values_at(model, some_point(model))
        self.sources: dict[Variable, AbstractTensor] = {}
        untransformed = model.replace_rvs_by_values(model.free_RVs)
        for rv, graph in zip(model.free_RVs, untransformed, strict=True):
            value_variable, variable = model.rvs_to_values[rv], self.inputs[rv]
            self.values[variable] = self.values[graph]
            size = self.network.labels.get(value_variable)
            domain = FIXED if size is None else Domain(int(self.values[size]))
            self.sources[variable] = AbstractTensor(create_axes(variable), domain)
            self.sources[value_variable] = AbstractTensor(create_axes(value_variable), FIXED)

    def replace_rvs(self, graphs: Sequence[Variable]) -> list[Variable]:
        """Return `graphs` as functions of the inputs and the observed data."""
        replaced = replace_rvs_by_values(list(graphs), rvs_to_values=self._rv_values)
        return canonicalize_graphs(replaced, self.sources)

    def constrain_transform(self, rv: Variable, analyzer: Analyzer) -> None:
        """Require that the image of the transform of `rv`, which may restrict it, is invariant."""
        transform = self.model.rvs_to_transforms[rv]
        if transform is None or type(transform) in _SYMMETRIC_TRANSFORMS:
            return
        arguments = self.model.rvs_to_values[rv], *rv.owner.inputs
        graphs = [transform.backward(*arguments), transform.log_jac_det(*arguments)]
        image, log_jacobian = self.replace_rvs(graphs)
        analyzer.analyze_numbers(log_jacobian)
        analyzer.broadcast(map(analyzer.analyze_numbers, [image, self.inputs[rv]]))

    def constrain_distribution(self, rv: Variable, analyzer: Analyzer) -> None:
        """Require that the density of `rv`, which is not part of a count table, is invariant."""
        node = distribution_node(rv)
        if isinstance(node.op, CategoricalRV):
            (p,) = self.replace_rvs(node.op.dist_params(node))
            *batch_axes, categories = analyzer.analyze_numbers(p)
            value_axes = analyzer.analyze_indices(self._get_value(rv), categories)
            analyzer.broadcast([tuple(batch_axes), value_axes])
        elif isinstance(node.op, ChineseRestaurantRV):
            # The density depends on the partition alone.
            (concentration,) = self.replace_rvs(node.inputs[3:4])
            analyzer.fix_variable(concentration)
            analyzer.analyze(self._get_value(rv))
        elif type(rv.owner.op) is DirichletMultinomialRV:
            totals, alpha = self.replace_rvs(node.op.dist_params(node))
            operand_axes = map(analyzer.analyze_numbers, [alpha, self._get_value(rv)])
            analyzer.broadcast([*operand_axes, (*analyzer.analyze_numbers(totals), None)])
        elif isinstance(rv.owner.op, MvNormalRV) and is_constant(node.inputs[-1]):
            mean, covariance = self.replace_rvs(node.op.dist_params(node))
            *batch_axes, rows, columns = analyzer.analyze_numbers(covariance)
            operand_axes = map(analyzer.analyze_numbers, [mean, self._get_value(rv)])
            analyzer.broadcast([*operand_axes, (*batch_axes, analyzer.unify(rows, columns))])
        elif not self._is_fair_bernoulli(node, analyzer):
            analyzer.analyze_numbers(self._log_densities[rv])

    def constrain_table(self, table: TableGraph, analyzer: Analyzer) -> Axes:
        """Require that the joint density of the children of a collapsed Dirichlet is invariant.

        It is a function of the counts, which a permutation of the rows and of the columns preserves
        if it preserves the prior. Return the domains of the Dirichlet's axes.
        """
        columns, groups, child_axes = Domain(), [], []
        for node, rv in {distribution_node(rv): rv for rv in table.rvs}.items():
            value = self._get_value(rv)
            if isinstance(node.op, DirichletCategoricalRV):
                prior, group = self.replace_rvs(node.inputs[1:3])
                child_axes.append(analyzer.analyze_indices(value, columns))
            else:
                prior, group, totals = self.replace_rvs(node.inputs[1:4])
                value_axes = analyzer.analyze_numbers(value)
                # A binomial value is the count of the second column alone.
                *batch_axes, categories = value_axes + (FIXED,) * table.dirichlet.binary
                analyzer.unify(columns, categories)
                total_axes = analyzer.analyze_numbers(totals)
                child_axes.append(analyzer.broadcast([tuple(batch_axes), total_axes]))
            groups.append(group)
        row_axes, group_axes = constrain_rows(prior, groups, columns, analyzer)
        for axes in zip(child_axes, group_axes, strict=True):
            analyzer.broadcast(axes)
        return (*row_axes, columns)

    @cached_property
    def _log_densities(self) -> dict[Variable, Variable]:
        rv_values = {rv: self._rv_values[rv] for rv in self.model.basic_RVs}
        graphs = list(conditional_logp(rv_values).values())
        return dict(zip(rv_values, canonicalize_graphs(graphs, self.sources), strict=True))

    def _is_fair_bernoulli(self, node: Apply, analyzer: Analyzer) -> bool:
        if not isinstance(node.op, BernoulliRV):
            return False
        (p,) = self.replace_rvs(node.op.dist_params(node))
        return not analyzer.is_random(p) and bool(np.all(self.values[p] == 0.5))

    def _get_value(self, rv: Variable) -> Variable:
        """Return the input or the data of `rv`, with both parts if it is partly observed."""
        if not isinstance(rv.owner.op, PartialObservedRV):
            return self._rv_values[rv]
        observed, missing = (self._rv_values[part] for part in rv.owner.outputs)
        mask = rv.owner.inputs[1]
        return pt.empty(tuple(mask.shape), rv.dtype)[mask].set(missing)[~mask].set(observed)
