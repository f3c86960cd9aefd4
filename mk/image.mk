# thaw-image, which keeps the libraries for archives and file systems out of libthaw.

IMAGE_PACKAGES := libarchive ext2fs com_err jansson libcrypto libseccomp zlib
PACKAGES += $(IMAGE_PACKAGES)
IMAGE_LIBS ?= $(call package_libs,$(IMAGE_PACKAGES))

$(SUPPORT)/thaw-image: $(OBJ)/image/main.o $(call archives,$(OBJ),image base)
	$(LINK) -pie $(inputs) $(IMAGE_LIBS)
all: $(SUPPORT)/thaw-image

$(BUILD)/fuzz/image/blob.o: FILE_CFLAGS += -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION

# A recipe that turns a file into the numbers of a C array.
EMBED = $(call show,EMBED) od -An -v -td1 $< | sed 's/[0-9]\+/&,/g' >$@

# libthaw holds the script that builds a Dockerfile in a guest.
generated: $(BUILD)/generated/builder_script.inc
$(BUILD)/generated/builder_script.inc: lib/images/builder.sh
	$(EMBED)

# What the tests put into their images.
IMAGE_TESTS := $(BUILD)/tests/images
$(addprefix $(IMAGE_TESTS)/,inspect effective_user udp_echo): \
		$(IMAGE_TESTS)/%: $(GUEST_OBJ)/tests/images/%.o
	$(LINK) -static -nostdlib $(MUSL_LIB)/crt1.o $< $(MUSL_LIB)/libc.a -lgcc
$(IMAGE_TESTS)/inspect-musl: $(GUEST_OBJ)/tests/images/inspect.o
	$(LINK) -pie -nostdlib -Wl,-dynamic-linker,/lib/ld-musl-$(ARCH).so.1 $(MUSL_LIB)/Scrt1.o $< \
		-L$(MUSL_LIB) -lc -lgcc
$(IMAGE_TESTS)/libc.so:
	$(call show,COPY) cp $(MUSL_LIB)/libc.so $@
e2e-needs: $(addprefix $(IMAGE_TESTS)/,inspect inspect-musl libc.so)
