# The command line.

CLI_PACKAGES += jansson
