# guest-init's fuzzer confines each child, runs no program in it, and collects its coverage.

$(BUILD)/tests/fuzz/guest_requests_fuzz: private TEST_LIBS += \
	-Wl,--wrap=__sanitizer_cov_8bit_counters_init,--wrap=fork,--wrap=execvp,--wrap=_exit
