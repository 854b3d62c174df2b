# `make test-real`. The versions are fixed because the tests read llama-server's log.

real_environment := .ci/conda-env real 'llama.cpp=9222=cpu*' pytorch-cpu=2.13 python=3.12
# PyTorch for CUDA comes without NVIDIA's maths libraries, which are 3 GB, so what else it needs is
# named. The solver is told that there is a driver. cudart.c is written for these versions.
cuda_environment := CONDA_OVERRIDE_CUDA=12.9 .ci/conda-env cuda python=3.13 numpy setproctitle \
	typing_extensions 'libblas=*=*mkl' mkl=2025.3 libprotobuf=6.33.5 sleef=3.9 libuv \
	cuda-compat-impl=595 \
	--no-deps 'libtorch=2.10.0=cuda129_mkl*_303' 'pytorch=2.10.0=cuda129_mkl_py313*_303'

.PHONY: real-environment test-real

real-environment:
	$(Q)$(real_environment) > /dev/null
	$(Q)$(cuda_environment) > /dev/null
	$(Q)for version in 3.9 3.10 3.11 3.12 3.13 3.14; do \
		.ci/conda-env python-$$version python=$$version > /dev/null || exit; done
	$(Q).ci/conda-env python-3.13t 'python=3.13=*_cp313t' > /dev/null

test-real: real-environment
	$(call packages,install build standin dist)
	$(Q)$(MAKE) all standin
	$(Q)CC='$(CC)' tests/real/build-cudart "$$($(cuda_environment))" $(BUILD)/real
	$(Q)MEMSCOPE_REAL="$$($(real_environment))" $(PYTHON) tests/run.py tests/real
