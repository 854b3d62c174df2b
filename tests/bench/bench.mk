# `sudo make bench`. BENCH_ARGS takes --depth N, --rounds N, --pairs N, --python PROGRAM and
# --only overhead|latency|python|report.

BENCH_OUT := $(BUILD)/bench
BENCH_PROGRAMS := $(addprefix $(BENCH_OUT)/,workload tree empty-probes empty.bpf.o)

.PHONY: bench bench-programs

bench:
	$(call packages,install build standin bench)
	$(Q)$(MAKE) all standin bench-programs
	$(Q)$(PYTHON) tests/bench/bench.py $(BENCH_ARGS)
	$(if $(BENCH_ARGS),,$(Q)$(MAKE) bench-html)

bench-programs: $(BENCH_PROGRAMS)

# CFLAGS is left out: the frames must look like CANN's whatever the tracer is built with.
$(BENCH_OUT)/workload: tests/bench/workload.c tests/standin/ascend.h \
		$(BUILD)/standin/v2/libascend_hal.so
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) -O2 -g -fomit-frame-pointer $(filter-out %.h,$^) \
		-Wl,-rpath,'$$ORIGIN/../standin/v2' -o $@

$(BENCH_OUT)/tree: tests/bench/tree.c
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) $(CFLAGS) $< -ldl -o $@

$(BENCH_OUT)/empty-probes: tests/bench/empty_probes.c $(BUILD)/obj/libmemscope.a
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BENCH_OUT)/empty.bpf.o: tests/bench/empty.bpf.c
	$(call msg,BPF,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(BPF_FLAGS) -c $< -o $@
