# ELF files for the tests of modules, probe sites, unwind rules and names. Their flags are what is
# being tested, so CFLAGS does not apply.

FIXTURES := $(BUILD)/fixtures
FIXTURE_SOURCES := tests/unit/fixtures
OBJCOPY ?= $(CROSS_COMPILE)objcopy

# clang and lld build for both CPUs on either. A name is code-CPU[-VARIANT].so.
CODE_FIXTURES := $(foreach cpu,x86_64 aarch64,$(foreach variant,.so -nohdr.so -debugframe.so, \
	$(FIXTURES)/code-$(cpu)$(variant)))
$(FIXTURES)/code-%-nohdr.so: FIXTURE_FLAGS := -Wl,--no-eh-frame-hdr
$(FIXTURES)/code-%-debugframe.so: FIXTURE_FLAGS := -DDEBUG_FRAME -g

$(CODE_FIXTURES): $(FIXTURES)/code-%.so: $(wildcard $(FIXTURE_SOURCES)/*.S $(FIXTURE_SOURCES)/*.inc)
	$(call msg,FIXTURE,$@)
	$(Q)mkdir -p $(@D)
	$(Q)cpu=$(firstword $(subst -, ,$*)); $(CLANG) --target=$$cpu-linux-gnu -fuse-ld=lld -shared \
		-nostdlib $(FIXTURE_FLAGS) $(FIXTURE_SOURCES)/code_$$cpu.S -o $@

NAMES_FIXTURES := $(addprefix $(FIXTURES)/names-,dwarf4.so dwarf5.so clang.so 64k.so noid.so)
FIXTURE_CC = $(CC)
$(FIXTURES)/names-dwarf4.so: FIXTURE_FLAGS := -gdwarf-4
$(FIXTURES)/names-dwarf5.so: FIXTURE_FLAGS := -gdwarf-5 -gz
$(FIXTURES)/names-clang.so: FIXTURE_CC = $(CLANG) --target=$(ARCH)-linux-gnu
$(FIXTURES)/names-clang.so: FIXTURE_FLAGS := -gdwarf-5 -ffunction-sections -fuse-ld=lld
$(FIXTURES)/names-64k.so: FIXTURE_FLAGS := -Wl,-z,max-page-size=65536
$(FIXTURES)/names-noid.so: FIXTURE_FLAGS := -g -Wl,--build-id=none

$(NAMES_FIXTURES): $(FIXTURE_SOURCES)/names.c $(FIXTURE_SOURCES)/names.map
	$(call msg,FIXTURE,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(FIXTURE_CC) -O1 -fPIC -shared -Wl,--version-script=$(word 2,$^) \
		-Wl,--build-id=0x0123456789abcdef $(FIXTURE_FLAGS) $< -o $@

SPLIT_FIXTURES := $(addprefix $(FIXTURES)/names-,dwarf4.stripped noid.stripped)

$(SPLIT_FIXTURES): %.stripped: %.so
	$(call msg,FIXTURE,$@)
	$(Q)$(OBJCOPY) --only-keep-debug $< $*.debug
	$(Q)$(OBJCOPY) --strip-all --add-gnu-debuglink=$*.debug $< $@

PROGRAM_FIXTURES := $(FIXTURES)/program-static $(FIXTURES)/program-static-pie

$(PROGRAM_FIXTURES): $(FIXTURES)/program-%: $(FIXTURE_SOURCES)/program.c
	$(call msg,FIXTURE,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) -O2 -fPIE -$* $< -o $@

UNIT_FIXTURES += $(CODE_FIXTURES) $(NAMES_FIXTURES) $(SPLIT_FIXTURES) $(PROGRAM_FIXTURES)
