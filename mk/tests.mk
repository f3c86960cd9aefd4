# The test programs. `make tests/unit/NAME_test` builds one and runs it.

CLANG ?= clang
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
TEST_CFLAGS = $(PACKAGE_CFLAGS) -O1 -g -fno-omit-frame-pointer -U_FORTIFY_SOURCE
TEST_LIBS = $(call package_libs,check $(PACKAGES)) $(VMM_LIBS) -lm
ASAN := $(BUILD)/asan
TSAN := $(BUILD)/tsan
FUZZ := $(BUILD)/fuzz
$(eval $(call variant,$(ASAN),$$(CC),$$(TEST_CFLAGS) $(SANITIZE)))
$(eval $(call variant,$(TSAN),$$(CC),$$(TEST_CFLAGS) -fsanitize=thread -Wno-tsan))
$(eval $(call variant,$(FUZZ),$$(CLANG),$$(TEST_CFLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link))

programs = $(patsubst %.c,$(1)/%,$(wildcard $(2)))
UNIT_TESTS := $(call programs,$(BUILD),tests/unit/*_test.c)
KVM_TESTS := $(call programs,$(BUILD),tests/kvm/*_test.c)
THREAD_TESTS := $(call programs,$(TSAN),tests/kvm/*_threads_test.c)
FUZZERS := $(call programs,$(BUILD),tests/fuzz/*_fuzz.c)

# Two programs may use one name for different things, so the folders whose headers a test
# includes are searched first.
included = $(foreach folder,$(FOLDERS),$(if $(filter $(folder)/%,$(1)),$(folder)))
test_folders = $(call included,$(shell sed -n 's|^.include "\(.*\)"|\1|p' $(1).c)) $(CORE_FOLDERS)
test_inputs = $(1)/$(2).o $(call archives,$(1),tests/support $(call test_folders,$(2)))

$(UNIT_TESTS) $(KVM_TESTS): $(BUILD)/%: $$(call test_inputs,$(ASAN),$$*)
	$(LINK) $(SANITIZE) $(inputs) $(TEST_LIBS)
$(FUZZERS): $(BUILD)/%: $$(call test_inputs,$(FUZZ),$$*)
	$(call show,LINK) $(CLANG) $(COMMON_LDFLAGS) -o $@ $(SANITIZE) -fsanitize=fuzzer $(inputs) \
		$(TEST_LIBS)
$(THREAD_TESTS): $(TSAN)/%: $$(call test_inputs,$(TSAN),$$*)
	$(LINK) -fsanitize=thread $(inputs) $(TEST_LIBS)

# The thread tests have a support folder of their own, with the monitor under ThreadSanitizer too.
$(TSAN)/lib/thaw/thaw-vmm: $(TSAN)/vmm/main.o $(call archives,$(TSAN),$(VMM_FOLDERS))
	$(LINK) -fsanitize=thread $(inputs) $(VMM_LIBS)
$(TSAN)/lib/thaw/probe: $(SUPPORT)/probe
	$(call show,COPY) cp $< $@
$(KVM_TESTS): | $(SUPPORT)/thaw-vmm $(SUPPORT)/probe
$(THREAD_TESTS): | $(TSAN)/lib/thaw/thaw-vmm $(TSAN)/lib/thaw/probe

TEST_NAMES := $(patsubst $(BUILD)/%,%,$(UNIT_TESTS) $(KVM_TESTS))
.PHONY: $(TEST_NAMES)
$(TEST_NAMES): %: $(BUILD)/%
	$<

# Running them. A fragment adds what a tier needs with a line such as `e2e-needs: FILE`.

EVERYDAY_TIERS := unit kvm fuzz host compat e2e fleet old-kernel
TIERS := $(EVERYDAY_TIERS) parallel engines frameworks
RUN_TESTS = @THAW_BUILD=$(BUILD) $(PYTHON) scripts/run_tests.py
.PHONY: test soak fuzz e2e $(TIERS:%=test-%) $(TIERS:%=%-needs)
unit-needs: $(UNIT_TESTS)
kvm-needs: $(KVM_TESTS) $(THREAD_TESTS) $(BUILD)/bin/thaw
fuzz-needs: $(FUZZERS)
host-needs compat-needs e2e-needs old-kernel-needs parallel-needs: all $(PYTHON_TOOLS)
old-kernel-needs: $(KVM_TESTS)
$(UNIT_TESTS): | $$(if $$(shell grep -l bzImage tests/unit/$$(@F).c),$(KERNELS))

test soak: $(EVERYDAY_TIERS:%=%-needs)
	$(RUN_TESTS)
soak: $(TIERS:%=%-needs)
soak: export THAW_SOAK := 1
$(TIERS:%=test-%): test-%: %-needs
	$(RUN_TESTS) $*
fuzz: fuzz-needs
	$(RUN_TESTS) fuzz
fuzz: export FUZZ_SECONDS ?= 600

# make e2e T='tests/e2e/test_run.py -k timeout' [AS=UID]. Unless given, AS is make's assembler.
e2e: e2e-needs
	$(RUN_TESTS) $(if $(filter-out as,$(AS)),--user $(AS)) --pytest $(or $(T),tests/e2e)
