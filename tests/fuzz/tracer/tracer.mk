# Fuzz targets for what the tracer takes from a traced process, one to a file. Each runs alone as
# `make fuzz/NAME`. Inputs that reach new code are kept in $(FUZZ_OUT)/NAME.corpus only when
# FUZZ_ARGS is given, so that the short run is the same every time.

FUZZERS := calls instructions libraries marks proc_text python stacks
FUZZ_SHARED := $(patsubst %.c,$(FUZZ_OUT)/%.o,tests/fuzz/tracer/input.c tests/fuzz/tracer/trace.c \
	$(filter-out %/output.c %/gzip.c,$(wildcard user/trace/*.c)) \
	$(filter $(foreach folder,model providers python stacks target util,user/$(folder)/%), \
		$(LIB_SOURCES)))
FUZZ_KEEPS := $(filter-out file,$(origin FUZZ_ARGS))

FUZZ_INTERPRETERS := $(FUZZ_OUT)/python-11-184.so $(FUZZ_OUT)/python-13-200.so
FUZZ_SEEDS_libraries := $(CODE_FIXTURES) $(filter-out %-64k.so,$(NAMES_FIXTURES)) \
	$(SPLIT_FIXTURES) $(FUZZ_INTERPRETERS)
FUZZ_SEEDS_marks := tests/fuzz/tracer/marks.seed
FUZZ_SEEDS_proc_text := tests/fuzz/tracer/proc_text.seed
$(FUZZ_OUT)/proc_text: FUZZ_LINK := -Wl,--wrap=fopen
fuzz/instructions fuzz/stacks: $(CODE_FIXTURES)
fuzz/libraries: $(FUZZ_SEEDS_libraries)

.PHONY: $(FUZZERS:%=fuzz/%)

# A name has the minor version and the size of its code objects.
$(FUZZ_INTERPRETERS): $(FUZZ_OUT)/python-%.so: tests/fuzz/tracer/interpreter.S
	$(call msg,FIXTURE,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) --target=x86_64-linux-gnu -fuse-ld=lld -shared -nostdlib -g \
		-DMINOR=$(subst -, -DCODE_SIZE=,$*) $< -o $@

$(FUZZ_OUT)/tests/fuzz/tracer/%.o: USER_FLAGS += $(UNIT_FLAGS)
# Most of a run is spent in these. The others are not worth the time that optimising them takes.
$(filter %/json.o %/writer.o %/intern.o %/table.o,$(FUZZ_SHARED)): USER_FLAGS += -O2

$(FUZZERS:%=$(FUZZ_OUT)/%): $(FUZZ_OUT)/%: $(FUZZ_OUT)/tests/fuzz/tracer/%.o $(FUZZ_SHARED) \
		$(BUILD)/obj/libmemscope.a
	$(call msg,LINK,$@)
	$(Q)$(CLANG) $(SANITIZE) -fsanitize=fuzzer -fuse-ld=lld $(FUZZ_LINK) $^ $(LIBS) -o $@

$(FUZZERS:%=fuzz/%): fuzz/%: $(FUZZ_OUT)/%
	$(call msg,FUZZ,$*)
	$(Q)$(if $(FUZZ_KEEPS),,rm -rf $<.corpus;) mkdir -p $<.corpus
	$(Q)$(if $(FUZZ_SEEDS_$*),cp $(FUZZ_SEEDS_$*),$(PYTHON) tests/fuzz/tracer/noise.py) $<.corpus
	$(Q)$< $(FUZZ_OPTIONS) $(FUZZ_ARGS) $<.corpus

-include $(FUZZ_SHARED:.o=.d) $(FUZZERS:%=$(FUZZ_OUT)/tests/fuzz/tracer/%.d)
