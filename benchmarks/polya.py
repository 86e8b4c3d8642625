"""Every method of `Polya` beside its floor, on many groups, many categories and a large total."""

from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np
from scipy import sparse, special, stats

from benchmarks.floors import beside_floor
from benchmarks.report import report, table
from pymc_dirmult import Polya

RNG = np.random.default_rng(0)
GROUPS, CATEGORIES, TOTALS = (500, 20_000, 200_000), (30, 500, 5000), (100, 3000, 30_000)


class Case(NamedTuple):
    """A distribution, a draw from it, and a point for its generating functions."""

    p: Polya
    x: np.ndarray
    s: np.ndarray

    @classmethod
    def of(cls, shape, n):
        polya = Polya(RNG.gamma(2, 0.3, shape), n)
        return cls(polya, polya.rvs(random_state=RNG), RNG.normal(0, 0.01, shape[-1]))


def lgammas(case):
    a, x = case.p.alpha[case.x > 0], case.x[case.x > 0]
    return special.gammaln(a + x) - special.gammaln(a) - special.gammaln(x + 1)


def shares(case):
    return case.p.alpha / case.p.alpha.sum(axis=-1, keepdims=True)


def variances(case):
    pi = shares(case)
    return case.p.n[..., None] * pi * (1 - pi)


def outer(case):
    pi = shares(case)
    return pi[..., None] * pi[..., None, :]


def draws(case):
    gammas = RNG.standard_gamma(case.p.alpha)
    return RNG.multinomial(case.p.n, gammas / gammas.sum(axis=-1, keepdims=True))


def powers(unit):
    """Multiply out the powers of a point, and convolve their sums, as the recursion must."""

    def floor(case):
        t, n = np.exp(unit * case.s), int(case.p.n.mean())
        running = case.p.alpha * t
        for _ in range(n):
            running *= t
            running @ np.ones(t.size)
        if case.p.n.ndim == 0:
            np.convolve(np.full(n, t[0]), np.full(n // 2, t[0]))

    return floor


@cache
def sequences(n_groups):
    return RNG.integers(15, size=(n_groups, 10))


def sequence_floor(case):
    codes = sequences(len(case.x)).ravel()
    matrix = sparse.csr_array((np.ones_like(codes), (np.arange(codes.size) // 10, codes)))
    a = case.p.alpha[matrix.nonzero()]
    return special.gammaln(a + matrix.data) - special.gammaln(a)


def pairs(case):
    return np.array_split(np.arange(case.s.size), case.s.size // 2)


def betabinom(case):
    a = case.p.alpha
    return stats.betabinom(case.p.n, a[..., 0], a[..., 1:].sum(axis=-1))


def support(case):
    return np.arange(case.p.n.max() + 1).reshape(-1, *[1] * case.p.n.ndim)


def whole_cdf(case):
    return betabinom(case).pmf(support(case)).cumsum(axis=0)


# Each call, and its floor.
CALLS = {
    "`Polya`": (lambda c: Polya(c.p.alpha, c.p.n), lambda c: np.array(c.p.alpha).sum(axis=-1)),
    "`from_icc`": (lambda c: Polya.from_icc(shares(c), 0.1, c.p.n), lambda c: shares(c) * 9),
    "`effective_n`": (lambda c: c.p.effective_n, shares),
    "`logpmf`": (lambda c: c.p.logpmf(c.x), lgammas),
    "`sequence_logpmf`": (
        lambda c: Polya(c.p.alpha, 10).sequence_logpmf(sequences(len(c.x))),
        sequence_floor,
    ),
    "`mean`": (lambda c: c.p.mean(), shares),
    "`std`": (lambda c: c.p.std(), lambda c: np.sqrt(variances(c))),
    "`cov`": (lambda c: c.p.cov(), outer),
    "`corr`": (lambda c: c.p.corr(), outer),
    "`support_size`": (
        lambda c: c.p.support_size(),
        lambda c: [comb(n + c.s.size - 1, n) for n in c.p.n.ravel().tolist()],
    ),
    "`expected_log_theta`": (
        lambda c: c.p.expected_log_theta(),
        lambda c: special.digamma(c.p.alpha),
    ),
    "`mgf`": (lambda c: c.p.mgf(c.s), powers(1)),
    "`cf`": (lambda c: c.p.cf(c.s), powers(1j)),
    "`aggregate`": (
        lambda c: c.p.aggregate(pairs(c)),
        lambda c: [c.p.alpha[..., pair].sum(axis=-1) for pair in pairs(c)],
    ),
    "`marginal`, its `pmf`": (lambda c: c.p.marginal(0).pmf(1), lambda c: betabinom(c).pmf(1)),
    "`marginal`, its whole `cdf`": (lambda c: c.p.marginal(0).cdf(support(c)), whole_cdf),
    "`marginal`, its `median`": (lambda c: c.p.marginal(0).median(), whole_cdf),
    "`posterior`": (lambda c: c.p.posterior(c.x), lambda c: (c.p.alpha + c.x).sum(axis=-1)),
    "`next_draw`": (lambda c: c.p.next_draw(c.x), lambda c: (c.p.alpha + c.x, shares(c))),
    "`rvs`": (lambda c: c.p.rvs(), draws),
    "`rvs`, urn": (lambda c: c.p.rvs(method="urn"), draws),
    "`rvs`, negative binomial": (lambda c: c.p.rvs(method="negative_binomial"), draws),
}


def rows(cases, names):
    return table([{"Call": name} | beside_floor(*CALLS[name], cases) for name in names])


def main(groups=GROUPS, categories=CATEGORIES, totals=TOTALS):
    report(
        "polya",
        "Seconds for the methods of `Polya` on simulated parameters; the better of two. The floor "
        "is the same arithmetic on the largest size in NumPy and SciPy, without checks, labels or "
        "care for rounding. Every method of drawing is set beside gammas and a multinomial.",
        "By the number of groups, each with its own 15 alphas and a total of 10:",
        rows({size: Case.of((size, 15), 10) for size in groups}, CALLS),
        "By the number of categories, for one total of 1,000:",
        rows(
            {size: Case.of((size,), 1000) for size in categories},
            ["`cov`", "`corr`", "`cf`", "`aggregate`", "`rvs`"],
        ),
        "By the total, for 15 categories:",
        rows(
            {size: Case.of((15,), size) for size in totals},
            ["`mgf`", "`cf`", "`marginal`, its whole `cdf`", "`marginal`, its `median`"],
        ),
    )


if __name__ == "__main__":
    main()
