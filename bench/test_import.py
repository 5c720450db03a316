"""What `import guardcache` adds to NumPy's import."""

import os
import subprocess
import sys

PROGRAM = """
from time import process_time as now
start = now()
import numpy
middle = now()
import guardcache
print(middle - start, now() - middle)
"""


def test_import(benchmark, report):
    samples = []

    def one_round():
        # An installed package has its bytecode cached.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment)
        samples.append([float(word) for word in output.split()])

    benchmark.pedantic(one_round, rounds=15)
    numpy, ours = map(min, zip(*samples, strict=True))
    times = {"guardcache": ours, "numpy": numpy}
    report("CPU time of the import, over NumPy's", ours / numpy, "under 30 ms", times)
