# thaw-gateway.

GATEWAY_PACKAGES += libcares libseccomp
