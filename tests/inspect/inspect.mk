# `make test-inspect`: the inspector, on every CPython and on real PyTorch and numpy.

INSPECT_JSON := $(BUILD)/inspect/inspect-json

.PHONY: inspect-programs test-inspect

inspect-programs: $(INSPECT_JSON)

$(INSPECT_JSON): tests/inspect/inspect_json.c $(BUILD)/obj/libmemscope.a
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

test-inspect: real-environment
	$(call packages,install build standin dist)
	$(Q)$(MAKE) inspect-programs tensor-programs
	$(Q)MEMSCOPE_REAL="$$($(real_environment))" $(PYTHON) tests/run.py tests/inspect
