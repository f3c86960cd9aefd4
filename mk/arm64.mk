# `make arm64` cross-builds into $(BUILD)/arm64, and `make test-arm64` tests that in the lab.

ARM64_BUILD := $(BUILD)/arm64
SYSROOT := $(abspath $(ARM64_BUILD))/sysroot
# Debian's cross compiler would prefer a C library of its own, whose version is another.
ARM64_CC = aarch64-linux-gnu-gcc --sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib/aarch64-linux-gnu \
	-nostdinc $(addprefix -idirafter ,$(shell aarch64-linux-gnu-gcc -print-file-name=include) \
	$(SYSROOT)/usr/include/aarch64-linux-gnu $(SYSROOT)/usr/include)
ARM64_MAKE = PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) \
	PKG_CONFIG_LIBDIR=$(SYSROOT)/usr/lib/aarch64-linux-gnu/pkgconfig:$(SYSROOT)/usr/share/pkgconfig \
	$(MAKE) BUILD=$(ARM64_BUILD) CROSS_COMPILE=aarch64-linux-gnu- PKG_CONFIG=pkg-config \
	CC='$(ARM64_CC)' LINUX_INCLUDE=$(SYSROOT)/usr/include \
	MUSL_INCLUDE=$(SYSROOT)/usr/include/aarch64-linux-musl \
	MUSL_LIB=$(SYSROOT)/usr/lib/aarch64-linux-musl

.PHONY: arm64 arm64-sysroot deps-arm64
deps-arm64:
	@scripts/deps.sh gcc-aarch64-linux-gnu

arm64-sysroot:
	@command -v aarch64-linux-gnu-gcc >/dev/null || \
		{ echo "no cross compiler: run 'make deps-arm64'" >&2; exit 1; }
	$(call show,SYSROOT,$(ARM64_BUILD)/sysroot) mkdir -p $(ARM64_BUILD) && \
		scripts/arm64_sysroot.sh $(SYSROOT)

# make arm64 [GOALS=build/arm64/lib/thaw/thaw-vmm]
arm64: arm64-sysroot
	@+$(ARM64_MAKE) $(GOALS)

# A guest program, for a build of either kind.
ifeq ($(ARCH),aarch64)
e2e-needs: $(BUILD)/tests/aarch64/vectors
$(BUILD)/tests/aarch64/vectors: $(OBJ)/tests/aarch64/vectors.o
	$(LINK) -static $(inputs)
endif

.PHONY: test-arm64 test-arm64-short arm64-needs arm64-c-tests arm64-probe-tests lint-arm64
arm64-needs: arm64-sysroot e2e-needs
	@+$(ARM64_MAKE) e2e-needs
# The sanitizers do not work with the lab's page size.
arm64-c-tests: arm64-needs
	@+$(ARM64_MAKE) SANITIZE= THREAD_TESTS= unit-needs kvm-needs
arm64-probe-tests: arm64-needs
	@+$(ARM64_MAKE) SANITIZE= $(addprefix $(ARM64_BUILD)/tests/kvm/,host_kernel_test snapshot_test)
test-arm64: $(if $(T),,arm64-c-tests)
test-arm64-short: arm64-probe-tests
# make test-arm64 [T='tests/e2e/test_files.py -k copy']
test-arm64 test-arm64-short: test-%: arm64-needs
	$(RUN_TESTS) $* $(if $(T),--pytest $(T))

# Without the guest kernel and the root, which take most of the cross build's time.
.PHONY: arm64-programs
arm64-programs: arm64-sysroot
	@+$(ARM64_MAKE) $(addprefix $(ARM64_BUILD)/,bin/thaw lib/thaw/thaw-vmm lib/thaw/probe)

# `make lint` cannot parse the other architecture's files, as it has no headers for them.
lint-arm64: arm64-sysroot
	@+$(ARM64_MAKE) FILE_CFLAGS='--target=aarch64-linux-gnu --sysroot=$(SYSROOT)' \
		$(patsubst %.c,$(ARM64_BUILD)/lint/%.tidy,$(wildcard */aarch64/*.c */*/aarch64/*.c))
