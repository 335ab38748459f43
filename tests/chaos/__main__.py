import argparse
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests import chaos
from tests.chaos.runner import run_seed


def report_seed(seed, seconds):
    """Run a seed, print its result, and return whether it passed. A failure keeps its logs."""
    directory = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-"))
    try:
        print(f"seed {seed}: {run_seed(seed, seconds, directory)}", flush=True)
    except (AssertionError, TimeoutError, subprocess.TimeoutExpired) as error:
        print(f"seed {seed}: FAILED, logs in {directory}: {str(error)[:500]}", flush=True)
        return False
    shutil.rmtree(directory)
    return True


def parse_seeds(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=chaos.__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--seeds", type=parse_seeds, default="1", help="a seed, or a range: 1-20")
    parser.add_argument("--seconds", type=float, default=60, help="duration of faults per seed")
    parser.add_argument("--jobs", type=int, default=1, help="seeds to run concurrently")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda seed: report_seed(seed, options.seconds), options.seeds))
    print(f"{sum(results)} of {len(results)} seeds passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
