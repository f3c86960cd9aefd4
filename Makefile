# `make` builds everything into $(BUILD), which has the layout of an installed prefix.
# docs/development.md lists the other targets and the variables.

BUILD ?= build
PREFIX ?= /usr/local
SUPPORT := $(BUILD)/lib/thaw

ifeq ($(origin CC),default)
CC := $(CROSS_COMPILE)gcc
endif
AR := $(CROSS_COMPILE)ar
OBJCOPY := $(CROSS_COMPILE)objcopy
PKG_CONFIG ?= $(CROSS_COMPILE)pkg-config
PYTHON ?= /usr/bin/python3
CCACHE ?= $(shell command -v ccache)
CCACHE := $(CCACHE)
ARCH ?= $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null || uname -m)))
override ARCH := $(patsubst arm64,aarch64,$(ARCH))

# A -j on the command line wins over this one.
MAKEFLAGS += --no-builtin-rules --no-print-directory $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc))
.DELETE_ON_ERROR:
.SECONDEXPANSION:
.PHONY: all deps demo clean generated check-packages FORCE
all:

# `make V=1` shows whole commands.
show = $(if $(V),,@printf '  %-7s %s\n' $(1) $(or $(2),$@);) mkdir -p $(@D);

CFLAGS ?= -O2 -g
# CI sets WERROR. A newer compiler's new warning must not stop a user's build.
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wformat-security -Wundef $(if $(WERROR),-Werror)
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -I. -Iinclude -I$(BUILD)/generated
COMMON_CFLAGS = $(LANGUAGE) $(WARNINGS) -pthread -fPIC -fvisibility=hidden -ffunction-sections \
	-fdata-sections -fstack-protector-strong -fstack-clash-protection -fdebug-prefix-map=$(CURDIR)=.
COMMON_LDFLAGS := -pthread -Wl,--gc-sections,--as-needed,-z,relro,-z,now,-z,noexecstack
# Before GCC 12, glibc answers the third level with a warning.
FORTIFY := $(shell $(CC) -O2 -Werror -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3 -include features.h \
	-fsyntax-only -x c /dev/null 2>/dev/null && echo 3 || echo 2)
RELEASE_CFLAGS = $(PACKAGE_CFLAGS) -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=$(FORTIFY) $(CPPFLAGS) $(CFLAGS)

# pkg-config names, to which a fragment in mk/ may add.
LIBTHAW_PACKAGES := zlib
CLI_PACKAGES :=
GATEWAY_PACKAGES := slirp openssl
PACKAGES = $(sort $(LIBTHAW_PACKAGES) $(CLI_PACKAGES) $(GATEWAY_PACKAGES))
VMM_LIBS := -lz $(if $(filter aarch64,$(ARCH)),-lfdt)
package_libs = $(if $(strip $(1)),$(shell $(PKG_CONFIG) --libs $(1)))
# Asked once, on first use. As system headers they are spared our warnings.
PACKAGE_CFLAGS = $(eval PACKAGE_CFLAGS := \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(PACKAGES))))$(PACKAGE_CFLAGS)

# Each of these becomes an archive, without its main.c, so a program takes only what it uses.
CORE_FOLDERS := lib gateway share guest-init vmm devices snapshot wire base
FOLDERS := tools/cli tools/mcp tools/server tools/runtime tools/common dev/bench dev/lab image holder $(CORE_FOLDERS)
OTHER_ARCH := $(filter-out $(ARCH),x86_64 aarch64)
# A subfolder that has a main.c is a program of its own.
subfolders = $(1) $(filter-out $(addprefix %/,$(OTHER_ARCH) __pycache__) \
	$(patsubst %/main.c,%,$(wildcard $(1)/*/main.c)),$(patsubst %/.,%,$(wildcard $(1)/*/.)))
