# The helpers of `thaw bench`, which need more of the project than thaw.h offers.

BENCH := $(SUPPORT)/bench
bench_objects = $(patsubst %.c,$(OBJ)/%.o,$(wildcard bench/$(1)/*.c))

$(BENCH)/floor: $(call bench_objects,floor) $(call archives,$(OBJ),lib $(VMM_FOLDERS))
	$(LINK) -pie $(inputs) $(VMM_LIBS) $(call package_libs,$(LIBTHAW_PACKAGES))

# It takes the library's client of guest-init from the archive, and stands in for the rest.
$(BENCH)/peer: $(call bench_objects,peer) $(call archives,$(OBJ),tools lib base)
	$(LINK) -pie $(inputs) $(call package_libs,jansson)

all: $(BENCH)/floor $(BENCH)/peer
