# Stand-ins for the sources of events. Under $(BUILD)/standin/events:
#
#   libtorch_npu.so     a pool that retries and throws; libtorch_npu-symbols.so is not stripped
#   libmindspore-old.so, libmindspore-new.so   MindSpore's answers to a failed request, in each ABI
#   libc10_oom.so       what PyTorch's CUDA pool reports a failure to
#   libops-old.so, libops-new.so   launches, operators and Adump, in each of libstdc++'s string ABIs
#   libmbuf.so          the driver's mbufs and queues
#   libmodel_deployer.so   GE's HeterogeneousProfiler

EVENTS := $(SI_OUT)/events
EVENTS_OPS := launch op_command atb adump
events_objects = $(call si_objects,plain,$(addprefix events/,$(1)))

standin: $(addprefix $(EVENTS)/,libtorch_npu.so libc10_oom.so libops-old.so libops-new.so \
	libmbuf.so libmodel_deployer.so libmindspore-old.so libmindspore-new.so)

$(eval $(call si_flavour,old-abi,$(SI_PLAIN_$(ARCH)) -D_GLIBCXX_USE_CXX11_ABI=0))

$(EVENTS)/libtorch_npu-symbols.so: $(call pools_objects,torch_npu torch_tensors) \
		$(call events_objects,retry) $(POOLS_NPU) | $(SI_OUT)/v2/libruntime_v100.so
	$(call si_program,$(CXX),$(SI_SHARED) -ldl -Xlinker -Bsymbolic-functions \
		-Xlinker -rpath='$$ORIGIN/../v2' -Xlinker --wrap=_ZN7standin11npu_segmentEim)

$(EVENTS)/libtorch_npu.so: $(EVENTS)/libtorch_npu-symbols.so
	$(call msg,STRIP,$@)
	$(Q)$(STRIP) $< -o $@

$(EVENTS)/libmindspore-old.so: $(call si_objects,old-abi,events/mindspore_pool)
$(EVENTS)/libmindspore-new.so: $(call events_objects,mindspore_pool)
$(EVENTS)/libmindspore-old.so $(EVENTS)/libmindspore-new.so: $(SI_OUT)/v2/libacl_rt.so \
		| $(SI_OUT)/v2/libruntime_v100.so
	$(call si_library,$(CXX),-Xlinker -rpath='$$ORIGIN/../v2')

$(EVENTS)/libc10_oom.so: $(call events_objects,c10_oom) $(call si_objects,plain,pools/c10_report)
$(EVENTS)/libops-old.so: $(call si_objects,old-abi,$(addprefix events/,$(EVENTS_OPS)))
$(EVENTS)/libops-new.so: $(call events_objects,$(EVENTS_OPS))
$(EVENTS)/libmodel_deployer.so: $(call events_objects,profiler)
$(addprefix $(EVENTS)/,libc10_oom.so libops-old.so libops-new.so libmodel_deployer.so):
	$(call si_library,$(CXX))

$(EVENTS)/libmbuf.so: $(call events_objects,mbuf)
	$(call si_library,$(CC))
