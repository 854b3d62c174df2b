# Static builds for each CPU, in $(BUILD)/static-ARCH, and the guests that run them.

CPUS := x86_64 aarch64
# Slowest first, as they run two at a time.
GUESTS := 5.10-arm64 6.1-arm64 5.10-amd64

.PHONY: guest-files guest-images test-kernels
.PHONY: $(CPUS:%=static-%) $(CPUS:%=guest-files-%) $(GUESTS:%=guest-%)

# Makes the goals $(2) for the CPU $(1). This machine's compilers cannot build for another CPU,
# so a choice of them on the command line is not passed down.
make_static = $(MAKE) MAKEOVERRIDES= ARCH=$(1) BUILD=$(BUILD)/static-$(1) STATIC=1 \
	$(if $(filter $(HOST_ARCH),$(1)),,CC=$(1)-linux-gnu-gcc CXX=$(1)-linux-gnu-g++ \
	SYSROOT="$$($(PYTHON) tests/kernels/debian.py sysroot $(1))") $(2)

$(CPUS:%=static-%): static-%:
	+$(Q)$(call make_static,$*,all)

$(CPUS:%=guest-files-%): guest-files-%: static-%
	+$(Q)$(call make_static,$*,standin)

guest-files: $(CPUS:%=guest-files-%)

guest-images:
	$(Q)for guest in $(GUESTS); do $(PYTHON) tests/kernels/guest.py --fetch $$guest || exit; done

# Two guests' consoles would interleave, so each is printed whole when it ends.
$(GUESTS:%=guest-%): guest-%:
	$(call msg,GUEST,$*)
	$(Q)$(PYTHON) tests/kernels/guest.py --no-build $* > $(BUILD)/$@.log 2>&1; \
		status=$$?; cat $(BUILD)/$@.log; exit $$status

test-kernels:
	$(call packages,install build standin test dist kernels)
	$(Q)$(MAKE) guest-files guest-images
	$(Q)MAKEFLAGS= $(MAKE) --no-print-directory -k -j2 BUILD=$(BUILD) $(GUESTS:%=guest-%)
