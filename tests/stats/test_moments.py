import numpy as np
import pytest

from pymc_dirmult.stats.moments import moment_icc


def simulate(rng, icc, n_groups):
    theta = rng.dirichlet(np.array([0.2, 0.3, 0.5]) * (1 - icc) / icc, n_groups)
    return rng.multinomial(rng.integers(0, 30, n_groups), theta)


def test_it_finds_the_icc_of_small_blocks_together():
    rng = np.random.default_rng(0)
    estimates = [moment_icc({b: simulate(rng, 0.2, 8) for b in range(30)}) for _ in range(20)]
    assert np.mean(estimates) == pytest.approx(0.2, abs=4 * np.std(estimates) / np.sqrt(20))


def test_the_extremes():
    assert moment_icc([[3, 5, 2]] * 20) == pytest.approx(-1 / 9)
    assert moment_icc([[4, 0], [0, 7], [2, 0]]) == pytest.approx(1)


def test_empty_rows_and_columns_change_nothing():
    table = simulate(np.random.default_rng(1), 0.1, 12)
    assert moment_icc(np.pad(table, 2)) == pytest.approx(moment_icc(table))


@pytest.mark.parametrize("table", [[[3, 5]], np.eye(3), [[3, 0], [5, 0]], np.zeros((2, 2))])
def test_uninformative_counts_give_nan(table):
    assert np.isnan(moment_icc(table))


def test_blocks_give_one_estimate_whether_or_not_each_is_reduced(monkeypatch):
    rng = np.random.default_rng(0)
    blocks = {
        k: rng.multinomial(rng.integers(9, size=30), rng.dirichlet([1] * k, 30)) for k in (2, 5)
    }
    together = moment_icc(blocks)
    monkeypatch.setattr("pymc_dirmult.data.stack._SMALL", 0)
    assert moment_icc(blocks) == pytest.approx(together, rel=1e-12)
