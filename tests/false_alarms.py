"""Simulations that measure the false positive rate and the power of `diagnose`."""

import numpy as np

import pymc_dirmult as pdm

# Each design gives alpha and the groups' totals.
DESIGNS = {
    "6 populations, 12 alleles": lambda rng: (100 * rng.dirichlet(np.ones(12)), np.full(6, 400)),
    "40 litters, 2 outcomes": lambda rng: (np.array([1.5, 3.0]), rng.integers(2, 16, 40)),
    "50 groups of 100, 6 categories": lambda rng: (np.arange(2.0, 14, 2), np.full(50, 100)),
    "1,000 households, 10 brands": lambda rng: (
        3 * rng.dirichlet(np.ones(10)),
        rng.negative_binomial(1, 0.12, 1000),
    ),
    "60 samples, 100 taxa": lambda rng: (
        25 * rng.dirichlet(np.full(100, 0.3)),
        rng.lognormal(7, 0.8, 60).astype(int),
    ),
}


def compute_findings(counts, rng):
    model = pdm.hierarchical(pdm.Counts(counts, keep=range(max(counts.shape))))
    options = {"draws": 500, "tune": 300, "chains": 2, "cores": 1, "progressbar": False}
    result = pdm.sample(model, random_seed=rng, compute_convergence_checks=False, **options)
    return {finding.check: finding for finding in pdm.diagnose(result)}


def count_false_alarms(design, repeat_count, rng):
    alarm_count = 0
    for _ in range(repeat_count):
        findings = compute_findings(pdm.Polya(*DESIGNS[design](rng)).rvs(random_state=rng), rng)
        has_misfit = any(finding.level == "misfit" for finding in findings.values())
        alarm_count += has_misfit or "underdispersion" in findings
    return {"Design": design, "Data sets": repeat_count, "With a misfit": alarm_count}


def simulate_outlier(alpha, n, rng):
    counts = pdm.Polya(alpha, n).rvs(random_state=rng)
    counts[0] = pdm.Polya(alpha[::-1] ** 2, n[0]).rvs(random_state=rng)
    return counts, "outlying_groups", 0


def simulate_variable_category(alpha, n, rng):
    theta = rng.dirichlet(alpha, n.size)
    theta[:, 2] *= rng.gamma(1.0, size=n.size)
    return rng.multinomial(n, theta / theta.sum(axis=1, keepdims=True)), "category_variance", 2


def simulate_extra_zeros(alpha, n, rng):
    theta = rng.dirichlet(alpha, n.size)
    theta[rng.random(n.size) < 0.3, 4] = 0
    return rng.multinomial(n, theta / theta.sum(axis=1, keepdims=True)), "category_zeros", 4


FAULTS = {
    "One group drawn with alpha reversed and squared": simulate_outlier,
    "One category's share times a standard exponential": simulate_variable_category,
    "One category absent from 30% of the groups": simulate_extra_zeros,
}


def count_detections(fault, repeat_count, rng):
    detection_count = 0
    for _ in range(repeat_count):
        counts, check, label = FAULTS[fault](*DESIGNS["50 groups of 100, 6 categories"](rng), rng)
        findings = compute_findings(counts, rng)
        detection_count += check in findings and findings[check].labels[0] == label
    return {"Planted fault": fault, "Data sets": repeat_count, "Named first": detection_count}
