/* The Ascend driver's memory, its numbering of devices and its totals. */
#pragma once

#include "providers/call_reader.h"

extern const struct driver ascend_driver;
extern const struct type hal_type;
extern struct keyspace ascend_memory_keys, ascend_handles_keys, ascend_registered_keys,
	ascend_ipc_keys;

/* The kind of a pool's block. Frameworks give the user's device number, which is turned into the
 * driver's; the driver block at @address, if there is one, has the last word on that.
 */
struct block_kind ascend__pool_kind(struct call_reader *reader, const struct type *type,
				    int user_device, uint64_t address);
