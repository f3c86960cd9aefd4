# `make lint` checks every file, and `make format` mends what a program can.

VENV := $(BUILD)/venv
PYTHON_TOOLS := $(OBJ)/venv.stamp
$(PYTHON_TOOLS): scripts/requirements.txt $(call unless_present,$(VENV)/.complete)
	$(call show,VENV,$(VENV)) scripts/python_tools.sh $(PYTHON) $(VENV) && touch $@

FILES := $(shell find $(filter-out build $(BUILD),$(wildcard *)) .ci -name build -prune -o \
	-name seeds -prune -o -name __pycache__ -prune -o -type f -print 2>/dev/null)
C_FILES := $(filter %.c %.h,$(FILES))
PYTHON_FILES := $(filter %.py,$(FILES))
SHELL_FILES = $(sort $(filter %.sh %.bash,$(FILES)) \
	$(shell awk 'FNR == 1 && /^.!.*sh$$/ {print FILENAME} {nextfile}' $(FILES)))

TIDY_FILES = $(filter-out $(foreach arch,$(OTHER_ARCH),$(addsuffix /$(arch)/%,vmm dev/probe tests)), \
	$(filter %.c,$(C_FILES)))
$(BUILD)/lint/%.tidy: %.c .clang-tidy tests/.clang-tidy | generated
	$(call show,TIDY,$<) scripts/tidy.sh $@ $< $(LANGUAGE) $(PACKAGE_CFLAGS) $(SUPPORT_DIR_FLAG) \
		$(FILE_CFLAGS)

LINTS := lint-format lint-layout lint-shell lint-python lint-tidy
.PHONY: lint format $(LINTS)
lint: $(LINTS)
lint-format:
	$(call show,LINT,clang-format) clang-format --dry-run --Werror $(C_FILES)
lint-layout: $(patsubst %.c,$(OBJ)/%.o,$(filter-out tests/% examples/%,$(TIDY_FILES)))
	$(call show,LINT,layout) $(PYTHON) scripts/check_layout.py $(OBJ) $(C_FILES)
lint-shell:
	$(call show,LINT,shellcheck) shellcheck --external-sources $(SHELL_FILES)
lint-python: $(PYTHON_TOOLS)
	$(call show,LINT,ruff) $(VENV)/bin/ruff check --quiet $(PYTHON_FILES)
	@$(VENV)/bin/ruff format --quiet --diff $(PYTHON_FILES)
	$(call show,LINT,mypy) MYPYPATH=tools/python $(VENV)/bin/mypy --strict --no-error-summary \
		--ignore-missing-imports --cache-dir $(BUILD)/lint/mypy $(filter-out tests/%,$(PYTHON_FILES))
lint-tidy: $(TIDY_FILES:%.c=$(BUILD)/lint/%.tidy)

format: $(PYTHON_TOOLS)
	$(call show,FORMAT,C) clang-format -i $(C_FILES)
	$(call show,FORMAT,Python) $(VENV)/bin/ruff check --quiet --select I --fix $(PYTHON_FILES)
	@$(VENV)/bin/ruff format --quiet $(PYTHON_FILES)
