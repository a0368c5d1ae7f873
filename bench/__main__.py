"""Time and peak memory, beside an earlier commit and TransformerLens on the same tokens.

python -m bench [JOB…]      DEVICE=cuda runs it on a GPU
"""

import os
import sys
from importlib.metadata import version

from bench.alone import commands, find, growth, large, toy
from bench.harness import DEVICE, worker
from bench.races import classical, cold, each, long, manual, prompts, scan, search, timeline

RACES = (scan, cold, long, each, prompts, search, timeline, classical, manual)
JOBS = {job.__name__: job for job in (*RACES, find, large, growth, toy, commands)}

if unknown := set(sys.argv[1:]) - set(JOBS):
    sys.exit(f"There is no job {min(unknown)!r}. Choose from: {', '.join(JOBS)}.")
libraries = ", ".join(f"{n} {version(n)}" for n in ("torch", "transformers", "transformer_lens"))
machine = worker("ours", "rates", "").answer
print(f"{os.cpu_count()} cores of {machine['name']}, device {DEVICE}; {libraries}")
print("GFLOP/s in float32: {:.0f} by torch's default, {:.0f} by oneDNN".format(*machine["rates"]))
for wanted in sys.argv[1:] or JOBS:
    JOBS[wanted]()
