# `make bench-mstx`, which needs no root and is part of `make bench`.

.PHONY: bench-mstx

bench-mstx: $(BENCH_OUT)/mstx-calls $(MSTX_LIBRARY)
	$(Q)$< $(abspath $(MSTX_LIBRARY))

$(BENCH_OUT)/mstx-calls: tests/bench/mstx_calls.c tests/standin/pools/mstx_impl.h user/mstx/abi.h
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) -O2 $< -pthread -ldl -o $@
