# `make demo` and `make dist`. Both kinds of package hold what `make install` lays out.

DIST := $(BUILD)/dist

.PHONY: demo dist $(CPUS:%=dist-%)

demo:
	$(call packages,install build standin)
	$(Q)$(MAKE) all standin
	$(Q)user/packaging/demo $(BUILD)

$(CPUS:%=dist-%): dist-%: static-% $(MANUAL)
	$(Q)rm -rf $(BUILD)/stage-$*
	+$(Q)$(call make_static,$*,install DESTDIR=$(BUILD)/stage-$* PREFIX=/usr \
		MANUAL=$(MANUAL))
	$(call msg,PACK,$(DIST)/memscope-bpf-$(VERSION)-$*)
	$(Q)user/packaging/pack $(BUILD)/stage-$* $* $(VERSION) $(DIST)

dist:
	$(call packages,install build dist)
	$(Q)$(MAKE) $(CPUS:%=dist-%)
