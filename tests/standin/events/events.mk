# Stand-ins for the sources of events. Under $(BUILD)/standin/events:
#
#   libtorch_npu.so     a pool that retries and throws; libtorch_npu-symbols.so is not stripped
#   libc10_oom.so       what PyTorch's CUDA pool reports a failure to

EVENTS := $(SI_OUT)/events
events_objects = $(call si_objects,plain,$(addprefix events/,$(1)))

standin: $(addprefix $(EVENTS)/,libtorch_npu.so libc10_oom.so)

$(EVENTS)/libtorch_npu-symbols.so: $(call pools_objects,torch_npu torch_tensors) \
		$(call events_objects,retry) $(POOLS_NPU) | $(SI_OUT)/v2/libruntime_v100.so
	$(call si_program,$(CXX),$(SI_SHARED) -ldl -Xlinker -Bsymbolic-functions \
		-Xlinker -rpath='$$ORIGIN/../v2' -Xlinker --wrap=_ZN7standin11npu_segmentEim)

$(EVENTS)/libtorch_npu.so: $(EVENTS)/libtorch_npu-symbols.so
	$(call msg,STRIP,$@)
	$(Q)$(STRIP) $< -o $@

$(EVENTS)/libc10_oom.so: $(call events_objects,c10_oom)
	$(call si_library,$(CXX))
