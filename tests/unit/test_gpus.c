#include "sandbox.h"

#include "target/gpus.h"

#define INFORMATION(model, uuid, minor)                                                     \
	"Model: \t\t " model "\nIRQ:   \t\t 40\nGPU UUID: \t " uuid "\nBus Type: \t PCIe\n" \
	"Device Minor: \t " minor "\nGPU Excluded:\t No\n"
#define GPU(bus) "driver/nvidia/gpus/0000:" bus ":00.0/information"
#define VISIBLE "CUDA_VISIBLE_DEVICES="

/* The host-wide id of each of the process's devices. */
static const char *ids_under(const char *variable, const char *another)
{
	char *const environment[] = { (char *)variable, (char *)another, NULL };
	static char text[64];
	struct device_ids ids;
	size_t count = gpus__read_device_ids(".", AT_FDCWD, environment, &ids);

	text[0] = '\0';
	for (size_t i = 0; i < count; i++)
		sprintf(text + strlen(text), "%d ", ids.host[i]);
	assert_int_equal(ids.host[count], -1);
	return text;
}

/* A container that was given the last two of three. The minors are not in the order of the buses.
 */
static void put_container(const char *last)
{
	put_file(GPU("3b"), INFORMATION("NVIDIA H100", "GPU-aaaa-1", "2"));
	put_file(GPU("5e"), INFORMATION("NVIDIA H100", "GPU-bbbb-2", "1"));
	put_file(GPU("af"), last);
	put_file("dev/nvidia0", "");
	put_file("dev/nvidia1", "");
}

static void without_the_drivers_files_the_list_is_all_there_is(void **state)
{
	(void)state;
	assert_string_equal(ids_under(VISIBLE "5, 2,", NULL), "5 2 ");
	assert_string_equal(ids_under(VISIBLE "GPU-aaaa,1", NULL), "-1 1 ");
	assert_string_equal(ids_under(VISIBLE, NULL), "");
	assert_string_equal(ids_under(NULL, NULL), "");
}

static void a_container_counts_only_its_own(void **state)
{
	(void)state;
	put_container(INFORMATION("NVIDIA H100", "GPU-cccc-3", "0"));
	assert_string_equal(ids_under(NULL, NULL), "1 2 ");
	assert_string_equal(ids_under(VISIBLE "1,0,2,-1", NULL), "2 1 -1 -1 ");
	assert_string_equal(ids_under(VISIBLE "GPU-cc,GPU-bbbb-2,MIG-dd", NULL), "2 1 -1 ");
}

static void mixed_models_have_no_known_order_unless_it_is_by_bus(void **state)
{
	(void)state;
	put_container(INFORMATION("NVIDIA H200", "GPU-cccc-3", "0"));
	assert_string_equal(ids_under(VISIBLE "1,GPU-bb", NULL), "-1 1 ");
	assert_string_equal(ids_under(VISIBLE "1", "CUDA_DEVICE_ORDER=PCI_BUS_ID"), "2 ");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sandboxed_test(without_the_drivers_files_the_list_is_all_there_is),
		sandboxed_test(a_container_counts_only_its_own),
		sandboxed_test(mixed_models_have_no_known_order_unless_it_is_by_bus),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
