"""Time per token of an LDA sweep through `pdm.sample`, against tomotopy."""

import logging
import sys
import tracemalloc
import warnings

import lda
import numpy as np
import tomotopy
from scipy.sparse import csr_array, vstack
from scipy.special import gammaln

import pymc_dirmult as pdm
from benchmarks.report import associated_press, report, table, timed
from pymc_dirmult.data.documents import to_tokens
from pymc_dirmult.inference.topic_starts import SHORTEST_WARM_UP

ALPHA, BETA = 0.1, 0.01
# A sweep of Reuters is so short that timing it takes more of them.
SWEEP_FACTORS = {"AP": 1, "Reuters": 2}
TARGETS = {10: 2, 20: 2, 50: 2, 100: 3, 1000: 8}
RUNS = 3


def corpora():
    press = associated_press()
    return {"AP": csr_array(press), "Reuters": csr_array(lda.datasets.load_reuters())}


def log_likelihood(doc, word, z, k):
    """Return log p(w, z) for each token, by the textbook formula."""
    total = 0.0
    for rows, columns, width, a in [(doc, z, k, ALPHA), (z, word, word.max() + 1, BETA)]:
        cells = np.unique(rows.astype(int) * width + columns, return_counts=True)[1]
        total += (gammaln(cells + a) - gammaln(a)).sum()
        total -= (gammaln(np.bincount(rows) + width * a) - gammaln(width * a)).sum()
    return total / z.size


def sample(model, tune, draws, /, **options):
    """Return one chain, the seconds of its sweeps, and the other seconds of the call."""
    options |= {"chains": 1, "random_seed": 1, "progressbar": False, "align": False}
    result, seconds = timed(pdm.sample, model, tune=tune, draws=draws, **options)
    sampling = result.sample_stats.attrs["sampling_time"]
    return result, sampling, seconds - sampling


