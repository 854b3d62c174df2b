# The man page and the bash completion. Both take their options from --help.

MANUAL := $(BUILD)/memscope-bpf.8

.PHONY: install-manuals manual
install: install-manuals
manual: $(MANUAL)

install-manuals: $(MANUAL)
	$(Q)install -D -m 644 $(MANUAL) '$(DESTDIR)$(PREFIX)/share/man/man8/memscope-bpf.8'
	$(Q)install -D -m 644 user/cli/memscope-bpf.bash \
		'$(DESTDIR)$(PREFIX)/share/bash-completion/completions/memscope-bpf'

ifeq ($(ARCH),$(HOST_ARCH))
all: $(MANUAL)

$(BUILD)/memscope-bpf.8: docs/memscope-bpf.8.in user/cli/manual.awk $(TRACER)
	$(call msg,MAN,$@)
	$(Q)awk -v tracer='$(TRACER)' -f user/cli/manual.awk $< > $@
else
# A tracer for another CPU cannot run here, so one is built for this CPU, unless MANUAL is given.
$(BUILD)/memscope-bpf.8: docs/memscope-bpf.8.in $(TRACER)
	+$(Q)env -i PATH="$$PATH" $(MAKE) BUILD=$(BUILD)/host CLANG='$(CLANG)' BPFTOOL='$(BPFTOOL)' \
		WERROR='$(WERROR)' manual
	$(Q)cp $(BUILD)/host/memscope-bpf.8 $@
endif
