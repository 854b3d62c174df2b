# `sudo make bench`. BENCH_ARGS takes --only SECTION, and the counts that `bench.py --help` lists.

BENCH_OUT := $(BUILD)/bench
BENCH_PROGRAMS := $(addprefix $(BENCH_OUT)/,workload tree replay empty-probes empty.bpf.o)

.PHONY: bench bench-programs

bench:
	$(call packages,install build standin bench)
	$(Q)$(MAKE) all standin bench-programs
	-$(Q)$(real_environment) > /dev/null
	-$(Q).ci/conda-env memray memray python=3.12 > /dev/null
	$(Q)$(PYTHON) tests/bench/bench.py $(BENCH_ARGS); status=$$?; \
		$(if $(BENCH_ARGS),,$(MAKE) bench-html || status=1;) exit $$status

bench-programs: $(BENCH_PROGRAMS)

# CFLAGS is left out: the frames must look like CANN's whatever the tracer is built with.
$(BENCH_OUT)/workload: tests/bench/workload.c tests/standin/ascend.h \
		$(SI_V2_LIBRARIES) | $(BUILD)/standin/v2/libruntime_v100.so
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) -O2 -g -fomit-frame-pointer $(filter-out %.h,$^) \
		-pthread -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/../standin/v2' -o $@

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
