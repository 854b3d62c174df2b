# The mstx injection library. torch_npu and MindSpore report their pools only when a preloaded file
# has the second name once symlinks are resolved, so that one is a copy.

MSTX_LIBRARY := $(BUILD)/libmemscope-mstx.so
MSTX_LIBRARIES := $(MSTX_LIBRARY) $(BUILD)/libascend_kernel_hook.so
MSTX_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(sort $(wildcard user/mstx/*.c)))

all: $(MSTX_LIBRARIES)

$(MSTX_OBJECTS): USER_FLAGS += -fPIC -fvisibility=hidden

# nodelete: every copy of mstx keeps pointers to its functions.
$(MSTX_LIBRARY): $(MSTX_OBJECTS)
	$(call msg,LINK,$@)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,--as-needed,-z,defs,-z,nodelete $^ -ldl -o $@

$(BUILD)/libascend_kernel_hook.so: $(MSTX_LIBRARY)
	$(call msg,COPY,$@)
	$(Q)install -m 755 $< $@

.PHONY: install-mstx
install: install-mstx
install-mstx: $(MSTX_LIBRARIES)
	$(Q)install -D -m 644 -t '$(DESTDIR)$(PREFIX)/lib/memscope-bpf' $^

-include $(MSTX_OBJECTS:.o=.d)
