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
CPP_FILES = $(call sources,src tests bench,cpp) $(call sources,src tests bench,h)

# A stamp is named after what it was made from, so a checkout that only touches a file remakes nothing.
# The folder counts too: a conda environment cannot be moved.
digest = $(firstword $(shell { pwd -P; cat $(1); } | cksum))
BUILD_ENV := .env/.made-$(call digest,environment.yml cmake/xgrammar-source.txt)
PYTHON_ENV := .env-test/.made-$(call digest,tests/environment.yml)
TEST_PACKAGES := .env-test/.test-packages-$(call digest,tests/requirements.txt)
REAL_PACKAGES := .env-test/.real-packages-$(call digest,tests/requirements.txt tests/requirements-real.txt)

# A later model on the command line overrides --model, but one in a config file would not.
config_file = $(patsubst --config=%,%,$(filter --config=%,$(subst --config ,--config=,$(strip $(ARGS)))))
model_in_config = $(if $(config_file),$(shell grep -alsE '^[^[:alnum:]\#]*model[^[:alnum:]_-]*:' $(config_file)))
model = $(or $(MODEL),$(if $(model_in_config),,$(DEFAULT_MODEL)))
names_command = $(filter serve up router bench chat run-batch --version,$(firstword $(ARGS)))

.NOTPARALLEL:
.PHONY: environment build-asan build-tsan
.PHONY: build run build-all test test-real test-asan test-tsan unit-asan unit-tsan bench example-wide lint format clean help

build: $(BUILD_ENV) ## Build the server, build/bin/estafet
	$(CMAKE) --preset release --log-level=WARNING
	$(CMAKE) --build build --target estafet

run: build ## Serve a model; MODEL=id picks it, and ARGS="..." passes flags or a whole command
	exec build/bin/estafet $(if $(names_command),,serve $(if $(model),--model '$(model)')) $(ARGS)

build-all: build ## Build the tests and benchmarks too
	$(CMAKE) --build build

test: build-all $(TEST_PACKAGES) ## Run the unit and end-to-end tests, which download no model
	$(CTEST) --test-dir build
	$(E2E) $(PYTEST_ARGS)

test-real: build-all $(REAL_PACKAGES) ## Run real models and real clients
	$(PYTHON) -m pytest tests/real $(PYTEST_ARGS)

unit-tsan test-tsan: export TSAN_OPTIONS += suppressions=$(CURDIR)/tests/tsan-suppressions.txt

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

bench-%: build-all $(TEST_PACKAGES) ## Run bench/%.py: split, router, parallel, tiers, speculation, structured or soak
	PYTHONPATH=tests:tools $(PYTHON) -u bench/$*.py $(ARGS)

example-wide: build $(TEST_PACKAGES) ## Run 32 ranks on four simulated hosts; needs root
	PYTHONPATH=tests:tools $(PYTHON) -u examples/wide_deployment.py

lint: $(BUILD_ENV) $(TEST_PACKAGES) ## Check formatting, types, the include direction and clang-tidy's rules
	@.env-test/bin/clang-format --dry-run --Werror $(CPP_FILES)
	$(RUFF) format --check .
	$(RUFF) check .
	$(PYTHON) -m mypy --strict $(call sources,tools bench examples,py)
	$(PYTHON) tools/check_includes.py
	$(CMAKE) --preset release --log-level=WARNING
	$(PYTHON) .env-test/bin/run-clang-tidy -clang-tidy-binary .env-test/bin/clang-tidy -p build -j 2 -quiet

format: $(BUILD_ENV) $(TEST_PACKAGES) ## Format the C++ and the Python
	@.env-test/bin/clang-format -i $(CPP_FILES)
	$(RUFF) check --select I --fix .
	$(RUFF) format .

environment: $(BUILD_ENV) ## Only create the build environment

clean: ## Remove what was built, and keep the environments
	rm -rf build .mypy_cache .pytest_cache .ruff_cache

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z].*:.*## / { printf "%-22s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)

include deploy/package.mk tests/fuzz/fuzz.mk

# Ninja goes by times, and a package's files keep their old ones, so a new toolchain needs a new build.
$(BUILD_ENV):
	@tools/create_environment.sh environment.yml .env
	tools/fetch_xgrammar.sh .env
	rm -rf build
	touch $@

$(PYTHON_ENV):
	@tools/create_environment.sh tests/environment.yml .env-test
	touch $@

$(TEST_PACKAGES): $(PYTHON_ENV)
	rm -f .env-test/.*-packages-*
	.env-test/bin/uv pip install --python $(PYTHON) -r tests/requirements.txt
	touch $@

$(REAL_PACKAGES): $(TEST_PACKAGES)
	rm -f .env-test/.real-packages-*
	.env-test/bin/uv pip install --python $(PYTHON) -r tests/requirements.txt -r tests/requirements-real.txt
	touch $@
