"""What every benchmark shares: the reference data, a stopwatch and the page of figures."""

import os
import platform
import re
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

import lda
import pandas as pd

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
# Each benchmark's module, and the title of its section.
SECTIONS = {
    "hierarchical": "The hierarchical model",
    "panel": "A household panel",
    "structured": "Blocks and covariates",
    "compiling": "Compiling",
    "mle": "Maximum likelihood",
    "brands_speed": "The NBD-Dirichlet",
    "gibbs": "A Gaussian mixture",
    "topic_sweep": "The LDA sweep",
    "topic_threads": "LDA on threads",
    "collapse": "Collapsing textbook LDA",
    "topics": "Held-out perplexity",
    "variational": "Variational inference",
    "clustering": "Clustering",
    "components": "Reading topics and clusters",
    "inputs": "Inputs and builders",
    "polya": "The distribution as plain numbers",
    "diagnostics": "Reading a result",
    "large": "Large data",
    "refusals": "Refusals",
    "calibration": "Calibration",
    "coverage": "Coverage of the posterior",
    "brands": "Calibration of the NBD-Dirichlet",
    "false_alarms": "How often diagnose is right",
}
INTRODUCTION = """\
# Figures

This command measures everything below and rewrites the page. Names after it choose sections.

```sh
PYMC_DIRMULT_DATA=<folder> uv run --group benchmarks python -m benchmarks
```

It takes over an hour, needs an otherwise idle machine, and calls R's dirmult and
DirichletMultinomial. The folder holds third-party data that the project does not ship:

| File | From | Layout |
| --- | --- | --- |
| `twins.csv` | R's DirichletMultinomial (Holmes et al. 2012) | sample, `phenotype`, 130 genera |
| `twins.json` | its `dmn`, with 4 components | the reference clusters |
| `margarine.csv` | R's bayesm (Allenby and Rossi 1991) | household, 10 brands |
| `us_str_alleles.csv` | R's dirmult (Budowle et al. 1999) | locus, subpopulation, allele, count |
| `ap.ldac`, `ap.vocab` | the sample corpus of Blei's lda-c | as there |

Each comparison is made within one run. Timings on a shared machine vary between runs."""


def data_file(name):
    """Path of a reference file, in the folder that PYMC_DIRMULT_DATA names."""
    return Path(os.environ["PYMC_DIRMULT_DATA"]) / name


def associated_press():
    """Read the AP corpus as a dense document-term matrix."""
    with data_file("ap.ldac").open() as file:
        return lda.utils.ldac2dtm(file)


def timed(function, *args, **kwargs):
    """Return the function's result and the wall seconds that it took."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def all_cores():
    """Return a pool of processes, for the benchmarks that measure no time."""
    return ProcessPoolExecutor(mp_context=get_context("spawn"))


def table(rows):
    """Format a list of dicts as a Markdown table, with floats to three significant digits."""

    def cell(value):
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return str(value)

    frame = pd.DataFrame(rows, dtype=object).fillna("")
    lines = [frame.columns, ["---"] * frame.shape[1], *frame.to_numpy()]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)


def report(name, *paragraphs):
    """Print a benchmark's section, ending with the command and the hardware, and save it."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    libraries = ", ".join(f"{each} {version(each)}" for each in ["pymc", "nutpie", "numba"])
    method = (
        f"Measured by `python -m benchmarks {name}` on {os.cpu_count()} cores of "
        f"{model[1] if model else platform.processor()}, with Python {platform.python_version()}, "
        f"{libraries}."
    )
    print(*paragraphs, method, sep="\n\n")
    write_section(name, [*paragraphs, method])


def write_section(name, paragraphs):
    """Replace one section of the page, and keep the others."""
    _, *sections = PAGE.read_text(encoding="utf-8").strip().split("\n\n## ")
    bodies = dict(section.split("\n\n", 1) for section in sections)
    bodies[SECTIONS[name]] = "\n\n".join(paragraphs)
    sections = [f"## {title}\n\n{bodies[title]}" for title in SECTIONS.values() if title in bodies]
    PAGE.write_text("\n\n".join([INTRODUCTION, *sections]) + "\n", encoding="utf-8")
