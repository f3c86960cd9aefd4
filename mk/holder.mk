# thaw-holder. It is the far end of the library's joined handles, so it has the library's insides.

$(SUPPORT)/thaw-holder: $(OBJ)/holder/main.o $(call archives,$(OBJ),holder lib snapshot wire base)
	$(LINK) -pie $(inputs) $(call package_libs,$(LIBTHAW_PACKAGES))
all: $(SUPPORT)/thaw-holder
$(BUILD)/tests/kvm/holder_test: | $(SUPPORT)/thaw-holder
