# Every target sets up what it needs: system packages, a Python environment in build/venv, a build.

PYTHON ?= python3
CMAKE_OPTIONS ?=
FUZZ_SECONDS ?= 600
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

VENV := $(CURDIR)/build/venv
RUN := PYTHONPATH="$(CURDIR)/build/dev/python" PATH="$(CURDIR)/build/dev:$(VENV)/bin:$$PATH"
CXX_FILES = $(shell git ls-files -co --exclude-standard '*.cpp' '*.hpp' '*.cu')

.NOTPARALLEL:
.PHONY: help demo test lint format stubs test-sanitize test-install test-exhaustive test-arm \
        compile-cuda test-cuda bench bench-cuda calibrate fuzz wheel clean packages configure package

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "%-16s %s\n", $$1, $$2}'

demo: package ## Run the standard layer in FP16 and FP8, then diagnose four kernels
	build/dev/fewbits mlp --operands fp16
	build/dev/fewbits mlp --operands e4m3fn@auto
	$(RUN) python examples/diagnose_demo.py build/demo
	$(RUN) python examples/attention_demo.py build/demo

test: configure build/venv/test.done ## Run the C++ and Python tests
	cmake --build --preset dev
	ctest --preset dev -j $(JOBS)
	$(RUN) pytest -q -rs -n $(JOBS) --dist loadfile

lint: package build/venv/test.done build/venv/lint.done ## Run clang-format, clang-tidy, ruff and mypy
	$(RUN) python tools/check_folders.py build/dev
	@$(RUN) clang-format --dry-run --Werror $(CXX_FILES)
	@# Two classes of one name in different headers would link, and then crash.
	@! grep -rhoE '^(struct|class) \w+ [:{]' src --include='*.hpp' | cut -d' ' -f2 | sort | uniq -d \
	  | sed 's/^/defined in two headers: /' | grep .
	$(RUN) ruff format --check
	$(RUN) ruff check
	$(RUN) mypy
	$(RUN) python tools/tidy.py build/dev

format: build/venv/lint.done ## Format the sources
	@$(RUN) clang-format -i $(CXX_FILES)
	$(RUN) ruff format

stubs: package ## Write the native module's type stubs again
	$(RUN) python -m nanobind.stubgen -q -P -m fewbits._core -o python/fewbits/_core.pyi

test-sanitize: packages ## Run the C++ tests under ASan and UBSan
	cmake --preset sanitize $(CMAKE_OPTIONS)
	cmake --build --preset sanitize
	ctest --preset sanitize -j $(JOBS)

wheel: packages build/venv/wheel.done ## Build an sdist, and a wheel that carries its libraries, in dist/
	rm -rf build/dist
	$(RUN) python -m build --no-isolation --sdist -o dist
	$(RUN) python -m build --no-isolation --wheel -o build/dist -C build-dir=build/wheel \
	  $(addprefix -C cmake.args=,$(CMAKE_OPTIONS))
	$(RUN) auditwheel repair -w dist build/dist/*.whl

test-install: package wheel ## Use the wheel and the CMake package outside the checkout
	tests/install.sh "$(PYTHON)" wheel cmake

test-exhaustive: package build/venv/test.done ## Sweep all 2^32 float32 inputs through the casts and activations
	cmake --build --preset dev --target exhaustive
	set -e; for sweep in build/dev/tests/exhaustive_*; do $$sweep; done
	$(RUN) pytest -q -m large

test-arm: packages ## Cross-compile for AArch64, and run the C++ tests under qemu-user
	tools/test-arm.sh $(CMAKE_OPTIONS)

calibrate: package ## Count false alarms and misses on 11,000 random kernels; needs PyTorch
	$(RUN) python tools/calibrate.py

fuzz: package build/venv/test.done ## Fuzz each parser for FUZZ_SECONDS (600)
	$(RUN) tools/fuzz.sh $(FUZZ_SECONDS)

bench: package build/venv/bench.done ## Time fewbits beside its peers; ONLY=word picks jobs
	cmake --build --preset dev --target fma_peak
	GGML_LIBRARY="$${GGML_LIBRARY:-$$(tools/install-ggml.sh)}" $(RUN) python bench/run.py $(ONLY)

compile-cuda: build/venv/build.done ## Compile the CUDA back end, its module and its tests; needs no GPU
	cmake --preset cuda -DFEWBITS_PYTHON=ON -DPython_EXECUTABLE="$(VENV)/bin/python" $(CMAKE_OPTIONS)
	cmake --build --preset cuda --target cuda_programs

test-cuda: ## Check the CUDA back end and the device models on a GPU; installs nothing
	cmake --preset cuda -DFEWBITS_PYTHON=OFF $(CMAKE_OPTIONS)
	cmake --build --preset cuda
	ctest --preset cuda

bench-cuda: compile-cuda ## Time the CUDA casts beside PyTorch's and a device-to-device copy
	cmake --build --preset cuda --target _core
	PYTHONPATH=build/cuda/python $(VENV)/bin/python bench/gpu.py

clean: ## Remove everything that was built
	rm -rf build dist

packages:
	@tools/install-packages.sh

configure: build/venv/build.done
	cmake --preset dev -DPython_EXECUTABLE="$(VENV)/bin/python" --log-level=WARNING $(CMAKE_OPTIONS)

package: configure
	cmake --build --preset dev --target fewbits_command _core

# The environment sees the packages of $(PYTHON), such as PyTorch, but has a NumPy of its own.
build/venv/pyvenv.cfg: | packages
	$(PYTHON) -m venv --system-site-packages build/venv
	build/venv/bin/python -m pip install -q --ignore-installed 'pip>=25.1' numpy || (rm $@; false)

build/venv/%.done: pyproject.toml | build/venv/pyvenv.cfg
	build/venv/bin/python -m pip install -q --group $*
	@touch $@
