# make                    the tracer, $(BUILD)/memscope-bpf
# sudo make demo          trace the stand-in server and show its leak
# sudo make test          test-unit, test-e2e, test-export and fuzz
# sudo make test-real     trace llama.cpp and PyTorch (needs micromamba)
# sudo make test-package  trace with the tarball, the .deb and an installed clone
# make test-kernels       the end-to-end subset on older kernels, under QEMU
# sudo make bench         every figure against its target
# make lint, format       (need micromamba, for ruff)
# make install, dist, clean
#
# V=1 prints commands. As root, demo, dist, lint and the tests install the packages that they lack.

VERSION := 0.1.0
BUILD ?= build
PREFIX ?= /usr/local

HOST_ARCH := $(shell uname -m)
ARCH ?= $(HOST_ARCH)
CROSS_COMPILE ?= $(if $(filter $(HOST_ARCH),$(ARCH)),,$(ARCH)-linux-gnu-)
ifeq ($(origin CC),default)
CC := $(CROSS_COMPILE)gcc
endif
ifeq ($(origin CXX),default)
CXX := $(CROSS_COMPILE)g++
endif
ifeq ($(origin AR),default)
AR := $(CROSS_COMPILE)ar
endif
STRIP ?= $(CROSS_COMPILE)strip
CLANG ?= clang
BPFTOOL ?= bpftool
PYTHON ?= python3

# Debian keeps bpftool in /usr/sbin, which a user's PATH lacks.
export PATH := $(PATH):/usr/sbin
export PYTHONDONTWRITEBYTECODE := 1
export MEMSCOPE_BUILD := $(BUILD)

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:

ifeq ($(V),1)
Q :=
msg =
else
Q := @
msg = @printf '  %-8s %s\n' '$(1)' '$(patsubst $(BUILD)/%,%,$(2))';
endif

# Root in another user's checkout, as under sudo, runs the goals in a second make and then hands
# the outputs back, even after a failure or Ctrl-C, so that the owner's next make can replace them.
ifeq ($(MAKELEVEL)$(shell id -u)$(filter 0,$(shell stat -c %u .)),00)

.PHONY: hand-back
$(or $(MAKECMDGOALS),all): hand-back
	@:
hand-back:
	@trap 'case $$(realpath -m $(BUILD)) in "$$(pwd -P)"/*) \
		[ ! -d $(BUILD) ] || chown -hR --from=0 --reference=. $(BUILD);; esac' EXIT; \
	trap 'exit 130' HUP INT TERM; \
	$(MAKE) $(MAKECMDGOALS)

else

CFLAGS ?= -O2 -g
WERROR ?= -Werror
WARNINGS := -Wall -Wextra -Wformat=2 -Wmissing-prototypes -Wshadow -Wstrict-prototypes -Wundef \
	-Wvla -Wwrite-strings $(WERROR)
# The skeleton is generated code, so $(BUILD) is a system directory: its warnings are not ours.
USER_FLAGS := -std=gnu11 -D_GNU_SOURCE -DMEMSCOPE_VERSION='"$(VERSION)"' -Iuser -Iinclude \
	-isystem $(BUILD) $(WARNINGS)
UNIT_FLAGS := -DBUILD_DIR='"$(BUILD)"'
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
LIBS := -lbpf -ldw -lelf -liberty -lcapstone -lcsv -lsqlite3 -lyajl_s -lz -lm -pthread
LIBS += -levent_openssl -levent_extra -levent_core -lssl -lcrypto -lncursesw -ltinfo

BPF_ARCH_x86_64 := x86
BPF_ARCH_aarch64 := arm64
BPF_FLAGS := -target bpf -O2 -g -mcpu=v2 -D__TARGET_ARCH_$(BPF_ARCH_$(ARCH)) -Iinclude \
	-Ivmlinux/$(ARCH) -Wall $(WERROR)

ifeq ($(STATIC),1)
LIBS += -static -llzma -lbz2 -lzstd
endif
# Holds unpacked -dev packages of another CPU. Searched last, so libc stays the cross compiler's.
ifdef SYSROOT
USER_FLAGS += -idirafter $(SYSROOT)/usr/include -idirafter $(SYSROOT)/usr/include/$(ARCH)-linux-gnu
LIBS += -L$(SYSROOT)/usr/lib/$(ARCH)-linux-gnu
endif

