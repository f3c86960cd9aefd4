# thaw-runtime, the OCI runtime, and the root of the guest in which it makes a container.

RUNTIME_PACKAGES := jansson libseccomp zlib
PACKAGES += $(RUNTIME_PACKAGES)

$(BUILD)/bin/thaw-runtime: $(OBJ)/tools/runtime/main.o $(BUILD)/lib/libthaw.so \
		$(call archives,$(OBJ),tools/runtime tools/common base)
	$(LINK) -pie $(inputs) -L$(BUILD)/lib -lthaw -Wl,-rpath,'$$ORIGIN/../lib' \
		$(call package_libs,$(RUNTIME_PACKAGES))

CONTAINER_ROOT := $(SUPPORT)/container-root
$(GUEST_OBJ)/thaw-container.debug: $(GUEST_OBJ)/guest-init.a $(patsubst %.c,$(GUEST_OBJ)/%.o, \
		$(wildcard guest-init/container/*.c) base/buffer.c base/clock.c base/datagrams.c base/io.c base/splice.c)
	$(GUEST_LINK)
$(CONTAINER_ROOT)/bin/thaw-container: $(GUEST_OBJ)/thaw-container.debug
	$(call show,STRIP) $(OBJCOPY) --strip-all $< $@
# A template is warmed up by running `true`, which so brings this program into its memory.
$(CONTAINER_ROOT)/bin/true: $(CONTAINER_ROOT)/bin/thaw-container
	$(call show,LN) ln -sf thaw-container $@

all: $(BUILD)/bin/thaw-runtime $(CONTAINER_ROOT)/bin/true

# Debian's Podman, Docker and containerd, Kubernetes, and the suites for container runtimes.
ENGINES := $(BUILD)/tests/engines
soak: engines-needs
CONFORMANCE := $(BUILD)/tests/conformance
KUBERNETES := $(BUILD)/tests/kubernetes
.PHONY: test-conformance-short conformance-needs
test-conformance-short: conformance-needs
	$(RUN_TESTS) conformance-short
conformance-needs: all $(PYTHON_TOOLS) $(BUILD)/tests/images/effective_user $(OBJ)/engines.stamp $(OBJ)/conformance.stamp
engines-needs: conformance-needs $(BUILD)/tests/images/udp_echo $(OBJ)/kubernetes.stamp
test-engines: export THAW_SOAK := 1
$(OBJ)/conformance.stamp: scripts/conformance.sh tests/engines/suites/go.sum \
		$(call unless_present,$(CONFORMANCE)/.complete)
	$(call show,GO,$(CONFORMANCE)) $< $(GO) $(CONFORMANCE) && touch $@
$(OBJ)/kubernetes.stamp: scripts/kubernetes.sh $(call unless_present,$(KUBERNETES)/.complete)
	$(call show,CONDA,$(KUBERNETES)) $< $(KUBERNETES) && touch $@
$(OBJ)/engines.stamp: scripts/engines.sh $(call unless_present,$(ENGINES)/.complete) | all
	$(call show,APT,$(ENGINES)) $< $(BUILD)/bin/thaw $(ENGINES) && touch $@

.PHONY: bench-engines
bench-engines: all $(PYTHON_TOOLS) $(OBJ)/engines.stamp
	$(BUILD)/bin/thaw lab --user 0 --clock $(or $(CLOCK),instructions) -- env TMPDIR=/dev/scratch \
		THAW_BUILD=$(BUILD) THAW_SOAK=1 $(VENV)/bin/pytest --quiet --capture=no tests/engines/bench_runtimes.py
