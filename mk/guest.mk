# What runs inside a sandbox: the kernel, guest-init and the default root file system.

# guest-init is linked with musl, for size. The musl-gcc wrapper can make neither a static PIE nor
# a cross build, so the compiler is pointed at musl's files directly.
MUSL_INCLUDE ?= /usr/include/$(ARCH)-linux-musl
MUSL_LIB ?= /usr/lib/$(ARCH)-linux-musl
LINUX_INCLUDE ?= $(firstword $(wildcard /usr/$(ARCH)-linux-gnu/include) /usr/include)
GUEST_OBJ := $(BUILD)/guest
GUEST_CFLAGS = -Os -g -fno-asynchronous-unwind-tables -nostdinc -isystem $(MUSL_INCLUDE) \
	-isystem $(GUEST_OBJ)/uapi -isystem $(shell $(CC) -print-file-name=include)
$(eval $(call variant,$(GUEST_OBJ),$$(CC),$$(GUEST_CFLAGS)))

# Linux's headers without glibc's, which share their folder.
generated: $(GUEST_OBJ)/uapi
$(GUEST_OBJ)/uapi:
	$(call show,LN) mkdir -p $@ && ln -s $(LINUX_INCLUDE)/linux $(LINUX_INCLUDE)/asm-generic \
		$(firstword $(wildcard $(LINUX_INCLUDE)/$(ARCH)-linux-gnu/asm) $(LINUX_INCLUDE)/asm) $@

GUEST_LINK = $(call show,LINK) $(CC) $(filter-out -pthread,$(COMMON_LDFLAGS)) -o $@ -static-pie \
	-nostdlib $(MUSL_LIB)/rcrt1.o $(MUSL_LIB)/crti.o $(inputs) $(MUSL_LIB)/libc.a -lgcc $(MUSL_LIB)/crtn.o
$(GUEST_OBJ)/init.debug: $(GUEST_OBJ)/guest-init/main.o $(GUEST_OBJ)/guest-init.a \
		$(patsubst %.c,$(GUEST_OBJ)/%.o,base/buffer.c base/splice.c $(wildcard wire/guest*.c))
	$(GUEST_LINK)
$(GUEST_OBJ)/init: $(GUEST_OBJ)/init.debug
	$(call show,STRIP) $(OBJCOPY) --strip-all $< $@

WORKER := $(BUILD)/generated/worker.py
WORKER_BOOTSTRAP := guest-init/thaw_worker/bootstrap.py
generated: $(WORKER)
$(WORKER): scripts/make_worker.py $(WORKER_BOOTSTRAP) \
		$(filter-out $(WORKER_BOOTSTRAP),$(wildcard guest-init/thaw_worker/*.[pj][ys]))
	$(call show,BUNDLE) $(PYTHON) $^ >$@

$(SUPPORT)/initrd.cpio: scripts/make_initrd.py $(GUEST_OBJ)/init $(WORKER)
	$(call show,CPIO) $(PYTHON) $^ >$@

# The scripts link files from the cache, which keep their old dates. So a stamp says when the
# cache was last asked, and a product that has gone missing makes it be asked again.
unless_present = $(if $(filter-out $(wildcard $(1)),$(1)),FORCE)

KERNEL_SRC ?= /usr/src/linux-source-6.12.tar.xz
KERNELS := $(SUPPORT)/kernel $(if $(filter x86_64,$(ARCH)),$(BUILD)/tests/bzImage)
$(KERNELS): $(OBJ)/kernel.stamp ;
$(OBJ)/kernel.stamp: $(wildcard guest-init/kernel/* $(KERNEL_SRC)) $(OBJ)/kernel-source \
		$(call unless_present,$(KERNELS)) $(if $(wildcard $(KERNEL_SRC)/.),FORCE)
	$(call show,KERNEL,$(SUPPORT)/kernel) KERNEL_SRC=$(KERNEL_SRC) CROSS_COMPILE=$(CROSS_COMPILE) \
		guest-init/kernel/build.sh $(ARCH) $(KERNELS) && touch $@
$(OBJ)/kernel-source: FORCE
	$(call remember,$(KERNEL_SRC))

ROOT_IMAGE := $(SUPPORT)/python.ext4
ifdef ROOT_SRC
$(ROOT_IMAGE): $(ROOT_SRC)
	$(call show,COPY) cp --remove-destination --sparse=always $< $@
else
$(ROOT_IMAGE): $(OBJ)/root.stamp ;
endif
$(OBJ)/root.stamp: $(wildcard scripts/*_root.sh) scripts/root_wheels.txt \
		$(call unless_present,$(ROOT_IMAGE))
	$(call show,ROOT,$(ROOT_IMAGE)) scripts/build_root.sh $(ARCH) $(ROOT_IMAGE) && touch $@

all: $(KERNELS) $(ROOT_IMAGE) $(SUPPORT)/initrd.cpio
