# thaw-server, which `thaw serve` starts, and the SDKs that test it.

SERVER_PACKAGES := jansson libcrypto libmicrohttpd zlib
PACKAGES += $(SERVER_PACKAGES)

$(SUPPORT)/thaw-server: $(OBJ)/tools/server/main.o $(BUILD)/lib/libthaw.so \
		$(call archives,$(OBJ),tools/server tools/common base)
	$(LINK) -pie $(inputs) -L$(BUILD)/lib -lthaw -Wl,-rpath,'$$ORIGIN/..' \
		$(call package_libs,$(SERVER_PACKAGES)) -lm
all: $(SUPPORT)/thaw-server

generated: $(BUILD)/generated/build_steps.inc
$(BUILD)/generated/build_steps.inc: tools/server/build_steps.sh
	$(EMBED)

E2B_SDKS := $(BUILD)/tests/e2b-sdks
host-needs: $(OBJ)/e2b-sdks.stamp
$(OBJ)/e2b-sdks.stamp: tests/e2b/requirements.txt tests/e2b/package-lock.json $(PYTHON_TOOLS) \
		$(call unless_present,$(E2B_SDKS)/.complete)
	$(call show,SDKS,$(E2B_SDKS)) mkdir -p $(dir $(E2B_SDKS)) && \
		scripts/e2b_sdks.sh $(VENV) $(E2B_SDKS) && touch $@