def split(sweeps):
    """Return the warm-up and the draws. A longer warm-up would add sweeps to find a start."""
    tune = min(sweeps // 2, SHORTEST_WARM_UP - 1)
    return tune, sweeps - tune


def ours(counts, k, sweeps, **options):
    """Return nanoseconds per token, the last log-likelihood, and the other seconds."""
    model = pdm.lda(counts, k, alpha=ALPHA, beta=BETA)
    result, seconds, rest = sample(model, *split(sweeps), **options)
    z = result.posterior["z"][0, -1].to_numpy()
    return 1e9 * seconds / sweeps / z.size, log_likelihood(*to_tokens(counts), z, k), rest


def theirs(counts, k, sweeps, workers=1):
    """Return tomotopy's nanoseconds per token, and its last log-likelihood."""
    model = tomotopy.LDAModel(k=k, alpha=ALPHA, eta=BETA, seed=1)
    model.optim_interval = 0
    doc, word = to_tokens(counts)
    for words in np.split(word, np.flatnonzero(np.diff(doc)) + 1):
        model.add_doc(list(map(str, words)))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        model.train(0, workers=workers)
        _, seconds = timed(model.train, sweeps, workers=workers)
    word = np.array(list(model.vocabs), int)[np.concatenate([each.words for each in model.docs])]
    z = np.concatenate([each.topics for each in model.docs])
    return 1e9 * seconds / sweeps / z.size, log_likelihood(doc, word, z, k)


def compare(name, counts, k, sweeps):
    runs = [(ours(counts, k, sweeps), theirs(counts, k, sweeps)) for _ in range(RUNS)]
    (time, fit, rest), (their_time, their_fit) = map(min, zip(*runs, strict=True))
    ratios = [peer[0] / own[0] for own, peer in runs]
    return {
        "Corpus": name,
        "Topics": k,
        "Sweeps": sweeps,
        "tomotopy, ns": their_time,
        "Ours, ns": time,
        "Ratio": f"**{their_time / time:.1f}x**",
        "Single pairs": f"{min(ratios):.1f} to {max(ratios):.1f}",
        "Target": f"{TARGETS[k]}x",
        "Log-likelihood": f"{fit:.3f}",
        "tomotopy's": f"{their_fit:.3f}",
        "Rest of the call (s)": rest,
    }


def learning(counts, sweeps):
    """Compare a draw with fixed weights and one with learned ones."""
    rows = []
    for name, weights, options in [
        ("Fixed", {"alpha": ALPHA, "beta": BETA}, {}),
        ("Learned by NUTS", {}, {"target_accept": 0.8}),
        ("Learned by slice sampling", {}, {}),
    ]:
        model = pdm.lda(counts, 50, **weights)
        sample(model, 1, 1, **options)
        seconds, rest = min(sample(model, *split(sweeps), **options)[1:] for _ in range(RUNS))
        rows.append({"Weights": name, "ms per draw": 1e3 * seconds / sweeps})
        rows[-1]["Ratio"] = f"{rows[-1]['ms per draw'] / rows[0]['ms per draw']:.2f}x"
        rows[-1]["Rest of the call (s)"] = rest
    return rows


def growth(counts, k, copies, sweeps):
    """Measure the whole job, from the counts on."""
    counts = csr_array(vstack([counts] * copies))

    def job(n):
        return sample(pdm.lda(counts, k, alpha=ALPHA, beta=BETA), n - 1, 1)

    runs = (timed(job, sweeps) for _ in range(RUNS))
    seconds, sampling = min((seconds, sampling) for (_, sampling, _), seconds in runs)
    tracemalloc.start()
    job(2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "Tokens": f"{counts.sum():,}",
        "ns per token": float(1e9 * sampling / sweeps / counts.sum()),
        "Whole job (s)": seconds,
        "Peak memory (MB)": peak / 1e6,
    }


def load_kernels(counts, ks, **options):
    for k in ks:
        sample(pdm.lda(counts, k, alpha=ALPHA, beta=BETA), 1, 1, **options)


def main(sweeps=200):
    logging.disable(logging.WARNING)
    data = corpora()
    load_kernels(data["Reuters"], [10, 1000])
    sizes = [
        f"{name} has {x.shape[0]:,} documents, {x.shape[1]:,} words and {x.sum():,} tokens"
        for name, x in data.items()
    ]
    rows = [
        compare(name, counts, k, sweeps // 4 if k == 1000 else sweeps * SWEEP_FACTORS[name])
        for name, counts in data.items()
        for k in TARGETS
    ]
    short = max(sweeps // 5, 2)
    report(
        "topic_sweep",
        f"One chain on one core, from random labels, with alpha {ALPHA} and beta {BETA}. "
        f"{'; '.join(sizes)}. AP is the Associated Press sample of Blei's lda-c, and Reuters comes "
        "with the `lda` package.",
        f"### Against tomotopy\n\ntomotopy {tomotopy.__version__} ({tomotopy.isa}) runs with "
        "`workers=1` and `optim_interval=0`, and only its sweeps are timed. Our time is the "
        "`sampling_time` of `pdm.sample`, which includes counting the first labels, the log "
        "probability of every draw, and storing the draws after warm-up. Compiling is left "
        "out, and so is aligning the topics afterwards (`align=False`). The log-likelihood is "
        "log p(w, z) per token after the last sweep, by one formula. Times are per token and "
        f"sweep, at the default of one sweep a draw, and the best of {RUNS} alternating runs.",
        table(rows),
        f"### Learning alpha and beta\n\nAP with 50 topics, over {sweeps} draws, with "
        f"warm-up; the best of {RUNS}. There are 50 alphas and one beta. `pm.sample` learns them "
        "by NUTS, and `pdm.sample` by default by slice sampling. The target is at most 1.5x.",
        table(learning(data["AP"], sweeps)),
        f"### Ten times the corpus\n\nAP, and ten copies of it, for {short} sweeps with 50 "
        f"topics; the best of {RUNS}. The whole job includes building the model. Memory is the "
        "peak of `tracemalloc`, with one draw stored.",
        table([growth(data["AP"], 50, copies, short) for copies in (1, 10)]),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
