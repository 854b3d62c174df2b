# The program that asks NVML. It is linked dynamically even into a static tracer, which carries it.

NVML_PROGRAM := $(BUILD)/obj/memscope-nvml
USER_FLAGS += -DNVML_PROGRAM='"$(NVML_PROGRAM)"'

$(NVML_PROGRAM): user/target/nvml_program.c user/target/nvml.h | check-packages
	$(call msg,LINK,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) -O2 -s -fPIC -pie -nostartfiles -e nvml_program__start $< -o $@

$(BUILD)/obj/user/target/nvml.o $(BUILD)/asan/user/target/nvml.o: $(NVML_PROGRAM)
