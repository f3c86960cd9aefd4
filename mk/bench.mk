# The helpers of `thaw bench`, which need more of the project than thaw.h offers.

BENCH := $(SUPPORT)/bench
bench_objects = $(patsubst %.c,$(OBJ)/%.o,$(wildcard bench/$(1)/*.c))

$(BENCH)/floor: $(call bench_objects,floor) $(call archives,$(OBJ),lib $(VMM_FOLDERS))
	$(LINK) -pie $(inputs) $(VMM_LIBS) $(call package_libs,$(LIBTHAW_PACKAGES))

all: $(BENCH)/floor
