# The agent frameworks that test thaw's adapters and its E2B server. Their pins conflict, so each
# list in tests/frameworks/requirements/ gets a virtual environment of its own.

FRAMEWORKS := $(BUILD)/tests/frameworks
# Harbor needs Python 3.12, which Debian 12 lacks.
HARBOR_PYTHON ?= $(firstword $(shell command -v python3.12 python3.13 python3.14) $(PYTHON))

framework_python = $(if $(filter harbor,$*),$(HARBOR_PYTHON),$(PYTHON))
$(OBJ)/frameworks/%.stamp: tests/frameworks/requirements/%.txt \
		$$(call unless_present,$(FRAMEWORKS)/$$*/.complete)
	$(call show,VENV,$(FRAMEWORKS)/$*) mkdir -p $(FRAMEWORKS) && \
		scripts/python_tools.sh $(framework_python) $(FRAMEWORKS)/$* $< && touch $@

# Inspect finds the provider by the package's entry point.
$(FRAMEWORKS)/metadata/thaw.egg-info/PKG-INFO: pyproject.toml $(PYTHON_TOOLS)
	$(call show,EGG,$(@D)) $(VENV)/bin/python -W ignore setup.py --quiet egg_info \
		--egg-base $(FRAMEWORKS)/metadata && touch $@

E2B_FRAMEWORKS := $(OBJ)/frameworks/smolagents.stamp $(OBJ)/frameworks/openai-agents.stamp
soak: $(E2B_FRAMEWORKS)
host-needs: $(if $(THAW_SOAK),$(E2B_FRAMEWORKS))
frameworks-needs: all $(OBJ)/frameworks/suites.stamp $(OBJ)/frameworks/harbor.stamp \
	$(FRAMEWORKS)/metadata/thaw.egg-info/PKG-INFO
test-frameworks: export THAW_SOAK := 1
