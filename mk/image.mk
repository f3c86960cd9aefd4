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
