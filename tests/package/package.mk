# `make test-package`: the tarball, the .deb, an installed clone, the demo and the manuals.

.PHONY: test-package

test-package:
	$(call packages,install build standin test)
	$(Q)$(MAKE) all standin
	$(Q)$(MAKE) dist
	$(Q)$(PYTHON) tests/run.py tests/package
