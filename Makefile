# The front door: creates the pinned environments, then calls CMake's presets. `make help` lists the targets.

DEFAULT_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
MODEL :=
ARGS :=
PYTEST_ARGS :=
MODULES := $(notdir $(wildcard tests/unit/*))

CMAKE := .env/bin/cmake
CTEST := .env/bin/ctest --output-on-failure --no-tests=error --parallel 2
PYTHON := .env-test/bin/python
E2E := $(PYTHON) -m pytest tests/e2e --numprocesses 2 --dist loadfile
RUFF := .env-test/bin/ruff
sources = $(shell find $(wildcard $(1)) -name '*.$(2)')
CPP_FILES = $(foreach suffix,cpp h cc cu,$(call sources,src tests bench,$(suffix)))

# A stamp is named after what it was made from, so a checkout that only touches a file remakes nothing.
# The folder counts too: a conda environment cannot be moved.
digest = $(firstword $(shell { pwd -P; cat $(1); } | cksum))
BUILD_ENV := .env/.made-$(call digest,environment.yml cmake/xgrammar-source.txt)
CUDA_ENV := .env-cuda/.made-$(call digest,cmake/cuda-environment.yml)
PYTHON_ENV := .env-test/.made-$(call digest,tests/environment.yml)
TEST_PACKAGES := .env-test/.test-packages-$(call digest,tests/requirements.txt tests/requirements-references.txt)
REAL_PACKAGES := .env-test/.real-packages-$(call digest,tests/requirements.txt tests/requirements-real.txt)

# CUDA=1 installs a CUDA compiler, and CUDA=0 builds without. Otherwise it is the one installed before, or the one on
# PATH if that is new enough for the environment's GCC.
CUDA :=
own_nvcc = $(if $(filter 1,$(CUDA))$(wildcard $(CUDA_ENV)),$(CURDIR)/.env-cuda/bin/nvcc)
system_nvcc = $(shell nvcc --version 2>/dev/null | grep -qE 'release (12\.[89]|1[3-9])' && command -v nvcc)
NVCC = $(if $(filter 0,$(CUDA)),,$(or $(own_nvcc),$(system_nvcc)))
CONFIGURE = $(CMAKE) --preset release --log-level=WARNING -DESTAFET_NVCC='$(NVCC)'
TOOLCHAIN := $(BUILD_ENV) $(if $(filter 1,$(CUDA)),$(CUDA_ENV))

# A later model on the command line overrides --model, but one in a config file would not.
config_file = $(patsubst --config=%,%,$(filter --config=%,$(subst --config ,--config=,$(strip $(ARGS)))))
model_in_config = $(if $(config_file),$(shell grep -alsE '^[^[:alnum:]\#]*model[^[:alnum:]_-]*:' $(config_file)))
model = $(or $(MODEL),$(if $(model_in_config),,$(DEFAULT_MODEL)))
names_command = $(filter serve up router bench chat run-batch --version,$(firstword $(ARGS)))

.NOTPARALLEL:
.PHONY: environment build-asan build-tsan build-emulated test-emulated kernel-report gpu-archive
.PHONY: build run build-all test test-real test-asan test-tsan unit-asan unit-tsan bench example-wide lint format clean help

build: $(TOOLCHAIN) ## Build the server, build/bin/estafet; CUDA=1 installs the CUDA compiler if need be
	$(CONFIGURE)
	$(CMAKE) --build build --target estafet

build-emulated: $(TOOLCHAIN) ## Build build/bin/estafet-emulated, whose --device cuda needs no GPU
	$(CONFIGURE)
	$(CMAKE) --build build --target estafet-emulated

run: build ## Serve a model; MODEL=id picks it, and ARGS="..." passes flags or a whole command
	exec build/bin/estafet $(if $(names_command),,serve $(if $(model),--model '$(model)')) $(ARGS)

build-all: build ## Build the tests and benchmarks too
	$(CMAKE) --build build

test: build-all $(TEST_PACKAGES) ## Run the unit and end-to-end tests, which download no model
	$(CTEST) --test-dir build
	$(E2E) $(PYTEST_ARGS)

# The test that is left out waits for 4,000 steps of one token, which outlast its client on the emulator.
test-emulated: build-all $(TEST_PACKAGES) ## Run the CPU's suites for answers, splits, tiers and grammars on the emulated GPU
	ESTAFET_TEST_DEVICE=cuda $(PYTHON) -m pytest --numprocesses 2 --dist loadfile -k 'not dropped_connection' $(PYTEST_ARGS) \
	  $(patsubst %,tests/e2e/test_%.py,same_answer split split_faults tiers structured_output)

kernel-report: build $(CUDA_ENV) ## Show each GPU kernel's registers and instructions, and fail on a spill
	.env/bin/python tools/kernel_report.py build/bin/estafet

gpu-archive: build $(TEST_PACKAGES) ## Pack what tools/gpu_check.py needs on a GPU host into build/gpu-check.tar.xz
	$(CMAKE) --build build --target gpu_test
	$(PYTHON) tools/gpu_archive.py build/gpu-check.tar.xz $(ARGS)

test-real: build-all $(REAL_PACKAGES) ## Run real models and real clients
	$(PYTHON) -m pytest tests/real $(PYTEST_ARGS)

# The transport's tests fork a peer while the log's thread sleeps, which ThreadSanitizer forbids unless told.
unit-tsan test-tsan: export TSAN_OPTIONS += die_after_fork=0 suppressions=$(CURDIR)/tests/tsan-suppressions.txt

build-asan build-tsan: build-%: $(BUILD_ENV) ## Build everything with a sanitizer
	$(CMAKE) --preset $* --log-level=WARNING
	$(CMAKE) --build build/$*

unit-asan unit-tsan: unit-%: $(BUILD_ENV) ## Run the unit tests under it; MODULES="cache net" picks some
	$(CMAKE) --preset $* --log-level=WARNING
	$(CMAKE) --build build/$* --target $(MODULES:=_test)
	$(CTEST) --test-dir build/$* -R '^($(subst $() ,|,$(strip $(MODULES))))$$'

test-asan test-tsan: test-%: build-% unit-% $(TEST_PACKAGES) ## Run the end-to-end tests under it too
	ESTAFET_BIN_DIR=build/$*/bin $(E2E) $(PYTEST_ARGS)

bench: build ## Measure the standard workloads against this machine's ceilings
	build/bin/estafet bench workloads bench/shapes/qwen3-0.6b --load-format dummy --skip-tokenizer-init $(ARGS)

bench-eagle3 bench-embeddings: $(REAL_PACKAGES)
bench-%: build-all $(TEST_PACKAGES) ## Run bench/%.py: split, router, roles, parallel, memory, tiers, speculation, eagle3, embeddings, lora, structured or soak
	PYTHONPATH=tests:tools $(PYTHON) -u bench/$*.py $(ARGS)

example-wide: build $(TEST_PACKAGES) ## Run 32 ranks on four simulated hosts; needs root
	PYTHONPATH=tests:tools $(PYTHON) -u examples/wide_deployment.py

lint: $(TOOLCHAIN) $(TEST_PACKAGES) ## Check formatting, types, the include direction and clang-tidy's rules
	@.env-test/bin/clang-format --dry-run --Werror $(CPP_FILES)
	$(RUFF) format --check .
	$(RUFF) check .
	$(PYTHON) -m mypy --strict $(call sources,tools bench examples,py)
	$(PYTHON) tools/check_includes.py
	$(CONFIGURE)
	$(PYTHON) .env-test/bin/run-clang-tidy -clang-tidy-binary .env-test/bin/clang-tidy -p build -j 2 -quiet

format: $(BUILD_ENV) $(TEST_PACKAGES) ## Format the C++ and the Python
	@.env-test/bin/clang-format -i $(CPP_FILES)
	$(RUFF) check --select I --fix .
	$(RUFF) format .

environment: $(TOOLCHAIN) ## Only create the build environment

clean: ## Remove what was built, and keep the environments
	rm -rf build .mypy_cache .pytest_cache .ruff_cache

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z].*:.*## / { printf "%-22s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)

include deploy/package.mk tests/arm/arm.mk tests/fuzz/fuzz.mk

# Ninja goes by times, and a package's files keep their old ones, so a new toolchain needs a new build.
$(BUILD_ENV):
	@tools/create_environment.sh environment.yml .env
	tools/fetch_xgrammar.sh .env
	rm -rf build
	touch $@

$(CUDA_ENV):
	@tools/create_environment.sh cmake/cuda-environment.yml .env-cuda
	touch $@

$(PYTHON_ENV):
	@tools/create_environment.sh tests/environment.yml .env-test
	touch $@

$(TEST_PACKAGES): $(PYTHON_ENV)
	rm -f .env-test/.*-packages-*
	.env-test/bin/uv pip install --python $(PYTHON) -r tests/requirements.txt
	.env-test/bin/uv pip install --python $(PYTHON) --no-deps -r tests/requirements-references.txt
	touch $@

$(REAL_PACKAGES): $(TEST_PACKAGES)
	rm -f .env-test/.real-packages-*
	.env-test/bin/uv pip install --python $(PYTHON) -r tests/requirements.txt -r tests/requirements-real.txt
	touch $@
