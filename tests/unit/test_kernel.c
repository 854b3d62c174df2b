#include "sandbox.h"

#include <errno.h>

#include "capture/kernel.h"

static const struct kernel_features oldest_supported = {
	.privileged = true, .own_proc = true, .ring_buffer = true, .btf = true, .uprobe_pmu = 7
};

static void assert_obstacle(const struct kernel_features *kernel, const char *words)
{
	const char *line = kernel__obstacle(kernel, NULL) ?: "none";

	if (!strstr(line, words) || !strstr(line, "; ") || strchr(line, '\n'))
		fail_msg("'%s' is not one line with '%s' and a remedy", line, words);
}

static void needs_no_optional_feature(void **state)
{
	(void)state;
	assert_null(kernel__obstacle(&oldest_supported, NULL));
}

/* Linux 4.19 has no BTF either, and a BTF file would not help it. */
static void names_a_missing_ring_buffer(void **state)
{
	struct kernel_features kernel = oldest_supported;

	(void)state;
	kernel.ring_buffer = kernel.btf = false;
	assert_string_equal(kernel__obstacle(&kernel, NULL),
			    "this kernel has no BPF ring buffer; use Linux 5.10 or later");
	assert_string_equal(kernel__obstacle(&kernel, "file"), kernel__obstacle(&kernel, NULL));
}

static void a_file_stands_in_for_btf(void **state)
{
	struct kernel_features kernel = oldest_supported;

	(void)state;
	kernel.btf = false;
	assert_obstacle(&kernel, "--btf FILE");
	assert_null(kernel__obstacle(&kernel, "file"));
}

/* Without privilege every other test fails too, and says nothing about the kernel. */
static void names_the_most_basic_obstacle(void **state)
{
	struct kernel_features kernel = oldest_supported;

	(void)state;
	kernel.own_proc = false;
	assert_obstacle(&kernel, "PID namespace");
	kernel.uprobe_pmu = -1;
	assert_obstacle(&kernel, "CONFIG_UPROBE_EVENTS");
	kernel.ring_buffer = false;
	kernel.bpf_error = -EPERM;
	assert_obstacle(&kernel, "not permitted");
	kernel.bpf_error = -ENOSYS;
	assert_obstacle(&kernel, "CONFIG_BPF_SYSCALL");
	kernel.privileged = false;
	assert_obstacle(&kernel, "sudo");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(needs_no_optional_feature),
		cmocka_unit_test(names_a_missing_ring_buffer),
		cmocka_unit_test(a_file_stands_in_for_btf),
		cmocka_unit_test(names_the_most_basic_obstacle),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
