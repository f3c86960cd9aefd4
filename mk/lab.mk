# The lab's own programs and scripts. Its caller's side is part of the CLI.

LAB := $(SUPPORT)/lab
LAB_SCRIPTS := $(addprefix $(LAB)/,machine.sh parts.sh debian.sh)
LAB_FILES := $(LAB_SCRIPTS) $(addprefix $(LAB)/,cache.sh share tsc init-$(DEBIAN_ARCH))
NOT_IN_ARCHIVES += $(wildcard tools/lab/*/*.c)
lab_objects = $(patsubst %.c,$(OBJ)/%.o,$(wildcard tools/lab/$(1)/*.c))

$(LAB_SCRIPTS): $(LAB)/%: tools/lab/%
	$(call show,COPY) cp --remove-destination $< $@
$(LAB)/cache.sh: scripts/cache.sh
	$(call show,COPY) cp --remove-destination $< $@
$(LAB)/share $(LAB)/tsc: $(LAB)/%: $$(call lab_objects,$$*)
	$(LINK) -pie $(inputs)
# Without symbols or an id, so that equal programs share one saved machine.
$(LAB)/init-$(DEBIAN_ARCH): $(call lab_objects,init) $(OBJ)/tools/lab/link.o
	$(LINK) -static -s -Wl,--build-id=none $(inputs)

$(BUILD)/bin/thaw: | $(LAB_FILES)
all: $(LAB_FILES)
