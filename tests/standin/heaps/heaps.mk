# Under $(BUILD)/standin/heaps, a program that takes host memory in every way:
#
#   grower         with the system's libraries
#   grower-static  linked statically, and stripped

standin: $(SI_OUT)/heaps/grower $(SI_OUT)/heaps/grower-static

HEAPS_OBJECTS := $(call si_objects,plain,heaps/grower heaps/sessions)

$(SI_OUT)/heaps/grower: $(HEAPS_OBJECTS)
	$(call si_program,$(CXX),-pthread)

$(SI_OUT)/heaps/grower-static: $(HEAPS_OBJECTS)
	$(call si_program,$(CXX),-pthread -static -s)

HEAPS_FUZZED := $(patsubst %.c,$(BUILD)/fuzz/%.o,tests/fuzz/tracer/heap.c tests/fuzz/tracer/input.c \
	$(patsubst %,user/inspect/%.c,heap_census heap_glibc host_split host_stacks page_set))

$(BUILD)/fuzz/heap: $(HEAPS_FUZZED) $(BUILD)/obj/libmemscope.a
	$(call msg,LINK,$@)
	$(Q)$(CLANG) $(SANITIZE) -fsanitize=fuzzer -fuse-ld=lld $^ $(LIBS) -o $@

.PHONY: fuzz/heap
fuzz: fuzz/heap
fuzz/heap:
	$(call packages,install build standin test)
	$(Q)$(MAKE) $(FUZZ_OUT)/heap
	$(call msg,FUZZ,heap)
	$(Q)$(FUZZ_OUT)/heap $(FUZZ_OPTIONS) -len_control=0 -max_len=256 $(FUZZ_ARGS)

-include $(HEAPS_FUZZED:.o=.d)
