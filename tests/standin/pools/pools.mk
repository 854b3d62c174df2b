# Stand-ins for mstx and the frameworks' pools. Under $(BUILD)/standin/pools:
#
#   lib64/              stock mstx, so that this directory serves as ASCEND_HOME_PATH
#   npu/ npu-7.0/       libtorch_npu.so in each report layout; debug/ has their debug files
#   npu/                also libatb.so, libmindspore.so, and libprofapi.so, another tool's injector
#   cuda/               libcuda.so.1, libcudart.so, libc10.so and libc10_cuda.so
#   info/               a driver with halMemGetInfo
#   libarena.so         the allocator of the example in docs/providers.md
#   libobjects.so       graphs, streams and events
#   tensor-server, host-leaker

POOLS := $(SI_OUT)/pools
pools_objects = $(call si_objects,plain,$(addprefix pools/,$(1)))
POOLS_NPU := $(call pools_objects,npu pool) $(SI_OUT)/v2/libacl_rt.so
POOLS_NPU_LINK = -ldl -Xlinker -Bsymbolic-functions -Xlinker -rpath='$$ORIGIN/../../v2'
POOLS_TORCH := $(POOLS)/npu/libtorch_npu.so $(POOLS)/npu-7.0/libtorch_npu.so

standin: $(POOLS_TORCH) $(addprefix $(POOLS)/,lib64/libms_tools_ext.so npu/libatb.so \
	npu/libmindspore.so npu/libprofapi.so cuda/libc10_cuda.so info/libascend_hal.so \
	libarena.so libobjects.so tensor-server host-leaker)

$(eval $(call si_flavour,npu-7.0,$(SI_PLAIN_$(ARCH)) -DSTANDIN_RELEASE_7_0))
# The real library is not optimised, so the second entry of a first call is deeper in the stack.
$(eval $(call si_flavour,framed,$(SI_PLAIN_$(ARCH)) -fno-optimize-sibling-calls))

$(POOLS)/lib64/libms_tools_ext.so: $(call si_objects,framed,pools/ms_tools_ext)
$(POOLS)/npu/libatb.so: $(call pools_objects,atb)
$(POOLS)/npu/libprofapi.so: $(call pools_objects,profiler)
$(POOLS)/info/libascend_hal.so: $(call si_objects,plain,$(SI_DRIVER) pools/memory_info)
$(POOLS)/libarena.so: $(call pools_objects,arena)
$(POOLS)/libobjects.so: $(call pools_objects,objects)
$(addprefix $(POOLS)/,lib64/libms_tools_ext.so npu/libatb.so npu/libprofapi.so \
		info/libascend_hal.so libarena.so libobjects.so):
	$(call si_library,$(CC),-ldl)

$(POOLS)/cuda/libcuda.so.1: $(call pools_objects,cuda)
$(POOLS)/cuda/libc10.so: $(call si_objects,plain,host/c10 pools/c10_report)
$(POOLS)/cuda/libcuda.so.1 $(POOLS)/cuda/libc10.so:
	$(call si_library,$(CXX))

$(POOLS)/cuda/libcudart.so: $(POOLS)/cuda/libcuda.so.1 $(call pools_objects,cudart)
$(POOLS)/cuda/libc10_cuda.so: $(addprefix $(POOLS)/cuda/,libcuda.so.1 libcudart.so libc10.so) \
		$(call pools_objects,c10_cuda pool)
$(POOLS)/cuda/libcudart.so $(POOLS)/cuda/libc10_cuda.so:
	$(call si_library,$(CXX),$(POOLS)/cuda/libcuda.so.1)

$(POOLS)/npu/libmindspore.so: $(call pools_objects,mindspore plain_tensors) $(POOLS_NPU) \
		| $(SI_OUT)/v2/libruntime_v100.so
	$(call si_library,$(CXX),$(POOLS_NPU_LINK))

$(POOLS)/npu/libtorch_npu.so: $(call pools_objects,torch_npu)
$(POOLS)/npu-7.0/libtorch_npu.so: $(call si_objects,npu-7.0,pools/torch_npu)
$(POOLS_TORCH): $(POOLS)/%/libtorch_npu.so: $(call pools_objects,torch_tensors) $(POOLS_NPU) \
		| $(SI_OUT)/v2/libruntime_v100.so
	$(call si_program,$(CXX),$(SI_SHARED) $(POOLS_NPU_LINK))
	$(Q)mkdir -p $(POOLS)/debug
	$(Q)$(STRIP) --only-keep-debug $@ -o $(POOLS)/debug/libtorch_$*.so.debug
	$(Q)$(CROSS_COMPILE)objcopy --strip-all \
		--add-gnu-debuglink=$(POOLS)/debug/libtorch_$*.so.debug $@

$(POOLS)/tensor-server: $(call pools_objects,tensor_server)
	$(call si_program,$(CXX),$(SI_LINK) -ldl)

$(POOLS)/host-leaker: $(call pools_objects,host_leaker)
	$(call si_program,$(CC))

# The tracer with the example of docs/providers.md, which test_example_provider.py puts in $(@D).
%/memscope-with-example: $(BUILD)/obj/$(MAIN_SOURCE:.c=.o) $(BUILD)/obj/libmemscope.a
	$(Q)$(CC) -I$(@D) $(USER_FLAGS) $(CFLAGS) $(LDFLAGS) $(@D)/providers/*.c user/providers/list.c \
		$^ $(LIBS) -o $@
