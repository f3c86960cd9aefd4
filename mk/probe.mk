# The probe guest.

PROBE_SOURCES := $(wildcard dev/probe/*.c) $(addprefix dev/probe/$(ARCH)/,machine.c start.S)
PROBE_ADDRESS_x86_64 := 0x200000
PROBE_ADDRESS_aarch64 := 0x80200000
PROBE_FLAGS := -O2 -ffreestanding -fno-pic -fno-stack-protector -fno-asynchronous-unwind-tables \
	-mgeneral-regs-only -nostdlib -static \
	$(if $(filter aarch64,$(ARCH)),-mno-outline-atomics) \
	-Wl,-e,start,--build-id=none,-z,noseparate-code,-Ttext-segment=$(PROBE_ADDRESS_$(ARCH))

$(SUPPORT)/probe: $(PROBE_SOURCES) $(wildcard dev/probe/*.h) wire/probe.h
	$(call show,LINK) $(CC) $(LANGUAGE) $(WARNINGS) $(PROBE_FLAGS) -o $@ $(PROBE_SOURCES)

all: $(SUPPORT)/probe
