# thaw-image, which keeps the libraries for archives and file systems out of libthaw.

IMAGE_PACKAGES := libarchive ext2fs com_err jansson libcrypto libseccomp zlib
PACKAGES += $(IMAGE_PACKAGES)
IMAGE_SOURCES := $(wildcard lib/image/*.c)
NOT_IN_ARCHIVES += $(IMAGE_SOURCES)

$(SUPPORT)/thaw-image: $(IMAGE_SOURCES:%.c=$(OBJ)/%.o) $(OBJ)/base.a
	$(LINK) -pie $(inputs) $(call package_libs,$(IMAGE_PACKAGES))
all: $(SUPPORT)/thaw-image

IMAGE_FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/fuzz/%.o,$(filter-out %/main.c,$(IMAGE_SOURCES)))
$(BUILD)/tests/fuzz/image_fuzz: $(IMAGE_FUZZ_OBJECTS)
$(BUILD)/fuzz/lib/image/blob.o: FILE_CFLAGS += -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION

# What the tests put into their images.
IMAGE_TESTS := $(BUILD)/tests/images
$(IMAGE_TESTS)/inspect: $(GUEST_OBJ)/tests/images/inspect.o
	$(LINK) -static -nostdlib $(MUSL_LIB)/crt1.o $< $(MUSL_LIB)/libc.a -lgcc
$(IMAGE_TESTS)/inspect-musl: $(GUEST_OBJ)/tests/images/inspect.o
	$(LINK) -pie -nostdlib -Wl,-dynamic-linker,/lib/ld-musl-$(ARCH).so.1 $(MUSL_LIB)/Scrt1.o $< \
		-L$(MUSL_LIB) -lc -lgcc
$(IMAGE_TESTS)/libc.so:
	$(call show,COPY) cp $(MUSL_LIB)/libc.so $@
e2e-needs: $(addprefix $(IMAGE_TESTS)/,inspect inspect-musl libc.so)
