# For the tests of the readers of tensors and pools. Under $(BUILD):
#
#   inspect/torch-json   runs those readers alone

.PHONY: tensor-programs
tensor-programs: $(BUILD)/inspect/torch-json

$(BUILD)/inspect/torch-json: $(BUILD)/obj/tests/inspect/torch_json.o $(BUILD)/obj/libmemscope.a
	$(call msg,LINK,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBS) -o $@

-include $(BUILD)/obj/tests/inspect/torch_json.d
