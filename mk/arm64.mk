# `make arm64` cross-builds into $(BUILD)/arm64, and `make test-arm64` tests that in the lab.

ARM64_BUILD := $(BUILD)/arm64
SYSROOT := $(abspath $(ARM64_BUILD))/sysroot
ARM64_MAKE = PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) \
	PKG_CONFIG_LIBDIR=$(SYSROOT)/usr/lib/aarch64-linux-gnu/pkgconfig:$(SYSROOT)/usr/share/pkgconfig \
	$(MAKE) BUILD=$(ARM64_BUILD) CROSS_COMPILE=aarch64-linux-gnu- PKG_CONFIG=pkg-config \
	CC='aarch64-linux-gnu-gcc --sysroot=$(SYSROOT)' \
	MUSL_INCLUDE=$(SYSROOT)/usr/include/aarch64-linux-musl \
	MUSL_LIB=$(SYSROOT)/usr/lib/aarch64-linux-musl

.PHONY: arm64 arm64-sysroot
arm64-sysroot:
	$(call show,SYSROOT,$(ARM64_BUILD)/sysroot) mkdir -p $(ARM64_BUILD) && \
		scripts/arm64_sysroot.sh $(SYSROOT)

# make arm64 [GOALS=build/arm64/lib/thaw/thaw-vmm]
arm64: arm64-sysroot
	@+$(ARM64_MAKE) $(GOALS)
