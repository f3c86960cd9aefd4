# `make dist`: a .deb, a wheel and a tarball that need nothing of their host but its glibc.

DIST := $(BUILD)/dist
OLDEST_GLIBC := 2.35

.PHONY: dist dist-for-tests portable-packages
dist: $(PYTHON_TOOLS)
	@$(MAKE) BUILD=$(BUILD)/portable PREFIX=/usr PORTABLE=1 DIST=$(DIST) DIST_VENV=$(VENV) \
		portable-packages

# The tests' copies are unpacked here, since that is slow inside the lab.
UNPACKED := $(BUILD)/tests/portable
soak: dist-for-tests
dist-for-tests: dist
	@rm -rf $(UNPACKED) && mkdir -p $(UNPACKED)/tarball
	@tar -xf $(DIST)/*.tar.gz -C $(UNPACKED)/tarball --strip-components=1
	@dpkg-deb --extract $(DIST)/*.deb $(UNPACKED)/deb
	@$(VENV)/bin/pip install --quiet --no-index --target $(UNPACKED)/wheel $(DIST)/*.whl

ifdef PORTABLE
# An RPATH, unlike a RUNPATH, also holds for the libraries' own libraries.
BUNDLED := -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/libs:$$ORIGIN/../libs:$$ORIGIN/../lib/thaw/libs'
LDFLAGS = -s $(BUNDLED)
# glibc crashes at the start of a static program that has one.
$(SUPPORT)/thaw-vmm: private LDFLAGS = -s
# The shared libarchive needs a newer glibc, and brings 35 MB of XML and Unicode libraries.
IMAGE_LIBS = -l:libarchive.a -l:libzstd.so.1 -l:liblzma.so.5 -l:libbz2.so.1.0 -l:libacl.so.1 \
	$(call package_libs,$(filter-out libarchive,$(IMAGE_PACKAGES)))

portable-packages: all
	$(call show,BUNDLE,$(SUPPORT)/libs) scripts/bundle_libraries.sh $(BUILD) $(OLDEST_GLIBC)
	$(call show,DIST,$(DIST)) scripts/make_dist.sh $(BUILD) $(VERSION) $(ARCH) $(OLDEST_GLIBC) \
		$(DIST_VENV) $(DIST)
endif
