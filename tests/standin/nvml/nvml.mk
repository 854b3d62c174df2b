# For tests/real/test_nvml.py: a stand-in NVML, whose header comes from conda-forge, and a static
# tracer.

nvml_include = "$$(.ci/conda-env nvml --no-deps cuda-nvml-dev=12.9)"/targets/*/include

tidy/tests/standin/nvml/nvml.c: TIDY_FLAGS += -isystem $(nvml_include)

$(BUILD)/nvml/libnvidia-ml.so.1: tests/standin/nvml/nvml.c
	$(call msg,LINK,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(WARNINGS) -isystem $(nvml_include) -shared -fPIC $< -o $@

$(BUILD)/nvml/memscope-static: $(BUILD)/obj/$(MAIN_SOURCE:.c=.o) $(BUILD)/obj/libmemscope.a
	$(call msg,LINK,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) -s $^ $(LIBS) -static -llzma -lbz2 -lzstd -o $@
