"""Dirichlet-multinomial models for overdispersed counts in PyMC."""

from importlib.metadata import version

from pymc_dirmult.data.counts import Counts
from pymc_dirmult.distributions.categorical import DirichletCategorical
from pymc_dirmult.distributions.dirichlet_multinomial import DirichletMultinomial
from pymc_dirmult.distributions.polya import Polya
from pymc_dirmult.inference import pymc_hooks, table_nuts  # noqa: F401  (register with PyMC)
from pymc_dirmult.inference.compare_k import compare_k
from pymc_dirmult.inference.gibbs import CollapsedGibbs
from pymc_dirmult.inference.mle import fit_mle
from pymc_dirmult.inference.sample import sample
from pymc_dirmult.inference.variational.fit import fit_variational
from pymc_dirmult.models.comparison import compare_multinomial
from pymc_dirmult.models.hierarchical import hierarchical
from pymc_dirmult.models.lda import lda
from pymc_dirmult.models.mixture import mixture
from pymc_dirmult.models.nbd_dirichlet import nbd_dirichlet
from pymc_dirmult.plots.brands import plot_double_jeopardy
from pymc_dirmult.plots.components import plot_compare_k, plot_membership, plot_top_words
from pymc_dirmult.plots.dispersion_check import plot_dispersion_check
from pymc_dirmult.plots.forests import plot_alpha, plot_effects
from pymc_dirmult.plots.groups import plot_shrinkage, plot_simplex
from pymc_dirmult.plots.objective import plot_objective
from pymc_dirmult.plots.overdispersion import plot_blocks, plot_overdispersion
from pymc_dirmult.results.align import align
from pymc_dirmult.rewrite.collapse import collapse
from pymc_dirmult.stats.aggregates import fit_nbd_dirichlet
from pymc_dirmult.stats.brands import brand_table
from pymc_dirmult.stats.diagnose import diagnose
from pymc_dirmult.stats.effects import contrast, effects
from pymc_dirmult.stats.groups import group_summary
from pymc_dirmult.stats.implied import covariance
from pymc_dirmult.stats.loo import loo
from pymc_dirmult.stats.pointwise import log_likelihood
from pymc_dirmult.stats.predict import predict
from pymc_dirmult.stats.recover import posterior_mean, recover
from pymc_dirmult.stats.summary import summary
from pymc_dirmult.stats.topics import coherence, membership, perplexity, top_words

__version__ = version("pymc-dirmult")

__all__ = [
    "CollapsedGibbs",
    "Counts",
    "DirichletCategorical",
    "DirichletMultinomial",
    "Polya",
    "align",
    "brand_table",
    "coherence",
    "collapse",
    "compare_k",
    "compare_multinomial",
    "contrast",
    "covariance",
    "diagnose",
    "effects",
    "fit_mle",
    "fit_nbd_dirichlet",
    "fit_variational",
    "group_summary",
    "hierarchical",
    "lda",
    "log_likelihood",
    "loo",
    "membership",
    "mixture",
    "nbd_dirichlet",
    "perplexity",
    "plot_alpha",
    "plot_blocks",
    "plot_compare_k",
    "plot_dispersion_check",
    "plot_double_jeopardy",
    "plot_effects",
    "plot_membership",
    "plot_objective",
    "plot_overdispersion",
    "plot_shrinkage",
    "plot_simplex",
    "plot_top_words",
    "posterior_mean",
    "predict",
    "recover",
    "sample",
    "summary",
    "top_words",
]
