"""Compare the CPU time of building the command and the Python module with another commit's.

Usage: python bench/build_time.py COMMIT
Both are built at once, each with one job and no compiler cache, so that they share any noise.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def cpu_seconds(source: Path, build: Path) -> float:
    options = ["-GNinja", "-DFEWBITS_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
    subprocess.check_output(["cmake", "-S", source, "-B", build, *options])
    with subprocess.Popen(
        ["ninja", "--quiet", "-j1", "-C", build, "fewbits_command", "_core"], stdout=sys.stderr
    ) as ninja:
        _, status, usage = os.wait4(ninja.pid, 0)
    if status:
        raise RuntimeError(f"the build of {source} failed")
    return usage.ru_utime + usage.ru_stime


def main(commit: str) -> None:
    os.environ["CCACHE_DISABLE"] = "1"
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        other = Path(folder)
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        ours, theirs = pool.map(cpu_seconds, (ROOT, other), (other / "ours", other / "theirs"))
    print(f"this tree {ours:.0f} s, {commit} {theirs:.0f} s: {ours / theirs:.2f} of its time")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
