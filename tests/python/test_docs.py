"""The examples in the README and the docs are run, and must print what the page shows.

An `output` block shows what the `python` block before it prints. `...` stands for any text.
"""

import doctest
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def pages_with(*languages):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, *languages)], ids=lambda page: page.name
    )


def assert_shows(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), f"it prints:\n{printed}"


@pages_with("python", "console")
def test_examples_run(page, tmp_path, monkeypatch, capsys, require):
    if "import torch" in page.read_text():
        require("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(ROOT / "build" / "dev"), prepend=":")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    namespace, printed = {}, ""
    for language, text in blocks(page, "python", "console", "output"):
        if language == "python":
            exec(compile(text, str(page), "exec"), namespace)
            printed = capsys.readouterr().out
        if language == "output":
            assert_shows(text, printed)
        for session in re.split(r"^\$ ", text.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
            line, _, shown = session.partition("\n")
            result = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=120)
            assert result.returncode in (0, 1), f"{line}\n{result.stderr}"
            assert not result.stderr, line
            if shown.strip():
                assert_shows(shown, result.stdout)


def test_cpp_examples_compile(tmp_path):
    examples = [text for page in PAGES for _, text in blocks(page, "cpp")]
    assert examples
    source = tmp_path / "examples.cpp"
    source.write_text(
        "#include <fewbits/fewbits.hpp>\n#include <iostream>\n#include <vector>\n"
        + "".join(f"void example{i}() {{\n{text}}}\n" for i, text in enumerate(examples))
    )
    subprocess.run(
        ["c++", "-std=c++20", "-fsyntax-only", "-I", ROOT / "include", source], check=True
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_stubs_are_current(python, tmp_path):
    python(
        "-m", "nanobind.stubgen", "-q", "-P", "-m", "fewbits._core", "-o", tmp_path / "_core.pyi"
    )
    stored = (ROOT / "python" / "fewbits" / "_core.pyi").read_text()
    assert (tmp_path / "_core.pyi").read_text() == stored, "run `make stubs`"
