# Fuzzing, for the Makefile.

.PHONY: fuzz

fuzz: $(BUILD_ENV) $(TEST_PACKAGES) ## Run each fuzzer for two minutes; ARGS="--seconds N NAME" picks
	$(CMAKE) --preset fuzz --log-level=WARNING
	$(CMAKE) --build build/fuzz --target fuzzers
	PYTHONPATH=tests/e2e $(PYTHON) tests/fuzz/run.py $(ARGS)
