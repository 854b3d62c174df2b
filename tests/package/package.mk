# `make dist` and its tests. Both kinds of package hold what `make install` lays out.

DIST := $(BUILD)/dist

.PHONY: dist test-package $(CPUS:%=dist-%)

$(CPUS:%=dist-%): dist-%: static-% $(MANUAL)
	$(Q)rm -rf $(BUILD)/stage-$*
	+$(Q)$(call make_static,$*,install DESTDIR=$(BUILD)/stage-$* PREFIX=/usr \
		MANUAL=$(MANUAL))
	$(call msg,PACK,$(DIST)/memscope-bpf-$(VERSION)-$*)
	$(Q)tests/package/pack $(BUILD)/stage-$* $* $(VERSION) $(DIST)

dist:
	$(call packages,install build dist)
	$(Q)$(MAKE) $(CPUS:%=dist-%)

test-package:
	$(call packages,install build standin test)
	$(Q)$(MAKE) all standin
	$(Q)$(MAKE) dist
	$(Q)$(PYTHON) tests/run.py tests/package
