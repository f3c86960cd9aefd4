# thaw-share, the server of a shared folder.

$(SUPPORT)/thaw-share: $(OBJ)/share/main.o $(call archives,$(OBJ),share base)
	$(LINK) -pie $(inputs) $(call package_libs,libseccomp)
all: $(SUPPORT)/thaw-share

# guest-init passes descriptors to its relays. It has no signal handlers, and musl lacks the macro.
$(GUEST_OBJ)/init.debug: $(GUEST_OBJ)/base/io.o $(GUEST_OBJ)/base/clock.o
$(GUEST_OBJ)/base/io.o: FILE_CFLAGS += '-DTEMP_FAILURE_RETRY(call)=(call)'

$(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/share_*_test.c)): | $(SUPPORT)/thaw-share
$(BUILD)/tests/unit/share_library_test: private TEST_LIBS += -Wl,--wrap=thaw_mount_list
$(BUILD)/tests/fuzz/share_fuzz: private TEST_LIBS += \
	-Wl,--wrap=io_send_all,--wrap=inotify_init1,--wrap=fallocate

# pjdfstest and fsx, which only the soak runs.
FS_SUITES := $(BUILD)/tests/fs-suites
soak: $(OBJ)/fs-suites.stamp
e2e-needs: $(if $(THAW_SOAK),$(OBJ)/fs-suites.stamp)
$(OBJ)/fs-suites.stamp: scripts/fs_suites.sh $(call unless_present,$(FS_SUITES)/.complete)
	$(call show,SUITES,$(FS_SUITES)) mkdir -p $(dir $(FS_SUITES)) && $< $(FS_SUITES) && touch $@
