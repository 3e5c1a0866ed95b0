#!/usr/bin/env bash
# Prints the path of ggml's libggml-base, a peer of the benchmark, installing it from conda-forge if
# need be. Without micromamba it prints nothing.
set -euo pipefail

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/fewbits/ggml
library=$prefix/lib/libggml-base.so
if [ ! -e "$library" ]; then
  command -v micromamba >/dev/null || exit 0
  # This library needs none of the package's dependencies, which are several hundred MB.
  micromamba create -y -q -p "$prefix" -c conda-forge --no-deps 'llama.cpp=9222=cpu*' >&2
fi
echo "$library"
