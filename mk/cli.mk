# The command line.

CLI_PACKAGES += jansson

# The man page is made from the help, but kept in the tree, as a cross build cannot run thaw.
.PHONY: manual
manual: $(BUILD)/bin/thaw
	$(call show,MAN,tools/cli/thaw.1) $(PYTHON) scripts/make_manual.py $< tools/cli/thaw.1

# The examples, built as a user would, against the library in $(BUILD).
GO ?= go
EXAMPLE_LDFLAGS = -L$(abspath $(BUILD))/lib -Wl,-rpath,$(abspath $(BUILD))/lib
e2e-needs: $(BUILD)/examples/embed $(BUILD)/examples/go
$(BUILD)/examples/embed: examples/embed.c include/thaw.h | $(BUILD)/lib/libthaw.so
	$(call show,CC) $(CC) -std=c99 $(WARNINGS) -Iinclude -o $@ $< $(EXAMPLE_LDFLAGS) -lthaw
$(BUILD)/examples/go: $(wildcard examples/go/*) include/thaw.h | $(BUILD)/lib/libthaw.so
	$(call show,GO) cd examples/go && CGO_ENABLED=1 CC='$(CC)' CGO_CFLAGS=-I$(CURDIR)/include \
		CGO_LDFLAGS='$(EXAMPLE_LDFLAGS)' GOARCH=$(subst x86_64,amd64,$(subst aarch64,arm64,$(ARCH))) \
		$(GO) build -buildvcs=false -o $(abspath $@) && touch $(abspath $@)
