# $(BUILD)/standin/rewrite/libarithmetic.so, which tests write over a probed library.

standin: $(SI_OUT)/rewrite/libarithmetic.so

$(SI_OUT)/rewrite/libarithmetic.so: $(call si_objects,plain,rewrite/arithmetic)
	$(call si_library,$(CC))
