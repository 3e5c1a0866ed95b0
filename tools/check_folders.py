"""Check that each folder of src/ uses only what cmake/folders.cmake lets it.

Usage: python tools/check_folders.py BUILD_FOLDER
Includes are read from the sources. Calls through public headers show in the built objects.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The GPU back end is a library of its own, outside the table.
CUDA_USES = ["quant", "matmul"]


def permissions(table: str) -> dict[str, set[str]]:
    """Each folder, with itself and all that it may use."""
    rows = re.findall(r"^fewbits_folder\((\w+)(?![\w/])(?: USES ([a-z ]+))?", table, re.MULTILINE)
    allowed: dict[str, set[str]] = {}
    for name, uses in [*rows, ("cuda", " ".join(CUDA_USES))]:
        allowed[name] = {name}.union(*(allowed[used] for used in uses.split()))
    return allowed


def wrong_includes(sources: Path, allowed: dict[str, set[str]]) -> Iterator[str]:
    for file in sorted(path for path in sources.rglob("*") if path.is_file()):
        folder = file.relative_to(sources).parts[0]
        if folder not in allowed:
            yield f"{file}: its folder is not in the table"
            continue
        for used in re.findall(r'^#include "(\w+)/', file.read_text(), re.MULTILINE):
            if used in allowed and used not in allowed[folder]:
                yield f"{file}: {folder}/ may not include {used}/"


def symbols(build: Path, folder: str, kinds: str) -> set[str]:
    objects = sorted(build.glob(f"CMakeFiles/fewbits_{folder}.*dir/**/*.o"))
    listing = subprocess.check_output(["nm", "--demangle", *objects], text=True)
    return set(re.findall(rf"^[0-9a-f ]+ [{kinds}] (.+)$", listing, re.MULTILINE))


def wrong_calls(build: Path, allowed: dict[str, set[str]]) -> Iterator[str]:
    folders = [folder for folder in allowed if folder != "cuda"]
    homes = {name: folder for folder in folders for name in symbols(build, folder, "TDRB")}
    for folder in folders:
        for name in sorted(symbols(build, folder, "U")):
            if homes.get(name, folder) not in allowed[folder]:
                yield f"{folder}/ may not use {homes[name]}/, but needs {name}"


def main() -> int:
    allowed = permissions((ROOT / "cmake/folders.cmake").read_text())
    found = [*wrong_includes(ROOT / "src", allowed), *wrong_calls(Path(sys.argv[1]), allowed)]
    print(*found, f"folders: {len(found)} forbidden uses", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
