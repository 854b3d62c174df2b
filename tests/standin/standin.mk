# The stand-in libraries and the programs that tests trace. Under $(BUILD)/standin:
#
#   v2/ v3/     driver, runtime and ACL of each driver generation, with `server` and `puppet`
#   hardened/   v2 with endbr64 on x86_64, or BTI and pointer authentication on aarch64,
#               and with the stack protector in its C++ layers
#   nohal/      the runtime with the driver inside it, so that no hal* symbol is exported
#   ifunc/ versioned/   drivers whose entry points are IFUNCs, or have two versions
#   host/       libggml-base.so, libc10.so, on x86_64 libepilogues.so, and a `puppet` that maps no
#               allocator at its start
#   debug/      the debug file of v2/puppet-stripped

SI_SRC := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))
SI_OUT := $(BUILD)/standin
SI_OBJ := $(SI_OUT)/obj

# CFLAGS is left out on purpose: the shape of this code is what the tests are about.
SI_PLAIN_x86_64 := -fomit-frame-pointer -fcf-protection=none
SI_PLAIN_aarch64 := -mbranch-protection=none
SI_HARDENED_x86_64 := -fomit-frame-pointer -fcf-protection=full
SI_HARDENED_aarch64 := -mbranch-protection=standard
# A jump table would keep return probes off the protector's branch.
SI_PROTECTED := -fstack-protector-all -fno-jump-tables
SI_FLAGS := -O2 -g -fPIC -fvisibility=hidden -fasynchronous-unwind-tables -pthread -D_GNU_SOURCE \
	-U_FORTIFY_SOURCE -Wall -Wextra -Wno-unused-parameter -MMD -MP
SI_LINK = -pthread -Wl,--no-as-needed,--enable-new-dtags,-rpath,'$$ORIGIN'
SI_SHARED = -shared -Wl,-soname,$(@F),--build-id=none,-z,defs $(SI_LINK)
FLAGS_standin := $(CC) $(CXX) $(SI_FLAGS) $(SI_PLAIN_$(ARCH)) $(SI_HARDENED_$(ARCH)) $(SI_PROTECTED)
SI_BUILD_ID := 5354414e44494e2d707570706574000000000001

SI_DRIVER_CORE := $(addprefix driver/,alloc heap hooks share stats vmm)
SI_DRIVER := $(SI_DRIVER_CORE) driver/entry
SI_RUNTIME := runtime/runtime runtime/acl_impl
SI_PUPPET := $(addprefix targets/,puppet puppet_calls puppet_paths puppet_process)

# $(call si_objects,FLAVOUR,SOURCES)
si_objects = $(patsubst %,$(SI_OBJ)/$(1)/%.o,$(2))
si_inputs = $(filter %.o %.so,$^)

# $(call si_library,COMPILER,FLAGS)
define si_library
$(call msg,LIB,$@)
$(Q)mkdir -p $(@D)
$(Q)$(1) $(SI_SHARED) $(2) $(si_inputs) -o $@
$(Q)$(STRIP) $@
endef

# $(call si_program,COMPILER,FLAGS)
define si_program
$(call msg,LINK,$@)
$(Q)mkdir -p $(@D)
$(Q)$(1) $(2) $(si_inputs) -o $@
endef

# $(call si_flavour,NAME,FLAGS,MORE C++ FLAGS)
define si_flavour
$(SI_OBJ)/$(1)/%.o: $(SI_SRC)/%.c $(BUILD)/flags/standin
	$$(call msg,CC,$$@)
	$$(Q)mkdir -p $$(@D)
	$$(Q)$$(CC) -std=gnu11 $(SI_FLAGS) $(2) $$(SI_FILE_FLAGS) -c $$< -o $$@

$(SI_OBJ)/$(1)/%.o: $(SI_SRC)/%.cpp $(BUILD)/flags/standin
	$$(call msg,CXX,$$@)
	$$(Q)mkdir -p $$(@D)
	$$(Q)$$(CXX) -std=gnu++17 $(SI_FLAGS) $(2) $(3) -c $$< -o $$@
endef

$(SI_OBJ)/%/driver/entry.o: SI_FILE_FLAGS := -fstack-protector-strong

$(eval $(call si_flavour,plain,$(SI_PLAIN_$(ARCH))))
$(eval $(call si_flavour,v3,$(SI_PLAIN_$(ARCH)) -DSTANDIN_GENERATION=3))
$(eval $(call si_flavour,hardened,$(SI_HARDENED_$(ARCH)),$(SI_PROTECTED)))

# $(call si_upper_layers,DIRECTORY,FLAVOUR,DRIVER LIBRARY)
define si_upper_layers
$(SI_OUT)/$(1)/libruntime.so: $(call si_objects,$(2),$(SI_RUNTIME))
	$$(call si_library,$$(CXX),-Xlinker -Bsymbolic -ldl)

$(SI_OUT)/$(1)/libacl_rt.so: $(call si_objects,$(2),runtime/acl) $(SI_OUT)/$(1)/libruntime.so
	$$(call si_library,$$(CC))

$(SI_OUT)/$(1)/puppet: $(call si_objects,$(2),$(SI_PUPPET)) \
		$(addprefix $(SI_OUT)/$(1)/,libacl_rt.so libruntime.so $(3)) \
		| $(SI_OUT)/$(1)/libruntime_v100.so
	$$(call si_program,$$(CXX),$$(SI_LINK) -ldl)

