# `sudo make bench-agent`, which is part of `make bench`. AGENT_BENCH_ARGS takes --seconds N,
# --soak-seconds N and --only launch|pools|containers|node|slowdown|soak.

.PHONY: bench-agent

bench-agent: $(TRACER) $(BENCH_OUT)/workload $(BENCH_OUT)/agent-pool standin bench-real-environment
	$(Q)PYTHONPATH=tests/e2e $(PYTHON) tests/bench/agent.py $(AGENT_BENCH_ARGS)

$(BENCH_OUT)/agent-pool: tests/bench/agent_pool.c
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) -O2 -g $< -ldl -o $@
