PYTHON ?= python3
DEVICE ?= cuda

VENV := $(CURDIR)/.venv
SYCL := $(CURDIR)/.toolchain/sycl
OTHER := $(CURDIR)/.toolchain/other
INSTALL := -m pip install --quiet --disable-pip-version-check --no-build-isolation --no-deps
SIDE_TESTS := tests/shapes tests/project
WORKFLOWS := $(wildcard .github/workflows/* examples/*/.github/workflows/*)

.PHONY: demo test test-main test-side lint docs install bench toolchain test-gpu

demo test-main test-side lint docs install bench: export PATH := $(VENV)/bin:$(PATH):$(SYCL)/bin

$(VENV)/ready: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

# The demo runs on the CPU, so it does not wait for the GPU modules to compile.
demo: $(VENV)/ready
	PYTEST_TORCH_CUDA=OFF PYTEST_TORCH_XPU=OFF python $(INSTALL) -Cbuild-dir=build/demo -e .
	pytest examples/gpt2_attention -k from_config --capture=no --torch-device=cpu --torch-require-native

install: $(VENV)/ready
	python $(INSTALL) -Cbuild-dir=build/dev -e .

lint: $(VENV)/ready
	ruff check .
	ruff format --check .
	mypy
	PYTHONPATH=python lint-imports
	clang-format --dry-run --Werror csrc/*/* tests/kernels/*.cpp
	$(if $(wildcard $(OTHER)/bin/actionlint),$(OTHER)/bin/actionlint $(WORKFLOWS))

docs: $(VENV)/ready
	mkdocs build --strict

test: $(VENV)/ready
	$(MAKE) --jobs=2 --output-sync install lint docs
	$(MAKE) --jobs=2 --output-sync --keep-going test-main test-side

test-main:
	pytest -m "not sycl" $(addprefix --ignore=,$(SIDE_TESTS))

# On a second core. The SYCL runtime brings its own system libraries, so it gets a process of its own.
test-side:
	LD_LIBRARY_PATH=$(SYCL)/lib:$$LD_LIBRARY_PATH OCL_ICD_VENDORS=$(SYCL)/etc/OpenCL/vendors \
		pytest tests/kernels -m sycl -p no:cacheprovider
	OTHER_PYTHON=$(wildcard $(OTHER)/bin/python) pytest $(SIDE_TESTS) -p no:cacheprovider

bench: install
	python benchmarks/cpu.py

toolchain: $(SYCL)/bin/icpx $(OTHER)/bin/actionlint

# Also a Python of another version, with torch but without this package, for the shape checker.
$(OTHER)/bin/actionlint:
	micromamba create --yes --quiet --prefix $(OTHER) --channel conda-forge \
		actionlint python=3.13 pytorch-cpu jaxtyping

$(SYCL)/bin/icpx:
	micromamba create --yes --quiet --prefix $(SYCL) --channel conda-forge \
		dpcpp_linux-64=2025.3 intel-opencl-rt=2025.3

# Offline, with the torch and the build tools of the current environment, which it leaves unchanged.
GPU_TEST_FILES = $(shell grep -rl --include='test_*.py' --exclude-dir=kernels mark.gpu tests)
GPU_TESTS = $(PYTHON) -m pytest tests/kernels $(GPU_TEST_FILES) -q -m gpu -k "not $(if $(filter cuda,$(DEVICE)),xpu,cuda)"
SANITIZE := PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --kernel-name kns=2pt3gpu
SANITIZED_TESTS := $(PYTHON) -m pytest -q $(foreach test,\
	test_against_oracle.py::test_many_pairs_in_one_call \
	test_capture.py::test_over_dtypes_sizes_and_alignments \
	test_agreement_sums.py::test_over_dtypes_strides_and_ties,"tests/kernels/$(test)[cuda]")

test-gpu: export PYTHONPATH := $(CURDIR)/build/gpu/site:$(PYTHONPATH)
test-gpu:
	$(PYTHON) $(INSTALL) --upgrade --target build/gpu/site -Cbuild-dir=build/gpu/cmake .
	$(PYTHON) -c "import torch; assert torch.$(DEVICE).is_available(), 'no $(DEVICE) device'"
	$(GPU_TESTS)
ifeq ($(DEVICE),cuda)
	$(SANITIZE) --tool memcheck $(SANITIZED_TESTS)
	$(SANITIZE) --tool racecheck $(SANITIZED_TESTS)
endif
	$(PYTHON) benchmarks/gpu.py $(DEVICE)
	$(PYTHON) benchmarks/bootstrap.py $(DEVICE)