SI_TARGETS += $(SI_OUT)/$(1)/puppet
endef

# $(call si_stack,DIRECTORY,FLAVOUR,DRIVER FLAVOUR)
define si_stack
$(call si_upper_layers,$(1),$(2),libascend_hal.so)

$(SI_OUT)/$(1)/libascend_hal.so: $(call si_objects,$(3),$(SI_DRIVER))
	$$(call si_library,$$(CC))

$(SI_OUT)/$(1)/libruntime_v100.so: $(call si_objects,$(2),runtime/chip) \
		$(SI_OUT)/$(1)/libascend_hal.so
	$$(call si_library,$$(CXX))

$(SI_OUT)/$(1)/server: $(call si_objects,$(2),targets/server) \
		$(addprefix $(SI_OUT)/$(1)/,libacl_rt.so libruntime.so libascend_hal.so) \
		| $(SI_OUT)/$(1)/libruntime_v100.so
	$$(call si_program,$$(CC),$$(SI_LINK))

SI_TARGETS += $(SI_OUT)/$(1)/server
endef

SI_TARGETS := $(addprefix $(SI_OUT)/,ifunc/libascend_hal.so versioned/libascend_hal.so \
	host/libggml-base.so host/libc10.so host/puppet host/static-leaker \
	v2/puppet-cancel v2/puppet-stripped)

$(eval $(call si_stack,v2,plain,plain))
$(eval $(call si_stack,v3,plain,v3))
$(eval $(call si_stack,hardened,hardened,hardened))
$(eval $(call si_upper_layers,nohal,plain,libruntime_v100.so))

$(SI_OUT)/nohal/libruntime_v100.so: $(call si_objects,plain,runtime/chip $(SI_DRIVER)) \
		$(SI_SRC)/driver/unexported.map
	$(call si_library,$(CXX),-Xlinker --version-script=$(filter %.map,$^))

$(SI_OUT)/ifunc/libascend_hal.so: $(call si_objects,plain,$(SI_DRIVER_CORE) driver/entry_ifunc)
	$(call si_library,$(CC))

$(SI_OUT)/versioned/libascend_hal.so: $(SI_SRC)/driver/versioned.map \
		$(call si_objects,plain,$(SI_DRIVER_CORE) driver/entry_versioned)
	$(call si_library,$(CC),-Xlinker --version-script=$<)

$(SI_OUT)/host/libggml-base.so: $(call si_objects,plain,host/ggml)
	$(call si_library,$(CC))

$(SI_OUT)/host/libc10.so: $(call si_objects,plain,host/c10)
	$(call si_library,$(CXX))

ifeq ($(ARCH),x86_64)
SI_TARGETS += $(SI_OUT)/host/libepilogues.so
endif

$(SI_OUT)/host/libepilogues.so: $(SI_SRC)/host/epilogues_x86_64.S
	$(call si_library,$(CC),$<)

$(SI_OUT)/host/puppet: $(call si_objects,plain,$(SI_PUPPET))
	$(call si_program,$(CXX),$(SI_LINK) -ldl)

$(SI_OUT)/host/static-leaker: $(call si_objects,plain,targets/leaker $(SI_DRIVER))
	$(call si_program,$(CC),-static -pthread)

SI_V2_LIBRARIES := $(addprefix $(SI_OUT)/v2/,libacl_rt.so libruntime.so libascend_hal.so)

$(SI_OUT)/v2/puppet-cancel: $(call si_objects,plain,$(SI_PUPPET) targets/puppet_cancel) \
		$(SI_V2_LIBRARIES)
	$(call si_program,$(CXX),$(SI_LINK) -ldl)

SI_DEBUG_FILE := $(SI_OUT)/debug/.build-id/53/$(SI_BUILD_ID:53%=%).debug

$(SI_OUT)/v2/puppet-stripped: $(call si_objects,plain,$(SI_PUPPET)) $(SI_V2_LIBRARIES)
	$(call si_program,$(CXX),$(SI_LINK) -Xlinker --build-id=0x$(SI_BUILD_ID) -ldl)
	$(Q)mkdir -p $(dir $(SI_DEBUG_FILE))
	$(Q)$(STRIP) --only-keep-debug $@ -o $(SI_DEBUG_FILE)
	$(Q)$(STRIP) $@

# The Go caller is not cross-compiled. Where it is missing, its test says so.
GO ?= go
ifeq ($(ARCH) found,$(shell uname -m) $(shell command -v $(GO) >/dev/null && echo found))
SI_TARGETS += $(SI_OUT)/v2/cgo-caller
endif

$(SI_OUT)/v2/cgo-caller: $(SI_SRC)/targets/cgo_caller.go $(SI_SRC)/ascend.h \
		$(SI_OUT)/v2/libascend_hal.so
	$(call msg,GO,$@)
	$(Q)CC='$(CC)' CGO_ENABLED=1 GOCACHE='$(abspath $(SI_OBJ)/go)' \
		CGO_CFLAGS='-O2 -I$(abspath $(SI_SRC))' \
		CGO_LDFLAGS='-L$(abspath $(@D)) -lascend_hal -Wl,-rpath,$$ORIGIN' $(GO) build -o $@ $<

.PHONY: standin
standin: $(SI_TARGETS)

-include $(wildcard $(SI_OBJ)/*/*/*.d)
