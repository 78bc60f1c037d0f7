# The build for AArch64 on an x86-64 machine, and its tests, for the Makefile.

ARM_SYSROOT := build/arm/sysroot/.made-$(call digest,tests/arm/create_sysroot.sh)

.PHONY: build-arm test-arm

build-arm: $(ARM_SYSROOT) ## Cross-compile the server and the kernels' tests for AArch64, into build/arm/bin; needs apt
	$(CMAKE) --preset arm --log-level=WARNING
	$(CMAKE) --build build/arm --target backend_test base_test estafet

test-arm: build build-arm $(TEST_PACKAGES) ## Run them on emulated processors; needs qemu-aarch64
	$(PYTHON) -m pytest tests/arm $(PYTEST_ARGS)

$(ARM_SYSROOT): $(BUILD_ENV)
	rm -rf build/arm
	tests/arm/create_sysroot.sh $(@D)
	touch $@
