# The helpers of `thaw bench`, which need more of the project than thaw.h offers.

BENCH := $(SUPPORT)/bench

$(BENCH)/floor: $(call objects,$(OBJ),dev/bench/floor) $(call archives,$(OBJ),lib $(VMM_FOLDERS))
	$(LINK) -pie $(inputs) $(VMM_LIBS) $(call package_libs,$(LIBTHAW_PACKAGES))

$(BENCH)/peer: $(call objects,$(OBJ),dev/bench/peer) \
		$(call archives,$(OBJ),dev/bench lib wire base)
	$(LINK) -pie $(inputs) $(call package_libs,jansson)

all: $(BENCH)/floor $(BENCH)/peer

.PHONY: bench-check bench-record
bench-check bench-record: all
	@$(PYTHON) scripts/check_bench.py $(BUILD)/bin/thaw dev/bench/instructions.json \
		$(if $(filter bench-record,$@),--record)
