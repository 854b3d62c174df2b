# `make test-real`. The versions are fixed because the tests read llama-server's log.

real_environment := .ci/conda-env real 'llama.cpp=9222=cpu*' pytorch-cpu=2.13 python=3.12

.PHONY: real-environment test-real

real-environment:
	$(Q)$(real_environment) > /dev/null
	$(Q)for version in 3.9 3.10 3.11 3.12 3.13 3.14; do \
		.ci/conda-env python-$$version python=$$version > /dev/null || exit; done
	$(Q).ci/conda-env python-3.13t 'python=3.13=*_cp313t' > /dev/null

test-real: real-environment
	$(call packages,install build standin dist)
	$(Q)$(MAKE) all standin
	$(Q)MEMSCOPE_REAL="$$($(real_environment))" $(PYTHON) tests/run.py tests/real
