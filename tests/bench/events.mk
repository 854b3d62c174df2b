# `sudo make bench-events`, which is part of `make bench`.

.PHONY: bench-events

bench-events:
	$(call packages,install build standin)
	$(Q)$(MAKE) all $(BENCH_OUT)/event-calls
	$(Q)$(PYTHON) tests/bench/event_costs.py

$(BENCH_OUT)/event-calls: tests/bench/event_calls.c tests/standin/events/events.h \
		$(SI_OUT)/v2/libascend_hal.so \
		$(addprefix $(EVENTS)/,libops-old.so libmbuf.so libmodel_deployer.so)
	$(call msg,CC,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) -O2 -g $(filter-out %.h,$^) \
		-Wl,-rpath,'$$ORIGIN/../standin/v2:$$ORIGIN/../standin/events' -o $@
