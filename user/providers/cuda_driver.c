#include "providers/cuda_driver.h"

#include <unistd.h>

#include "target/gpus.h"
#include "target/proc.h"

#define CUDA_ERROR_OUT_OF_MEMORY 2
#define OF_DRIVER                                                \
	.driver = &cuda_driver, .no_memory_codes = (const int[]) \
	{                                                        \
		CUDA_ERROR_OUT_OF_MEMORY, 0                      \
	}

struct keyspace cuda_memory_keys = { "cuda", .is_sampled = true, .holds_pools = true, OF_DRIVER };
struct keyspace cuda_handles_keys = { "cuda-physical", OF_DRIVER };
struct keyspace cuda_registered_keys = { "cuda-registered", OF_DRIVER };

const struct type cuda_type = { .name = "CUDA", .role = ROLE_DRIVER };

static void read_numbers(struct feed *feed, const struct driver_client *client,
			 char *const *environment)
{
	int root_fd = environment ? proc__open_root(client->tid) : -1;

	if (root_fd < 0)
		return;
	feed->has_one_device = gpus__read_device_ids(client->proc_root, root_fd, environment,
						     feed__add_device_ids(feed, &cuda_driver)) == 1;
	close(root_fd);
}

const struct driver cuda_driver = { &cuda_type, .read_numbers = read_numbers };
