# For the tests of the readers of tensors and pools, which `make test-inspect` runs. Under $(BUILD):
#
#   inspect/torch-json                        runs those readers alone
#   standin/tensors/RELEASE/libtorch_npu.so   built on the real PyTorch's headers and libc10

TENSORS := $(SI_OUT)/tensors
TENSORS_NPU := $(patsubst %,$(TENSORS)/%/libtorch_npu.so,6 7 26 27 99)
TENSORS_FLAGS = -std=gnu++20 -isystem "$$($(real_environment))/include"
TENSORS_COMPILE = $(CXX) $(TENSORS_FLAGS) -O1 -fPIC -fvisibility=hidden -Wall -Werror
oldest_torch_environment := .ci/conda-env torch-2.1 'pytorch=2.1.0=cpu_generic*py311*' 'numpy<2' \
	libjemalloc

.PHONY: fuzz/torch oldest-torch-environment tensor-programs

real-environment: oldest-torch-environment
oldest-torch-environment:
	$(Q)$(oldest_torch_environment) > /dev/null

tensor-programs: $(BUILD)/inspect/torch-json $(TENSORS_NPU) $(BUILD)/real/libno_gpu.so \
	$(SI_OUT)/v2/libascend_hal.so $(TRACER)

$(BUILD)/real/libno_gpu.so: tests/real/build-cudart tests/real/cudart.c
	$(call msg,LIB,$@)
	$(Q)CC='$(CC)' $< "$$($(cuda_environment))" $(@D)

$(BUILD)/inspect/torch-json: $(BUILD)/obj/tests/inspect/torch_json.o $(BUILD)/obj/libmemscope.a
	$(call msg,LINK,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

$(TENSORS)/npu_tensors.o: $(addprefix $(SI_SRC)/tensors/,npu_tensors.cpp npu_pool.h)
	$(call msg,CXX,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(TENSORS_COMPILE) -c $< -o $@

# Its symbols from libc10 are found in the process that loads it.
$(TENSORS_NPU): $(TENSORS)/%/libtorch_npu.so: $(SI_SRC)/tensors/npu_pool.cpp $(TENSORS)/npu_tensors.o
	$(call msg,LIB,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(TENSORS_COMPILE) -DRELEASE=$* -shared -s $^ -o $@

TENSORS_FUZZED := $(patsubst %.c,$(BUILD)/fuzz/%.o,tests/fuzz/tracer/torch.c tests/fuzz/tracer/input.c \
	user/export/torch_snapshot.c \
	$(wildcard $(patsubst %,user/inspect/%*.c,autograd pool rtti torch)))

$(BUILD)/fuzz/torch: $(TENSORS_FUZZED) $(BUILD)/obj/libmemscope.a
	$(call msg,LINK,$@)
	$(Q)$(CLANG) $(SANITIZE) -fsanitize=fuzzer -fuse-ld=lld $^ $(LIBS) -o $@

fuzz: fuzz/torch
fuzz/torch:
	$(call packages,install build standin test)
	$(Q)$(MAKE) $(FUZZ_OUT)/torch
	$(call msg,FUZZ,torch)
	$(Q)$(FUZZ_OUT)/torch $(FUZZ_OPTIONS) -len_control=0 -max_len=256 $(FUZZ_ARGS)

tidy/$(SI_SRC)/tensors/%.cpp: TIDY_FLAGS = $(TENSORS_FLAGS) -DRELEASE=26

-include $(BUILD)/obj/tests/inspect/torch_json.d $(TENSORS_FUZZED:.o=.d)
