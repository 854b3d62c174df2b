# `make test-real`. The versions are fixed because the tests read llama-server's log.

real_environment := .ci/conda-env real 'llama.cpp=9222=cpu*' pytorch-cpu=2.13 python=3.12

.PHONY: real-environment test-real

real-environment:
	$(Q)$(real_environment) > /dev/null

test-real: real-environment
	$(call packages,install build standin)
	$(Q)$(MAKE) all
	$(Q)MEMSCOPE_REAL="$$($(real_environment))" $(PYTHON) tests/run.py tests/real
