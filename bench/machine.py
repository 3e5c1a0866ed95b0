"""The machine's measured limits, and what the figures were taken on."""

import functools
import importlib.metadata
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import threadpoolctl
from job import Contest, Run
from timing import best_times

import fewbits as fb

PEERS = (
    "numpy",
    "torch",
    "torchao",
    "ml_dtypes",
    "gfloat",
    "apytypes",
    "onnxruntime",
    "mmasim",
    "numkong",
)
FMA_PEAK = Path(__file__).resolve().parents[1] / "build" / "dev" / "fma_peak"


@functools.cache
def fma_per_second() -> float:
    return float(subprocess.run([FMA_PEAK], check=True, capture_output=True, text=True).stdout)


def copy_of(bytes_moved: int) -> Run:
    """A copy that reads and writes as many bytes in all."""
    source = np.ones(bytes_moved // 2, np.uint8)
    target = source.copy()
    return lambda: np.copyto(target, source)


def share_of_limit(contest: Contest, seconds: float) -> str:
    if contest.multiply_adds:
        return f"{contest.multiply_adds / seconds / fma_per_second():.0%} of FMA peak"
    if contest.bytes_moved:
        return f"{best_times([copy_of(contest.bytes_moved)], 0.1)[0] / seconds:.0%} of a copy"
    return ""


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    used = [f"{name} {importlib.metadata.version(name)}" for name in PEERS if name in sys.modules]
    used += [
        f"OpenBLAS {library['version']} with its {library['architecture']} kernels"
        for library in threadpoolctl.threadpool_info()
        if library["internal_api"] == "openblas"
    ]
    return (
        f"{model[1] if model else platform.machine()}, {fb.instruction_set()}, float32 FMA peak "
        f"{fma_per_second() / 1e9:.1f} G multiply-adds/s a core. "
        f"Python {platform.python_version()}, {', '.join(used)}."
    )
