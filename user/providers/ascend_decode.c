/* Bit layouts are those of the driver's ascend_hal_define.h. */
#include "providers/ascend_decode.h"

#include "util/mem.h"

#define FLAG_DEVICE_MASK 0x3ff
#define FLAG_SPACE_SHIFT 10
#define FLAG_HUGE_PAGE (1ULL << 17)
#define FLAG_GIANT_PAGE (1ULL << 31)
#define FLAG_MODULE_SHIFT 56
#define PROP_SIDE_DEVICE 1
#define MODULE_ASCENDCL 48
#define CLOSE_HOST_USER 2
#define REGISTER_TYPE_MASK 0xffff
#define DEV_SVM_MAP_HOST 2
#define DEV_MEM_MAP_HOST 4
#define INFO_DDR 1
#define INFO_HBM 2
#define POOL_GRANULE (2ULL << 20)

enum space {
	SPACE_SVM,
	SPACE_DEVICE,
	SPACE_HOST,
	SPACE_DVPP,
	SPACE_HOST_AGENT,
	SPACE_RESERVE,
	SPACE_HOST_UVA,
	SPACE_UVM,
};

static const char *const space_names[] = { "svm",	 "device",  "host",	"dvpp",
					   "host_agent", "reserve", "host_uva", "uvm" };
static const char *const page_names[] = { "normal", "huge", "giant" };

/* The upper half of a register that holds a 32-bit argument is junk. */
static int device_of(uint64_t operand)
{
	return (uint32_t)operand <= FLAG_DEVICE_MASK ? (int)(uint32_t)operand : NO_DEVICE;
}

static void place(struct operation *op, uint64_t space, int device, const char *alloc_type)
{
	bool on_host = space == SPACE_HOST || space == SPACE_HOST_AGENT || space == SPACE_HOST_UVA;

	op->kind.type = on_host ? &host_pinned_type : &hal_type;
	op->kind.space = space < ARRAY_SIZE(space_names) ? space_names[space] : "unknown";
	/* For host memory and UVM the runtime leaves the device 0, where it means nothing. */
	op->kind.device = on_host || space == SPACE_UVM ? NO_DEVICE : device;
	op->kind.alloc_type = alloc_type;
}

void ascend_by_flag(const __u64 *operands, struct operation *op)
{
	uint64_t flag = operands[OPERAND_AUX0], space = flag >> FLAG_SPACE_SHIFT & 0xf;

	place(op, space, (int)(flag & FLAG_DEVICE_MASK), "alloc");
	op->kind.owner = ascend_driver.owner_of(flag >> FLAG_MODULE_SHIFT);
	op->kind.page_type = page_names[flag & FLAG_GIANT_PAGE ? 2 : !!(flag & FLAG_HUGE_PAGE)];
	if (space == SPACE_RESERVE)
		op->action = ACTION_NONE;
}

void ascend_physical(const __u64 *operands, struct operation *op)
{
	uint64_t side = (uint32_t)operands[OPERAND_AUX0], page = operands[OPERAND_AUX1] >> 32;

	place(op, side == PROP_SIDE_DEVICE ? SPACE_DEVICE : SPACE_HOST,
	      device_of(operands[OPERAND_AUX0] >> 32), "create");
	op->kind.owner = ascend_driver.owner_of((uint32_t)operands[OPERAND_AUX1]);
	op->kind.page_type = page < ARRAY_SIZE(page_names) ? page_names[page] : NULL;
}

void ascend_runtime_registered(const __u64 *operands, struct operation *op)
{
	(void)operands;
	op->kind.space = space_names[SPACE_HOST];
	op->kind.alloc_type = "register";
}

void ascend_registered(const __u64 *operands, struct operation *op)
{
	uint64_t type = operands[OPERAND_AUX1] & REGISTER_TYPE_MASK;

	ascend_runtime_registered(operands, op);
	/* Device memory that is mapped to the host is a device block already. It is remembered all
	 * the same, because an unregistration need not give the type.
	 */
	if (type == DEV_SVM_MAP_HOST || type == DEV_MEM_MAP_HOST) {
		op->flags |= OPERATION_EMPTY;
		op->kind.type = &hal_type;
		op->kind.space = space_names[SPACE_DEVICE];
	}
	op->kind.device = device_of(operands[OPERAND_AUX0]);
	/* The same memory can be registered once with each device. */
	op->key ^= (uint64_t)(op->kind.device + 1) << 52;
}

