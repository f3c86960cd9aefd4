# thaw-share, the server of a shared folder.

$(SUPPORT)/thaw-share: $(OBJ)/share/main.o $(call archives,$(OBJ),share base)
	$(LINK) -pie $(inputs) $(call package_libs,libseccomp)
all: $(SUPPORT)/thaw-share

# guest-init passes descriptors to its relays. It has no signal handlers, and musl lacks the macro.
$(GUEST_OBJ)/init.debug: $(GUEST_OBJ)/base/io.o $(GUEST_OBJ)/base/clock.o
$(GUEST_OBJ)/base/io.o: FILE_CFLAGS += '-DTEMP_FAILURE_RETRY(call)=(call)'
