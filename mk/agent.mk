# Until the core defines what lib/link.h declares.
COMMON_LDFLAGS += $(if $(shell grep -l '^int32_t sandbox_link' lib/*.c),,-Wl,--warn-unresolved-symbols)
