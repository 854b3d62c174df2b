# The compiler's dependency files do not list what the assembler includes.
$(BUILD)/obj/user/formats/html/page.o $(BUILD)/asan/user/formats/html/page.o: \
	$(wildcard $(addprefix user/formats/html/*.,html css js))
