# thaw-gateway.

GATEWAY_PACKAGES += libcares libseccomp

$(BUILD)/tests/kvm/gateway_jail_test: | $(SUPPORT)/thaw-gateway
