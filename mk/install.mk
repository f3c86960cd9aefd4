# `make install`, `make uninstall` and `make deb`.

VERSION := $(shell sed -n 's/^.define THAW_VERSION "\(.*\)"/\1/p' include/thaw.h)
DEBIAN_ARCH := $(subst x86_64,amd64,$(subst aarch64,arm64,$(ARCH)))
DEB := $(BUILD)/thaw_$(VERSION)_$(DEBIAN_ARCH).deb
.PHONY: install uninstall deb installed-for-tests deb-for-tests

all: $(OBJ)/thaw.pc
$(OBJ)/thaw.pc: mk/thaw.pc.in $(OBJ)/prefix include/thaw.h $(wildcard mk/*.mk)
	$(call show,SED) sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@VERSION@|$(VERSION)|' \
		-e 's|@LIBS@|$(call package_libs,$(LIBTHAW_PACKAGES))|' $< >$@

install: all
uninstall install:
	$(call show,$@,'$(DESTDIR)$(PREFIX)') scripts/install.sh $@ $(BUILD) '$(PREFIX)' '$(DESTDIR)'

# A build of its own, because the prefix is compiled into the library.
deb:
	@$(MAKE) BUILD=$(BUILD)/deb PREFIX=/usr all
	$(call show,DEB,$(DEB)) CROSS_COMPILE=$(CROSS_COMPILE) \
		scripts/make_deb.sh $(BUILD)/deb $(VERSION) $(DEBIAN_ARCH) $(DEB)

# The tests' copies are made here, since copying them inside the lab is slow.
test soak test-e2e: installed-for-tests
e2e: $(if $(T),$(if $(findstring install,$(T)),installed-for-tests),installed-for-tests)
installed-for-tests: all
	@scripts/install.sh install $(BUILD) /installed $(BUILD)/tests
soak: deb-for-tests
deb-for-tests: deb
	@rm -rf $(BUILD)/tests/from-deb && dpkg-deb --extract $(DEB) $(BUILD)/tests/from-deb
