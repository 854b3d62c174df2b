# Under $(BUILD)/standin:
#
#   v2/switcher        changes stacks in the middle of probed calls
#   host/libabroad.so  a runtime whose error path jumps into another library
#   host/libbranches.so  on x86_64, a c10 with a return behind each kind of branch
#   host/native-user[-ALLOCATOR]  uses new, delete and raw mappings; with that allocator linked in
#   shapes/            one small driver in seven shapes, from both compilers at each setting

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

standin: $(SI_OUT)/host/native-user $(SI_OUT)/host/native-user-static
# Debian has two of the allocators as archives, which only the tests install.
ifneq ($(wildcard /usr/lib/$(ARCH)-linux-gnu/libjemalloc_pic.a),)
standin: $(SI_OUT)/host/native-user-jemalloc
endif
ifneq ($(wildcard /usr/lib/$(ARCH)-linux-gnu/libtcmalloc_minimal.a),)
standin: $(SI_OUT)/host/native-user-tcmalloc
endif

NATIVE_USER_static := -static
NATIVE_USER_jemalloc := -l:libjemalloc_pic.a -ldl -lm
NATIVE_USER_tcmalloc := -l:libtcmalloc_minimal.a

$(SI_OUT)/host/native-user: $(call si_objects,plain,host/native_user)
	$(call si_program,$(CXX))

$(SI_OUT)/host/native-user-%: $(call si_objects,plain,host/native_user)
	$(call msg,LINK,$@)
	$(Q)$(CXX) -pthread $< $(NATIVE_USER_$*) -o $@

# shapes/SHAPE_COMPILER_LEVEL_HARDENING.so. Each also has its functions under names of its own.
SHAPES := $(foreach shape,1 2 3 4 5 6 7,$(foreach compiler,gcc clang,$(foreach level,2 3 s, \
	$(foreach hardening,plain hard,$(shape)_$(compiler)_$(level)_$(hardening)))))
SHAPE_gcc = $(CC)
SHAPE_clang = $(CLANG) --target=$(ARCH)-linux-gnu -ffreestanding
SHAPE_plain := $(SI_PLAIN_$(ARCH)) -fno-stack-protector
SHAPE_hard := $(SI_HARDENED_$(ARCH)) -fstack-protector-strong
shape_part = $(word $(1),$(subst _, ,$*))

standin: $(SHAPES:%=$(SI_OUT)/shapes/%.so)

$(SI_OUT)/shapes/%.so: $(SI_SRC)/host/shapes.c
	$(call msg,LIB,$@)
	$(Q)mkdir -p $(@D) $(SI_OBJ)/shapes
	$(Q)$(SHAPE_$(call shape_part,2)) -DSHAPE=$(call shape_part,1) -O$(call shape_part,3) \
		$(SHAPE_$(call shape_part,4)) -fPIC -fasynchronous-unwind-tables -c $< \
		-o $(SI_OBJ)/shapes/$*.o
	$(Q)$(CC) -shared -s $(SI_OBJ)/shapes/$*.o -o $@ \
		-Wl,--defsym=alloc_$*=halMemAlloc,--defsym=free_$*=halMemFree
