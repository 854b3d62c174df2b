#include "providers/ascend_driver.h"

#include "target/environment.h"

#define DRV_ERROR_OUT_OF_MEMORY 6
#define ACL_ERROR_BAD_ALLOC 200000
#define ACL_ERROR_RT_MEMORY_ALLOCATION 207001
#define ACL_ERROR_RT_DEVICE_OOM 207018

static const int no_memory_codes[] = { DRV_ERROR_OUT_OF_MEMORY, ACL_ERROR_BAD_ALLOC,
				       ACL_ERROR_RT_MEMORY_ALLOCATION, ACL_ERROR_RT_DEVICE_OOM, 0 };

#define OF_DRIVER .driver = &ascend_driver, .no_memory_codes = no_memory_codes

struct keyspace ascend_memory_keys = { "ascend", .is_sampled = true, .holds_pools = true,
				       OF_DRIVER };
struct keyspace ascend_handles_keys = { "ascend-physical", OF_DRIVER };
struct keyspace ascend_registered_keys = { "ascend-registered", OF_DRIVER };
struct keyspace ascend_ipc_keys = { "ascend-ipc", OF_DRIVER };

const struct type hal_type = { .name = "HAL", .role = ROLE_DRIVER };

struct block_kind ascend__pool_kind(struct feed *feed, const struct type *type, int user_device,
				    uint64_t address)
{
	const struct block *parent = books__driver_block(feed->books, address);
	struct block_kind kind = { type, "device", type->name, .device = NO_DEVICE,
				   .host_device = NO_DEVICE };

	if (user_device >= 0 && user_device < MAX_USER_DEVICES) {
		int16_t *logical = &feed->logical_devices[user_device];

		feed__use_devices(feed);
		if (parent && parent->kind->device != NO_DEVICE)
			*logical = (int16_t)(parent->kind->device + 1);
		kind.device = *logical ? *logical - 1 : user_device;
	}
	feed__add_host_device(feed, &ascend_driver, &kind);
	return kind;
}

static void read_numbers(struct feed *feed, const struct driver_client *client,
			 char *const *environment)
{
	if (!environment && feed__device_ids(feed, &ascend_driver))
		return;
	feed__set_visible_devices(feed,
				  environment__get(environment, "ASCEND_RT_VISIBLE_DEVICES") ?: "");
	uda__read_device_ids(client->proc_root, client->tid,
			     feed__add_device_ids(feed, &ascend_driver));
}

static int read_totals(struct feed *feed, const struct driver_client *client,
		       struct driver_usage *usage)
{
	struct device_ids *ids = feed__add_device_ids(feed, &ascend_driver);

	uda__read_device_ids(client->proc_root, client->tid, ids);
	return svm__read_usage(client->proc_root, client->host_pid, ids, usage);
}

const struct driver ascend_driver = { &hal_type, read_numbers, read_totals };