TRACER := $(BUILD)/memscope-bpf
SKELETON := $(BUILD)/memscope.skel.h
MAIN_SOURCE := user/cli/main.c
LIB_SOURCES := $(filter-out $(MAIN_SOURCE) user/mstx/%,$(sort $(shell find user -name '*.c')))
BPF_SOURCES := $(wildcard bpf/*.bpf.c)
UNIT_SOURCES := $(wildcard tests/unit/test_*.c)

BPF_OBJECTS := $(BPF_SOURCES:%.c=$(BUILD)/obj/%.o)
OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(MAIN_SOURCE) $(LIB_SOURCES) $(UNIT_SOURCES))
ASAN_OBJECTS := $(patsubst %.c,$(BUILD)/asan/%.o,$(LIB_SOURCES) $(UNIT_SOURCES))
UNIT_TESTS := $(UNIT_SOURCES:tests/unit/%.c=$(BUILD)/unit/%)
ASAN_TESTS := $(UNIT_SOURCES:tests/unit/%.c=$(BUILD)/unit-asan/%)

.PHONY: all check-packages clean install test test-e2e test-unit unit-tests
.SECONDARY: $(OBJECTS) $(ASAN_OBJECTS)

all: $(TRACER)

# Targets that need packages call this and then a second make, which orders the two under -j.
packages = $(Q)CC='$(CC)' CXX='$(CXX)' CLANG='$(CLANG)' BPFTOOL='$(BPFTOOL)' user/packaging/packages $(1)

check-packages:
	$(call packages,check build)

# $(BUILD)/flags/NAME holds FLAGS_NAME, and is written only when that changes. What is built with
# those flags depends on it.
FLAGS_bpf := $(CLANG) $(BPF_FLAGS)
FLAGS_user := $(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) $(SANITIZE) $(LDFLAGS) $(LIBS)
recorded_flags = printf '%s\n' '$(subst ','\'',$(FLAGS_$*))'

.PHONY: always
$(addprefix $(BUILD)/flags/,bpf standin user): $(BUILD)/flags/%: always
	$(Q)$(recorded_flags) | cmp -s - $@ || { mkdir -p $(@D) && $(recorded_flags) > $@; }

# --- The tracer

$(BUILD)/obj/%.bpf.o: %.bpf.c $(BUILD)/flags/bpf | check-packages
	$(call msg,BPF,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(BPF_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/memscope.bpf.o: $(BPF_OBJECTS)
	$(call msg,BPFLINK,$@)
	$(Q)$(BPFTOOL) gen object $@ $^

# clang-tidy assumes that libbpf frees nothing, and would report leaks in the generated code.
$(SKELETON): $(BUILD)/memscope.bpf.o
	$(call msg,SKEL,$@)
	$(Q){ echo '/* NOLINTBEGIN */' && $(BPFTOOL) gen skeleton $< name memscope_bpf && \
		echo '/* NOLINTEND */'; } > $@

$(filter $(BUILD)/obj/user/capture/% $(BUILD)/asan/user/capture/%,$(OBJECTS) $(ASAN_OBJECTS)): \
	$(SKELETON)

$(BUILD)/obj/%.o: %.c $(BUILD)/flags/user | check-packages
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/asan/%.o: %.c $(BUILD)/flags/user | check-packages
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) $(CPPFLAGS) $(CFLAGS) -O1 $(SANITIZE) -MMD -MP -c $< -o $@

$(BUILD)/obj/libmemscope.a: $(LIB_SOURCES:%.c=$(BUILD)/obj/%.o)
$(BUILD)/asan/libmemscope.a: $(LIB_SOURCES:%.c=$(BUILD)/asan/%.o)
$(BUILD)/obj/libmemscope.a $(BUILD)/asan/libmemscope.a:
	$(call msg,AR,$@)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

$(TRACER): $(BUILD)/obj/$(MAIN_SOURCE:.c=.o) $(BUILD)/obj/libmemscope.a
	$(call msg,LINK,$@)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

install: $(TRACER)
	$(call msg,INSTALL,$(DESTDIR)$(PREFIX))
	$(Q)install -D -m 755 $(TRACER) '$(DESTDIR)$(PREFIX)/bin/memscope-bpf'
	$(Q)install -D -m 644 README.md '$(DESTDIR)$(PREFIX)/share/doc/memscope-bpf/README.md'

clean:
	$(Q)rm -rf $(BUILD)

include user/mstx/mstx.mk
include user/cli/cli.mk
include user/target/nvml.mk

# --- Tests

include tests/standin/standin.mk
include tests/standin/pools/pools.mk
include $(filter-out %/pools.mk,$(sort $(wildcard tests/standin/*/*.mk)))
include tests/bench/bench.mk
include tests/bench/mstx.mk
include tests/bench/events.mk
include tests/unit/unit.mk
include user/agent/agent.mk

$(BUILD)/obj/tests/unit/%.o $(BUILD)/asan/tests/unit/%.o: USER_FLAGS += $(UNIT_FLAGS)

$(BUILD)/unit/test_%: $(BUILD)/obj/tests/unit/test_%.o $(BUILD)/obj/libmemscope.a | $(UNIT_FIXTURES)
	$(call msg,LINK,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) $^ -lcmocka $(LIBS) -o $@

$(BUILD)/unit-asan/test_%: $(BUILD)/asan/tests/unit/test_%.o $(BUILD)/asan/libmemscope.a \
		| $(UNIT_FIXTURES)
	$(call msg,LINK,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(CFLAGS) $(SANITIZE) $(LDFLAGS) $^ -lcmocka $(LIBS) -o $@

unit-tests: $(UNIT_FIXTURES) $(UNIT_TESTS) $(ASAN_TESTS)

test-unit:
	$(call packages,install build standin test)
	$(Q)$(MAKE) unit-tests
	$(Q)status=0; for test in $(UNIT_TESTS) $(ASAN_TESTS); do \
		echo "$$test"; $$test || status=1; done; exit $$status

test-e2e:
	$(call packages,install build standin test)
	$(Q)$(MAKE) all standin
	$(Q)$(PYTHON) tests/run.py tests/e2e

test:
	$(Q)$(MAKE) test-unit
	$(Q)$(MAKE) test-e2e
	$(Q)$(MAKE) test-export
	$(Q)$(MAKE) fuzz

include user/render/html/html.mk
include .ci/lint.mk
include tests/export/export.mk
include tests/fuzz/fuzz.mk
include tests/kernels/kernels.mk
include user/packaging/packaging.mk
include tests/package/package.mk
include tests/real/real.mk
include tests/field/field.mk
include tests/inspect/inspect.mk

-include $(BPF_OBJECTS:.o=.d) $(OBJECTS:.o=.d) $(ASAN_OBJECTS:.o=.d)

endif
