# `sudo make bench-agent`, which is part of `make bench`. AGENT_BENCH_ARGS takes --seconds N,
# --soak-seconds N and --only node|slowdown|soak.

.PHONY: bench-agent

bench-agent: $(TRACER) $(BENCH_OUT)/workload
	$(Q)PYTHONPATH=tests/e2e $(PYTHON) tests/bench/agent.py $(AGENT_BENCH_ARGS)
