# Debian's Docker and Podman, which only the soak installs in a guest.

CONTAINER_PACKAGES := $(BUILD)/tests/container-packages
$(OBJ)/container-packages.stamp: scripts/container_packages.sh $(SUPPORT)/python.ext4 \
		$$(call unless_present,$(CONTAINER_PACKAGES)/Packages)
	$(call show,APT,$(CONTAINER_PACKAGES)) $< $(SUPPORT)/python.ext4 $(CONTAINER_PACKAGES) && touch $@

soak: $(OBJ)/container-packages.stamp
ifeq ($(THAW_SOAK),1)
e2e: $(OBJ)/container-packages.stamp
endif
