PYTHON ?= python3
DEVICE ?= cuda

VENV := $(CURDIR)/.venv
SYCL := $(CURDIR)/.toolchain/sycl
INSTALL := -m pip install --quiet --disable-pip-version-check --no-build-isolation --no-deps

.PHONY: demo test test-main test-sycl lint install bench sycl-toolchain test-gpu

demo test-main test-sycl lint install bench: export PATH := $(VENV)/bin:$(PATH):$(SYCL)/bin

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

test: $(VENV)/ready
	$(MAKE) --jobs=2 --output-sync lint install
	$(MAKE) --jobs=2 --output-sync --keep-going test-main test-sycl

test-main:
	pytest -m "not sycl"

# The SYCL runtime brings its own system libraries, so its tests get a process of their own.
test-sycl:
	LD_LIBRARY_PATH=$(SYCL)/lib:$$LD_LIBRARY_PATH OCL_ICD_VENDORS=$(SYCL)/etc/OpenCL/vendors \
		pytest tests/kernels -m sycl -p no:cacheprovider

bench: install
	python benchmarks/cpu.py

sycl-toolchain: $(SYCL)/bin/icpx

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
