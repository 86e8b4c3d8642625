"""Run the named benchmarks, or all of them, each in a new interpreter."""

import subprocess
import sys

from benchmarks.report import SECTIONS, timed

names = sys.argv[1:] or list(SECTIONS)
if unknown := [name for name in names if name not in SECTIONS]:
    sys.exit(f"There is no benchmark {unknown[0]!r}. Choose among {', '.join(SECTIONS)}.")
for name in names:
    _, seconds = timed(subprocess.run, [sys.executable, "-m", f"benchmarks.{name}"], check=True)
    print(f"\n{name} took {seconds:.0f} s.\n", flush=True)
