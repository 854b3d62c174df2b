# `make fuzz` runs libFuzzer over the readers and the tracer, under ASan and UBSan. `make test`
# includes a short run; for a long one, give FUZZ_ARGS=-max_total_time=600.
# A crashing input is left in $(FUZZ_OUT).

FUZZ_OUT := $(BUILD)/fuzz
FUZZ_ARGS ?= -seed=1 -runs=3000
FUZZ_OPTIONS := -close_fd_mask=3 -verbosity=0 -print_funcs=0 -print_final_stats=1 -timeout=20 \
	-artifact_prefix=$(FUZZ_OUT)/
FUZZ_SOURCES := tests/fuzz/readers.c $(wildcard $(addprefix user/,analysis/*.c msmemscope/dump*.c \
	render/*.c trace/*.c trace/read/*.c))
FUZZ_OBJECTS := $(FUZZ_SOURCES:%.c=$(FUZZ_OUT)/%.o)

.PHONY: fuzz

$(FUZZ_OUT)/%.o: %.c $(BUILD)/flags/user
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(USER_FLAGS) -Wno-missing-field-initializers -g $(SANITIZE) \
		-fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@

$(FUZZ_OUT)/readers: $(FUZZ_OBJECTS) $(BUILD)/obj/libmemscope.a
	$(call msg,LINK,$@)
	$(Q)$(CLANG) $(SANITIZE) -fsanitize=fuzzer $^ $(LIBS) -o $@

fuzz:
	$(call packages,install build standin test)
	$(Q)$(MAKE) $(FUZZ_OUT)/readers
	$(Q)$(PYTHON) tests/fuzz/seeds.py $(FUZZ_OUT)/corpus
	$(Q)$(FUZZ_OUT)/readers $(FUZZ_OPTIONS) $(FUZZ_ARGS) $(FUZZ_OUT)/corpus
	$(Q)$(MAKE) $(FUZZERS:%=fuzz/%)

include tests/fuzz/tracer/tracer.mk

-include $(FUZZ_OBJECTS:.o=.d)
