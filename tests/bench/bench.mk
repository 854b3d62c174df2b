# `sudo make bench`. BENCH_ARGS takes --only SECTION, and the counts that `bench.py --help` lists.

BENCH_OUT := $(BUILD)/bench
BENCH_PROGRAMS := $(addprefix $(BENCH_OUT)/,workload tree replay empty-probes empty.bpf.o)

.PHONY: bench bench-programs

# The script asks make for what each chosen section needs, by the rules below.
bench:
	+$(Q)MAKE='$(MAKE)' $(PYTHON) tests/bench/bench.py $(BENCH_ARGS)

bench-programs: $(BENCH_PROGRAMS)

BENCH_EMPTY := $(BENCH_OUT)/empty-probes $(BENCH_OUT)/empty.bpf.o
BENCH_RELEASED := $(BENCH_OUT)/released/build/memscope-bpf
BENCH_V2 = $(SI_V2_LIBRARIES) $(SI_OUT)/v2/libruntime_v100.so

bench-needs-overhead = $(TRACER) $(BENCH_RELEASED) $(BENCH_OUT)/workload $(BENCH_EMPTY) \
	$(subst /v2/,/hardened/,$(BENCH_V2))
bench-needs-shapes = $(TRACER) $(BENCH_OUT)/workload $(BENCH_EMPTY) $(SHAPES:%=$(SI_OUT)/shapes/%.so)
bench-needs-latency = $(TRACER) $(BENCH_OUT)/tree $(BENCH_V2) bench-real-environment
bench-needs-python = $(TRACER) $(SI_OUT)/v2/libascend_hal.so $(BENCH_EMPTY)
bench-needs-report = $(TRACER)
bench-needs-llama = $(TRACER) bench-real-environment
bench-needs-torch = $(TRACER) bench-real-environment bench-memray
bench-needs-launch = $(TRACER) bench-real-environment
bench-needs-exact = $(TRACER) $(BENCH_RELEASED) $(BENCH_EMPTY) bench-real-environment bench-memray
bench-needs-replay = $(BENCH_OUT)/replay
bench-needs-memory = $(TRACER) $(BENCH_OUT)/replay $(BENCH_OUT)/workload
bench-needs-flood = $(TRACER) $(BENCH_OUT)/workload

.PHONY: bench-memray bench-real-environment

bench-needs-%:
	$(call packages,install build standin bench)
	$(Q)$(MAKE) $($@)

# Without these, a section says what it could not measure.
bench-real-environment:
	-$(Q)$(real_environment) > /dev/null
bench-memray:
	-$(Q).ci/conda-env memray memray python=3.12 > /dev/null

# Version 0.1.0, from this repository's history.
$(BENCH_RELEASED):
	$(Q)mkdir -p $(BENCH_OUT)/released
	$(Q)git archive 6dba21e | tar -x -C $(BENCH_OUT)/released
	$(Q)$(MAKE) -C $(BENCH_OUT)/released BUILD=build

# CFLAGS is left out: the frames must look like CANN's whatever the tracer is built with.
$(BENCH_OUT)/workload: tests/bench/workload.c tests/standin/ascend.h \
		$(SI_V2_LIBRARIES) | $(BUILD)/standin/v2/libruntime_v100.so
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) -O2 -g -fomit-frame-pointer $(filter-out %.h,$^) \
		-pthread -ldl -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/../standin/v2' -o $@

$(BENCH_OUT)/tree: tests/bench/tree.c
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) $(CFLAGS) $< -ldl -o $@

$(BENCH_OUT)/empty-probes: tests/bench/empty_probes.c $(BUILD)/obj/libmemscope.a
$(BENCH_OUT)/replay: tests/bench/replay.c $(BUILD)/obj/libmemscope.a
$(BENCH_OUT)/empty-probes $(BENCH_OUT)/replay:
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(BENCH_OUT)/empty.bpf.o: tests/bench/empty.bpf.c
	$(call msg,BPF,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(BPF_FLAGS) -c $< -o $@
