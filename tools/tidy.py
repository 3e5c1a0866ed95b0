"""Run clang-tidy on every C++ file of the project. Usage: python tools/tidy.py BUILD_FOLDER"""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def units(build: Path) -> list[Path]:
    """The build's files, where a folder counts as one, and the tests that it does not compile."""
    entries = json.loads((build / "compile_commands.json").read_text())
    built = {Path(entry["file"]) for entry in entries}
    folders = {file for file in built if file.match("Unity/*.cpp")}
    alone = {file for file in built if ROOT in file.parents and ROOT / "build" not in file.parents}
    tests = set((ROOT / "tests").glob("*/*.cpp"))
    if not shutil.which("nvcc"):
        tests.remove(ROOT / "tests/cuda/cublas_test.cpp")
    return [*sorted(folders), *sorted(file for file in alone | tests if file.suffix == ".cpp")]


def findings(build: Path, source: Path) -> str:
    # The compiler's own warnings are GCC's business, in the build.
    flags = ["-w", "-UFMT_CONSTEVAL", f"-I{ROOT / 'include'}"]
    if nvcc := shutil.which("nvcc"):
        flags.append(f"-idirafter{Path(nvcc).resolve().parents[1] / 'include'}")
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"-p={build}"]
    command.append("--removed-arg=-fvect-cost-model=dynamic")  # Only GCC knows it.
    command += [*(f"--extra-arg={flag}" for flag in flags), str(source)]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stdout + result.stderr if result.returncode else ""


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    files = units(build)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        reports = list(filter(None, pool.map(partial(findings, build), files)))
    print(*reports, f"clang-tidy: findings in {len(reports)} of {len(files)} files", sep="\n")
    return 1 if reports else 0


if __name__ == "__main__":
    sys.exit(main())
