# The monitor's seccomp filter is compiled here, so that a start only has to load it.

BUILD_CC ?= gcc
FILTER_GENERATOR := $(BUILD)/generated/generate-filter

$(FILTER_GENERATOR): vmm/filter/main.c vmm/jail.h snapshot/private_pages.h
	$(call show,CC) $(BUILD_CC) $(LANGUAGE) $(WARNINGS) -o $@ $< -lseccomp
$(BUILD)/generated/monitor_filter.inc: $(FILTER_GENERATOR)
	$(call show,BPF) $< $(ARCH) >$@
$(BUILD)/generated/sanitized_filter.inc: $(FILTER_GENERATOR)
	$(call show,BPF) $< $(ARCH) sanitized >$@
generated: $(BUILD)/generated/monitor_filter.inc $(BUILD)/generated/sanitized_filter.inc

$(BUILD)/tests/unit/jail_test: | $(SUPPORT)/thaw-vmm
host-needs: $(BUILD)/tests/unit/jail_test
