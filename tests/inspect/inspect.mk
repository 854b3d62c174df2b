# `make test-inspect`: the inspector, on every CPython and on real PyTorch and numpy.

.PHONY: test-inspect

test-inspect: real-environment
	$(call packages,install build standin dist)
	$(Q)$(MAKE) all tensor-programs
	$(Q)MEMSCOPE_REAL="$$($(real_environment))" $(PYTHON) tests/run.py tests/inspect

OBJECTS_FUZZED := $(patsubst %.c,$(FUZZ_OUT)/%.o,tests/fuzz/tracer/objects.c \
	tests/fuzz/tracer/input.c $(wildcard $(patsubst %,user/inspect/%*.c, \
		address_set holdings inspection numpy paths python)) user/inspect/memory.c)

.PHONY: fuzz/objects

$(FUZZ_OUT)/objects: $(OBJECTS_FUZZED) $(BUILD)/obj/libmemscope.a
	$(call msg,LINK,$@)
	$(Q)$(CLANG) $(SANITIZE) -fsanitize=fuzzer -fuse-ld=lld $^ $(LIBS) -o $@

fuzz: fuzz/objects
fuzz/objects:
	$(call packages,install build standin test)
	$(Q)$(MAKE) $(FUZZ_OUT)/objects
	$(call msg,FUZZ,objects)
	$(Q)$(FUZZ_OUT)/objects $(FUZZ_OPTIONS) -len_control=0 -max_len=512 $(FUZZ_ARGS)

-include $(OBJECTS_FUZZED:.o=.d)