sources = $(filter-out $(FOLDERS:=/main.c),$(wildcard $(addsuffix /*.c,$(call subfolders,$(1)))))
objects = $(patsubst %.c,$(1)/%.o,$(call sources,$(2)))
archives = $(patsubst %,$(1)/%.a,$(2))
inputs = -Wl,--start-group $(filter %.o %.a,$^) -Wl,--end-group

# $(call variant,FOLDER,COMPILER,FLAGS): one way to compile the tree. An archive depends on its
# folders too, so that it notices a file's removal.
define variant
$(1)/%.o: %.c Makefile | generated
	$$(call show,CC) $$(CCACHE) $(2) $$(COMMON_CFLAGS) $(3) $$(FILE_CFLAGS) -MMD -MP -c $$< -o $$@
$(call archives,$(1),$(FOLDERS) tests/support): $(1)/%.a: \
		$$$$(call objects,$(1),$$$$*) $$$$(addsuffix /.,$$$$(call subfolders,$$$$*))
	$$(call show,AR) rm -f $$@; $$(AR) qcs $$@ $$(filter %.o,$$^)
endef

OBJ := $(BUILD)/obj
$(eval $(call variant,$(OBJ),$$(CC),$$(RELEASE_CFLAGS)))
LINK = $(call show,LINK) $(CC) $(COMMON_LDFLAGS) $(LDFLAGS) -o $@

# $(call remember,TEXT): a recipe that rewrites its target only when TEXT has changed.
remember = @mkdir -p $(@D); echo '$(1)' | cmp -s - $@ || echo '$(1)' >$@

# Names what is missing before the compiler can stumble over it.
generated: | check-packages
check-packages:
	@missing=$$(for name in $(PACKAGES); do $(PKG_CONFIG) --exists $$name || echo $$name; done); \
	[ -e $(MUSL_LIB)/libc.a ] || missing="$$missing musl (in MUSL_LIB=$(MUSL_LIB))"; \
	[ -z "$$missing" ] || { echo "the development files of these are missing:" $$missing; \
		echo "'make deps' installs them, or says what to supply"; exit 1; } >&2

# The library

SONAME := libthaw.so.1
LIBTHAW_INPUTS = $(call objects,$(OBJ),lib) $(call archives,$(OBJ),snapshot wire base) \
	$(addsuffix /.,$(call subfolders,lib))
SUPPORT_DIR_FLAG = -DTHAW_INSTALLED_SUPPORT_DIR='"$(PREFIX)/lib/thaw"'
COMMON_CFLAGS += $(if $(filter $<,$(PREFIX_USERS)),$(SUPPORT_DIR_FLAG))
PREFIX_USERS := $(shell grep -rls --include='*.c' THAW_INSTALLED_SUPPORT_DIR lib)
$(PREFIX_USERS:%.c=$(OBJ)/%.o): $(OBJ)/prefix
$(OBJ)/prefix: FORCE
	$(call remember,$(PREFIX))

$(BUILD)/lib/$(SONAME): $$(LIBTHAW_INPUTS) mk/libthaw.map
	$(LINK) -shared -Wl,-soname,$(SONAME),--version-script,mk/libthaw.map,-z,nodelete,-z,defs \
		$(inputs) $(call package_libs,$(LIBTHAW_PACKAGES))
$(BUILD)/lib/libthaw.so: $(BUILD)/lib/$(SONAME)
	$(call show,LN) ln -sf $(SONAME) $@

# One object with its inner names made local, so that they cannot clash with a caller's.
$(BUILD)/lib/libthaw.a: $$(LIBTHAW_INPUTS)
	$(call show,AR) $(CC) -r -nostdlib -o $(OBJ)/libthaw.o $(inputs) && \
		$(OBJCOPY) --localize-hidden $(OBJ)/libthaw.o && rm -f $@ && $(AR) qcs $@ $(OBJ)/libthaw.o

# The programs

$(BUILD)/bin/thaw: $(OBJ)/tools/cli/main.o $(BUILD)/lib/libthaw.so \
		$(call archives,$(OBJ),tools/cli tools/mcp dev/bench dev/lab tools/common base)
	$(LINK) -pie $(inputs) -L$(BUILD)/lib -lthaw -Wl,-rpath,'$$ORIGIN/../lib' \
		$(call package_libs,$(CLI_PACKAGES)) -lm

VMM_FOLDERS := vmm devices snapshot wire base
$(SUPPORT)/thaw-vmm: $(OBJ)/vmm/main.o $(call archives,$(OBJ),$(VMM_FOLDERS))
	$(LINK) -static-pie $(inputs) $(VMM_LIBS)

$(SUPPORT)/thaw-gateway: $(OBJ)/gateway/main.o $(call archives,$(OBJ),gateway wire base)
	$(LINK) -pie $(inputs) $(call package_libs,$(GATEWAY_PACKAGES))

all: $(BUILD)/lib/libthaw.so $(BUILD)/lib/libthaw.a $(BUILD)/bin/thaw $(SUPPORT)/thaw-vmm \
	$(SUPPORT)/thaw-gateway

deps:
	@scripts/deps.sh

# A second make, since this one looked for its tools before they were installed.
demo:
	@scripts/deps.sh --to-build
	@$(MAKE) all
	@PYTHONPATH=tools/python THAW_LIBRARY=$(BUILD)/lib/libthaw.so $(PYTHON) scripts/demo.py

clean:
	rm -rf $(BUILD)

include $(sort $(wildcard mk/*.mk))
-include $(shell find $(BUILD) -name '*.d' -type f 2>/dev/null)
