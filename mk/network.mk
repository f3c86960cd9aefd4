# thaw-gateway.

GATEWAY_PACKAGES += libcares libseccomp

$(BUILD)/tests/kvm/gateway_jail_test $(BUILD)/tests/unit/gateway_death_test: | $(SUPPORT)/thaw-gateway

$(BUILD)/tests/fuzz/gateway_tcp_fuzz: private TEST_LIBS += -Wl,--wrap=dial_start,--wrap=slirp_add_unix
