# A program of the end-to-end tests that needs the library's inner parts.

e2e-needs: $(BUILD)/tests/e2e/compare_memory
$(BUILD)/tests/e2e/compare_memory: $(OBJ)/tests/e2e/compare_memory.o \
		$(call archives,$(OBJ),lib snapshot wire base)
	$(LINK) -pie $(inputs) $(call package_libs,$(LIBTHAW_PACKAGES))
