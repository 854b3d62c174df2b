# Under $(BUILD)/standin:
#
#   v2/switcher        changes stacks in the middle of probed calls
#   host/libabroad.so  a runtime whose error path jumps into another library

standin: $(SI_OUT)/v2/switcher $(SI_OUT)/host/libabroad.so

$(SI_OUT)/v2/switcher: $(call si_objects,plain,host/switcher) $(SI_V2_LIBRARIES) \
		| $(SI_OUT)/v2/libruntime_v100.so
	$(call si_program,$(CC),$(SI_LINK))

$(SI_OUT)/host/libabroad.so: $(call si_objects,plain,host/abroad) $(SI_OUT)/v2/libascend_hal.so
	$(call si_library,$(CC),-Xlinker -rpath='$$ORIGIN/../v2')
