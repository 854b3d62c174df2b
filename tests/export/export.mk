# `make test-export`, which `make test` includes, and `make bench-html`. Neither needs root.

.PHONY: bench-html test-export

test-export:
	$(call packages,install build standin test)
	$(Q)$(MAKE) all
	$(Q)$(PYTHON) tests/run.py tests/export

bench-html:
	$(call packages,install build standin test)
	$(Q)$(MAKE) all
	$(Q)PYTHONPATH=tests/e2e $(PYTHON) tests/export/bench_html.py
