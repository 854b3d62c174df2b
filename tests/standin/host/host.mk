# Under $(BUILD)/standin:
#
#   v2/switcher        changes stacks in the middle of probed calls
#   host/libabroad.so  a runtime whose error path jumps into another library
#   host/libbranches.so  on x86_64, a c10 with a return behind each kind of branch

standin: $(SI_OUT)/v2/switcher $(SI_OUT)/host/libabroad.so

$(SI_OUT)/v2/switcher: $(call si_objects,plain,host/switcher) $(SI_V2_LIBRARIES) \
		| $(SI_OUT)/v2/libruntime_v100.so
	$(call si_program,$(CC),$(SI_LINK))

$(SI_OUT)/host/libabroad.so: $(call si_objects,plain,host/abroad) $(SI_OUT)/v2/libascend_hal.so
	$(call si_library,$(CC),-Xlinker -rpath='$$ORIGIN/../v2')

ifeq ($(ARCH),x86_64)
standin: $(SI_OUT)/host/libbranches.so
endif

$(SI_OUT)/host/libbranches.so: $(SI_SRC)/host/branches_x86_64.S
	$(call si_library,$(CC),$<)