static void import(struct operation *op, int device)
{
	op->kind.type = &ipc_import_type;
	op->kind.space = space_names[SPACE_DEVICE];
	op->kind.alloc_type = "import";
	op->kind.device = device;
}

void ascend_imported(const __u64 *operands, struct operation *op)
{
	/* halShmemOpenHandle names no device, and has its name as this operand instead. */
	import(op, operands[OPERAND_AUX1] ? NO_DEVICE : device_of(operands[OPERAND_AUX0]));
}

void ascend_imported_handle(const __u64 *operands, struct operation *op)
{
	import(op, device_of(operands[OPERAND_AUX0]));
}

void ascend_runtime_imported_handle(const __u64 *operands, struct operation *op)
{
	(void)operands;
	import(op, NO_DEVICE);
}

void ascend_device(const __u64 *operands, struct operation *op)
{
	op->kind.device = device_of(operands[OPERAND_AUX0]);
	if (op->kind.device == NO_DEVICE)
		op->action = ACTION_NONE;
}

/* Restoring a process snapshot closes each device this way, and then brings its blocks back. */
void ascend_closed_device(const __u64 *operands, struct operation *op)
{
	ascend_device(operands, op);
	if ((uint32_t)operands[OPERAND_AUX1] == CLOSE_HOST_USER)
		op->action = ACTION_NONE;
}

void ascend_mapping(const __u64 *operands, struct operation *op)
{
	op->key = operands[OPERAND_AUX0];
}

static void place_at_runtime(const __u64 *operands, struct operation *op, enum space space)
{
	uint16_t module = (uint16_t)operands[OPERAND_AUX0];

	place(op, space, NO_DEVICE, "alloc");
	op->kind.owner = ascend_driver.owner_of(module);
}

void ascend_runtime_device(const __u64 *operands, struct operation *op)
{
	place_at_runtime(operands, op, SPACE_DEVICE);
}

void ascend_runtime_host(const __u64 *operands, struct operation *op)
{
	place_at_runtime(operands, op, SPACE_HOST);
}

void ascend_runtime_managed(const __u64 *operands, struct operation *op)
{
	place_at_runtime(operands, op, SPACE_SVM);
}

void ascend_runtime_dvpp(const __u64 *operands, struct operation *op)
{
	place_at_runtime(operands, op, SPACE_DVPP);
}

void ascend_runtime_physical(const __u64 *operands, struct operation *op)
{
	/* Its property names the user's device number, which need not be the driver's. */
	bool has_property = operands[OPERAND_AUX0] || operands[OPERAND_AUX1];

	if (has_property)
		ascend_physical(operands, op);
	else
		place(op, SPACE_DEVICE, NO_DEVICE, "create");
	op->kind.device = NO_DEVICE;
}

void ascend_pool_block(const __u64 *operands, struct operation *op)
{
	place(op, SPACE_DEVICE, NO_DEVICE, "pool");
	op->kind.owner = ascend_driver.owner_of(MODULE_ASCENDCL);
	op->kind.group = operands[OPERAND_AUX0];
	op->size = size_rounded_up(op->size, POOL_GRANULE);
}

void ascend_pool(const __u64 *operands, struct operation *op)
{
	op->kind.group = operands[OPERAND_ADDRESS];
}

void ascend_name_only(const __u64 *operands, struct operation *op)
{
	(void)operands;
	op->flags |= OPERATION_NAME_ONLY;
}

void ascend_take_memory_info(struct call_reader *reader, const struct call *call,
			     struct operation *op)
{
	const struct ascend_memory_info *info = call->payload;
	uint64_t total = size_sum(info->sizes.total, info->sizes.huge_total);
	int device = device_of(call->operands[0]);
	uint32_t type = (uint32_t)call->operands[1];
	const struct device_memory *known = call_reader__device_memory(reader, device);

	(void)op;
	if (call->kind != RECORD_SUCCEEDED || call->code || device == NO_DEVICE || !total)
		return;
	/* A chip has DDR alone, or HBM and a little DDR beside it. */
	if (type == INFO_HBM || (type == INFO_DDR && (!known || known->total == total)))
		call_reader__note_device_memory(reader, device, total,
						size_sum(info->sizes.free, info->sizes.huge_free));
}
