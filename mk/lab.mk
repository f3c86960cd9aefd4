# The lab's own programs and scripts. Its caller's side is part of the CLI.

LAB := $(SUPPORT)/lab
LAB_SCRIPTS := $(addprefix $(LAB)/,machine.sh parts.sh debian.sh)
LAB_FILES := $(LAB_SCRIPTS) $(addprefix $(LAB)/,cache.sh keeper share tsc init-$(DEBIAN_ARCH))

$(LAB_SCRIPTS): $(LAB)/%: dev/lab/%
	$(call show,COPY) cp --remove-destination $< $@
$(LAB)/cache.sh: scripts/cache.sh
	$(call show,COPY) cp --remove-destination $< $@
$(LAB)/share $(LAB)/tsc: $(LAB)/%: $$(call objects,$(OBJ),dev/lab/$$*)
	$(LINK) -pie $(inputs)
$(LAB)/keeper: $(call objects,$(OBJ),dev/lab/keeper) $(call archives,$(OBJ),dev/lab base)
	$(LINK) -pie $(inputs)
# Without symbols or an id, so that equal programs share one saved machine.
$(LAB)/init-$(DEBIAN_ARCH): $(call objects,$(OBJ),dev/lab/init) \
		$(call archives,$(OBJ),dev/lab base)
	$(LINK) -static -s -Wl,--build-id=none $(inputs)

$(BUILD)/bin/thaw: | $(LAB_FILES)
all: $(LAB_FILES)
