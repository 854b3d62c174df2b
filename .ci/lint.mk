# `make lint` and `make format`. Each clang-tidy run is a target, so that -j spreads them.

SOURCE_DIRS := $(wildcard .ci bpf include tests user)
C_FILES := $(sort $(shell find $(SOURCE_DIRS) -name '*.[ch]' -o -name '*.cpp' -o -name '*.hpp'))
SHELL_FILES = $(shell grep -rlE '^.!/bin/(ba)?sh|^. shellcheck shell=' $(SOURCE_DIRS))
PYTHON_DIRS = $(sort $(dir $(shell find $(SOURCE_DIRS) -name '*.py')))
TIDY := $(addprefix tidy/,$(filter %.c %.cpp,$(C_FILES)))
RUFF := .ci/ruff

.PHONY: format lint lint-format lint-includes lint-python lint-shell $(TIDY)

lint:
	$(call packages,install build standin test lint)
	$(Q)$(MAKE) -k lint-format lint-includes lint-python lint-shell $(TIDY)

format:
	$(Q)clang-format -i $(C_FILES)
	$(Q)$(RUFF) check --no-cache --quiet --select I --fix .
	$(Q)$(RUFF) format --no-cache --quiet .

lint-format:
	$(call msg,FORMAT,C and C++)
	$(Q)clang-format --dry-run --Werror $(C_FILES)

# Each directory is a program of its own, which imports its siblings and the e2e harness by name.
lint-python:
	$(call msg,RUFF,Python)
	$(Q)$(RUFF) check --no-cache --quiet .
	$(Q)$(RUFF) format --no-cache --quiet --diff .
	$(call msg,MYPY,Python)
	$(Q)status=0; for directory in $(PYTHON_DIRS); do \
		MYPYPATH=tests/e2e:tests/export mypy --no-error-summary --cache-dir $(BUILD)/mypy \
			$$directory*.py || status=1; done; exit $$status

lint-includes:
	$(call msg,INCLUDES,user)
	$(Q).ci/lint-includes

lint-shell:
	$(call msg,SHELL,scripts)
	$(Q)shellcheck $(SHELL_FILES)

TIDY_FLAGS = $(USER_FLAGS) $(UNIT_FLAGS)
tidy/%.cpp: TIDY_FLAGS = -std=gnu++17 -fsized-deallocation
tidy/%.bpf.c: TIDY_FLAGS = $(BPF_FLAGS)

$(filter tidy/user/capture/%,$(TIDY)): $(SKELETON)

# Its standard error is only a count of the warnings that it left out, from system headers.
$(TIDY): tidy/%:
	$(call msg,TIDY,$*)
	$(Q)report=$$(clang-tidy --quiet $* -- $(TIDY_FLAGS) 2>&1) || { echo "$$report"; exit 1; }
