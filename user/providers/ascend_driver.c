#include "providers/ascend_driver.h"

#include <stdlib.h>
#include <string.h>

#include "target/environment.h"
#include "target/svm.h"
#include "util/mem.h"

#define MODULE_APP 33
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

struct block_kind ascend__pool_kind(struct call_reader *reader, const struct type *type,
				    int user_device, uint64_t address)
{
	const struct block *parent = matcher__driver_block(reader->matcher, address);
	struct block_kind kind = { type, "device", type->name, .device = NO_DEVICE,
				   .host_device = NO_DEVICE };

	if (user_device >= 0 && user_device < MAX_USER_DEVICES) {
		int16_t *logical = &reader->logical_devices[user_device];

		call_reader__use_devices(reader);
		if (parent && parent->kind->device != NO_DEVICE)
			*logical = (int16_t)(parent->kind->device + 1);
		kind.device = *logical ? *logical - 1 : user_device;
	}
	call_reader__add_host_device(reader, &ascend_driver, &kind);
	return kind;
}

static void read_numbers(struct call_reader *reader, const struct driver_client *client,
			 char *const *environment)
{
	if (!environment && call_reader__device_ids(reader, &ascend_driver))
		return;
	call_reader__set_visible_devices(
		reader, environment__get(environment, "ASCEND_RT_VISIBLE_DEVICES") ?: "");
	uda__read_device_ids(client->proc_root, client->tid,
			     call_reader__add_device_ids(reader, &ascend_driver));
}

static int read_totals(struct call_reader *reader, const struct driver_client *client,
		       struct driver_usage *usage)
{
	struct device_ids *ids = call_reader__add_device_ids(reader, &ascend_driver);

	uda__read_device_ids(client->proc_root, client->tid, ids);
	return svm__read_usage(client->proc_root, client->host_pid, ids, usage);
}

/* Each container numbers its devices from 0, so only host-wide ids can be compared. */
static struct device_share *list_others(struct call_reader *reader,
					const struct driver_client *client, int device,
					size_t *count)
{
	const int host_id = call_reader__add_device_ids(reader, &ascend_driver)->host[device];
	size_t pid_count;
	pid_t *pids = svm__list_processes(client->proc_root, &pid_count);
	struct device_share *others = xcalloc(pid_count + 1, sizeof(*others));
	struct driver_usage usage;
	struct device_ids ids;

	*count = 0;
	for (size_t i = 0; i < pid_count; i++) {
		/* From another PID namespace, the driver's pids lead to no process or the wrong
		 * one. */
		uda__read_device_ids(client->proc_root,
				     client->pid == client->host_pid ? pids[i] : -1, &ids);
		if (pids[i] == client->host_pid ||
		    svm__read_usage(client->proc_root, pids[i], &ids, &usage))
			continue;
		for (int theirs = 0; theirs < MAX_DEVICES; theirs++) {
			if (usage.bytes[theirs] && ids.host[theirs] == host_id &&
			    (host_id >= 0 || theirs == device)) {
				others[(*count)++] =
					(struct device_share){ pids[i], usage.bytes[theirs] };
				break;
			}
		}
	}
	free(pids);
	return others;
}

/* Whole pages. */
static uint64_t charge(const struct block *block)
{
	const char *pages = block->kind->page_type ?: "";

	return size_rounded_up(block__bytes(block), !strcmp(pages, "giant") ? 1 << 30 :
						    !strcmp(pages, "huge")  ? 2 << 20 :
									      4096);
}

/* As in the driver's common_pkg.h. */
/* clang-format off */
#define M(id, name) [id] = "CANN@" #name
static const char *const owners[] = {
	M(0, UNKNOWN), M(1, IDEDD), M(2, IDEDH), M(3, HCCL), M(4, FMK), M(5, HIAIENGINE),
	M(6, DVPP), M(7, RUNTIME), M(8, CCE), M(9, HLT), M(22, DEVMM), M(23, TSDRV),
	M(24, LIBMEDIA), M(25, CCECPU), M(26, ASCENDDK), M(27, HCCP_SCHEDULE), M(28, HCCP),
	M(29, ROCE), M(30, TEFUSION), M(31, PROFILING), M(32, DP), M(33, APP), M(35, TSDUMP),
	M(36, AICPU), M(37, AICPU_SCHEDULE), M(38, TDT), M(39, FE), M(40, MD), M(41, MB), M(42, ME),
	M(45, GE), M(48, ASCENDCL), M(54, PROCMGR), M(56, AIVECTOR), M(57, TBE), M(58, FV),
	M(60, TUNE), M(61, HSS), M(62, FFTS), M(63, OP), M(64, UDF), M(65, HICAID), M(66, TSYNC),
	M(67, AUDIO), M(68, TPRT), M(69, ASCENDCKERNEL), M(70, ASYS), M(71, ATRACE), M(72, RTC),
	M(73, SYSMONITOR), M(74, AML), M(75, MBUFF), M(76, CUSTOM_SCHEDULE),
};
/* clang-format on */

static const char *owner_of(uint64_t module)
{
	return module < ARRAY_SIZE(owners) && owners[module] ? owners[module] : owners[0];
}

const struct driver ascend_driver = {
	.type = &hal_type,
	.read_numbers = read_numbers,
	.read_totals = read_totals,
	.totals_advice = "the driver shows it only on the host and in the process's own container",
	.list_others = list_others,
	.charge = charge,
	.owner_of = owner_of,
	.pool_module = MODULE_APP,
};
