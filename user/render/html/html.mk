# The compiler's dependency files do not list what the assembler includes.
$(BUILD)/obj/user/render/html/page.o $(BUILD)/asan/user/render/html/page.o: \
	$(wildcard $(addprefix user/render/html/*.,html css js))
