"""How the build picks its dependencies. Nothing is downloaded."""

import subprocess

from conftest import ROOT

PROJECT = f"""
cmake_minimum_required(VERSION 3.22)
project(probe LANGUAGES CXX)
include({ROOT}/cmake/dependencies.cmake)
fewbits_need(sample 2 libsample-dev owner/sample/v3.tar.gz {"0" * 64})
message("version <${{sample_VERSION}}>, imported <${{imported}}>, missing <${{fewbits_missing}}>")
"""
# As CMake's SameMajorVersion.
VERSION = """
set(PACKAGE_VERSION {0}.0)
if(PACKAGE_FIND_VERSION_MAJOR EQUAL {0})
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
"""


def configure(folder, major):
    package = folder / "prefix" / "share" / "sample"
    package.mkdir(parents=True)
    (package / "sample-config.cmake").write_text("set(imported yes)")
    (package / "sample-config-version.cmake").write_text(VERSION.format(major))
    (folder / "CMakeLists.txt").write_text(PROJECT)
    options = ["-DFEWBITS_FETCH=OFF", f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}"]
    arguments = ["cmake", "-S", folder, "-B", folder / "build", *options]
    return " ".join(subprocess.run(arguments, capture_output=True, text=True).stderr.split())


def test_a_package_that_is_too_old_is_not_imported(tmp_path):
    assert "imported <>, missing <sample:libsample-dev>" in configure(tmp_path, 1)


def test_a_later_major_version_is_taken(tmp_path):
    assert "version <5.0>, imported <yes>, missing <>" in configure(tmp_path, 5)


def test_a_cached_archive_must_have_its_hash(tmp_path):
    (tmp_path / "build" / "downloads").mkdir(parents=True)
    (tmp_path / "build" / "downloads" / "sample-v3.tar.gz").write_bytes(b"")
    assert "has the SHA-256 e3b0c442" in configure(tmp_path, 1)
