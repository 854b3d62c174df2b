# `make test-field`: the verdicts, on running programs. FIELD_ARGS=--quick is the part that CI runs,
# which needs no more than the environment of `make test-real`.

# ONNX and PyTorch need different versions of protobuf.
field_environments := .ci/conda-env field python=3.12 pytorch-cpu=2.13 transformers gunicorn \
	uvicorn fastapi && .ci/conda-env onnx python=3.12 onnx onnxruntime

.PHONY: test-field

$(BUILD)/field/native: tests/field/programs/native.cpp
	$(call msg,CXX,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CXX) -std=gnu++17 -O2 -g -Wall -Werror -pthread $< -lz -o $@

test-field:
	$(call packages,install build standin test)
	$(Q)$(MAKE) all standin $(BUILD)/field/native
	$(Q)($(if $(filter --quick,$(FIELD_ARGS)),true,$(field_environments))) > /dev/null
	$(Q)MEMSCOPE_REAL="$$($(real_environment))" PYTHONPATH=tests/e2e \
		$(PYTHON) -B tests/field/score.py $(FIELD_ARGS)
