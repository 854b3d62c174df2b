/* The operators that GE registers with libascend_dump.so, for the dump of a device exception.
 *
 * The symbols have C linkage, so nothing but the data tells the string ABI. In the new one the word
 * after op_type's pointer is a short length; in the old one it is the next string's pointer.
 */
#include "providers/adump.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "providers/ascend_driver.h"
#include "util/mem.h"

static const struct type add_type = { .name = "ADD" };
static const struct type delete_type = { .name = "DELETE" };
static const struct type input_type = { .name = "INPUT" };
static const struct type output_type = { .name = "OUTPUT" };
static const struct type workspace_type = { .name = "WORKSPACE" };

#define TENSORS 24 /* as many as fit in a payload */
#define SHAPES 12
#define MAX_TASKS 65536
#define LONGEST_OP_TYPE 4095
#define ARGS_NAME "args before execute"
#define TILING_KEY "tiling_key"
#define TILING_KEY_START 0x74696c696e675f6bULL /* "tiling_k" */

/* Offsets in OperatorInfo, and in a node of its map. */
#define OP_TYPE 24
#define NODE_KEY 32
#define OLD_STRING_SIZE 8
#define NEW_STRING_SIZE 32
/* A DeviceInfo is a string, an address and a length. */
#define DEVICE_INFO_WORDS(string_size) ((string_size) / 8 + 2)
#define DEVICE_INFOS 2

struct info_payload {
	struct {
		uint8_t is_aging;
		uint32_t task, stream, device;
	} ids;
	uint64_t name_at, lists_at, second_info, node, key_text, value_at, value_text;
	struct {
		struct cxx_vector tensors, device_infos;
		uint64_t map_header[2], map_root;
	} lists;
	uint64_t device_infos[DEVICE_INFOS * DEVICE_INFO_WORDS(NEW_STRING_SIZE)];
	char info_names[DEVICE_INFOS][24], key[16], value[24];
	struct cxx_string type, name;
	int64_t shapes[SHAPES][MAX_RANK];
	struct adump_tensor tensors[TENSORS];
};
_Static_assert(sizeof(struct info_payload) <= MAX_PAYLOAD, "too many of Adump's tensors");

/* An operator that stays registered until its stream's are deleted. */
struct task {
	uint64_t key;
	uint32_t device, stream, id;
	uint16_t type_at; /* in `texts`, after the name */
	char texts[];
};

const struct type *adump_tensor__decode(const struct adump_tensor *raw, const int64_t *dims,
					struct tensor *tensor)
{
	static const struct type *const roles[] = { &input_type, &output_type, &workspace_type };
	size_t rank;

	if (raw->role >= ARRAY_SIZE(roles) || raw->size >> 48 ||
	    !cxx_vector__count(&raw->shape, sizeof(*dims), &rank))
		return NULL;
	*tensor = (struct tensor){ raw->address, true, .size = raw->size };
	/* GE fills in nothing else for a workspace. */
	if (raw->role == ARRAY_SIZE(roles) - 1)
		return roles[raw->role];
	tensor__set_dtype(tensor, raw->dtype);
	if (dims)
		tensor__set_shape(tensor, dims, rank, NULL);
	return roles[raw->role];
}

static void put_ids(struct attrs *attrs, uint32_t stream, uint32_t task)
{
	attrs->count = 0;
	attrs__unsigned(attrs, "stream_id", stream);
	attrs__unsigned(attrs, "task_id", task);
}

static void put_op_type(struct attrs *attrs, const char *type)
{
	if (type)
		attrs__text(attrs, "op_type", type);
	else
		attrs__null(attrs, "op_type");
}

static void put_tiling_key(struct attrs *attrs, const struct info_payload *info)
{
	uint64_t key;
	char *end;

	errno = 0;
	key = strtoull(info->value, &end, 10);
	if (!strcmp(info->key, TILING_KEY) && *info->value >= '0' && *info->value <= '9' && !*end &&
	    !errno)
		attrs__unsigned(attrs, "tiling_key", key);
}

static void put_args(struct call_reader *reader, struct attrs *attrs,
		     const struct info_payload *info)
{
	size_t words = info->type.head.length > LONGEST_OP_TYPE ?
			       DEVICE_INFO_WORDS(OLD_STRING_SIZE) :
			       DEVICE_INFO_WORDS(NEW_STRING_SIZE);
	size_t count = 0;

	if (!cxx_vector__count(&info->lists.device_infos, 8 * words, &count))
		call_reader__doubt_layout(reader, "Adump's list of device buffers");
	for (size_t i = 0; i < count && i < DEVICE_INFOS; i++) {
		const uint64_t *end = &info->device_infos[(i + 1) * words];

		if (!strcmp(info->info_names[i], ARGS_NAME)) {
			attrs__address(attrs, "args_ptr", end[-2]);
			attrs__unsigned(attrs, "args_size", end[-1]);
			return;
		}
	}
}

static void remember(struct call_reader *reader, const struct info_payload *info, const char *name,
		     const char *type)
{
	uint64_t key = ((uint64_t)info->ids.device << 22 ^ info->ids.stream) << 32 | info->ids.task;
	size_t name_size = strlen(name) + 1, type_size = strlen(type) + 1;
	struct task *task;

	free(table__take(&reader->dumped_tasks, key));
	if (info->ids.is_aging || reader->dumped_tasks.count == MAX_TASKS)
		return;
	task = xcalloc(1, sizeof(*task) + name_size + type_size);
	*task = (struct task){ key, info->ids.device, info->ids.stream, info->ids.task,
			       (uint16_t)name_size };
	memcpy(mempcpy(task->texts, name, name_size), type, type_size);
	table__put(&reader->dumped_tasks, key, task);
}

struct decoded {
	size_t count, omitted;
	const struct type *roles[TENSORS];
	struct tensor tensors[TENSORS];
};

/* What a failed read was to fill is zeroes, which would pass for a tensor or a shape. */
static bool decode_tensors(const struct call *call, struct decoded *list)
{
	const struct info_payload *info = call->payload;
	size_t total;

	if (!cxx_vector__count(&info->lists.tensors, sizeof(*info->tensors), &total) ||
	    (total && call->code))
		return false;
	for (size_t i = 0; i < total && i < TENSORS; i++) {
		list->roles[i] = adump_tensor__decode(
			&info->tensors[i], i < SHAPES ? info->shapes[i] : NULL, &list->tensors[i]);
		if (!list->roles[i])
			return false;
	}
	list->count = total < TENSORS ? total : TENSORS;
	list->omitted = total - list->count;
	return true;
}

static void write_tensors(struct call_reader *reader, const struct info_payload *info,
			  const struct decoded *list, struct operation *op)
{
	for (size_t i = 0; i < list->count; i++) {
		struct attrs attrs;
		size_t index = 0;

		for (size_t before = 0; before < i; before++)
			index += info->tensors[before].role == info->tensors[i].role;
		put_ids(&attrs, info->ids.stream, info->ids.task);
		attrs__unsigned(&attrs, "index", index);
		op->block = tensor__describe(&list->tensors[i], reader, &attrs);
		op->kind.type = list->roles[i];
		op->address = list->tensors[i].address;
		call_reader__event(reader, EVENT_ADUMP, op, &attrs);
	}
}

static void take_add(struct call_reader *reader, const struct call *call, struct operation *op)
{
	const struct info_payload *info = call->payload;
	const char *type = cxx_string__name(&info->type);
	struct decoded list;
	struct attrs attrs;

	if (call->code & 1 || info->ids.is_aging > 1 || info->ids.device >= MAX_USER_DEVICES) {
		call_reader__doubt_layout(reader, "Adump's operator record");
		return;
	}
	op->name = cxx_string__name(&info->name);
	op->kind = ascend__pool_kind(reader, &add_type, (int)info->ids.device, 0);
	op->address = list.count = list.omitted = 0;
	if (!type || !op->name)
		call_reader__doubt_layout(reader, "Adump's operator name or type");
	if (!decode_tensors(call, &list))
		call_reader__doubt_layout(reader, "Adump's list of tensors");
	put_ids(&attrs, info->ids.stream, info->ids.task);
	put_op_type(&attrs, type);
	put_tiling_key(&attrs, info);
	put_args(reader, &attrs, info);
	if (list.omitted)
		attrs__unsigned(&attrs, "tensors_omitted", list.omitted);
	call_reader__event(reader, EVENT_ADUMP, op, &attrs);
	write_tensors(reader, info, &list, op);
	remember(reader, info, op->name ?: "", type ?: "");
}

static int compare_tasks(const void *left, const void *right)
{
	const struct task *a = *(struct task *const *)left, *b = *(struct task *const *)right;

	return (a->id > b->id) - (a->id < b->id);
}

/* Operands: the device and the stream. */
static void take_delete(struct call_reader *reader, const struct call *call, struct operation *op)
{
	uint32_t device = (uint32_t)call->operands[0], stream = (uint32_t)call->operands[1];
	void **tasks = table__values(&reader->dumped_tasks);
	size_t count = 0;
	struct attrs attrs;

	for (size_t i = 0; i < reader->dumped_tasks.count; i++) {
		const struct task *task = tasks[i];

		if (task->device == device && task->stream == stream)
			tasks[count++] = tasks[i];
	}
	qsort(tasks, count, sizeof(*tasks), compare_tasks);
	op->kind = ascend__pool_kind(reader, &delete_type, (int)device, 0);
	op->address = 0;
	for (size_t i = 0; i < (count ?: 1); i++) {
		const struct task *task = count ? tasks[i] : NULL;

		attrs.count = 0;
		attrs__unsigned(&attrs, "stream_id", stream);
		attrs__if_known(&attrs, "task_id", task ? task->id : 0, task);
		put_op_type(&attrs, task ? as_name(task->texts + task->type_at) : NULL);
		op->name = task ? as_name(task->texts) : NULL;
		call_reader__event(reader, EVENT_ADUMP, op, &attrs);
		op->name = NULL;
		if (task)
			free(table__take(&reader->dumped_tasks, task->key));
	}
	free(tasks);
}

static const struct probe_family calls = { ACTION_NONE, NULL, SUCCESS_AT_ENTRY, &add_type, 0 };

/* clang-format off */

#define INFO struct info_payload
#define AT(member) FROM_MEMBER(INFO, member)
#define IF_OLD_ABI(from, offset, member) \
	POINT_IF(AT(type.head.length), ABOVE, LONGEST_OP_TYPE, from, offset, INFO, member)
#define PAST_STRINGS(from, offset, count, member) \
	POINT(from, (offset) + (count) * NEW_STRING_SIZE, INFO, member), \
	IF_OLD_ABI(from, (offset) + (count) * OLD_STRING_SIZE, member)
#define SHAPE(i) COPY_VECTOR(AT(tensors[i].shape), INFO, shapes[i])

static const struct read_spec info_reads[] = {
	COPY_BYTES(FROM_ARG(0), 0, INFO, ids),
	COPY_STRING(FROM_ARG(0), OP_TYPE, INFO, type),
	PAST_STRINGS(FROM_ARG(0), OP_TYPE, 1, name_at),
	COPY_STRING(AT(name_at), 0, INFO, name),
	PAST_STRINGS(FROM_ARG(0), OP_TYPE, 2, lists_at),
	COPY_BYTES(AT(lists_at), 0, INFO, lists),

	CLEAR(INFO, device_infos),
	COPY_VECTOR(AT(lists.device_infos), INFO, device_infos),
	COPY_TEXT(AT(device_infos[0]), INFO, info_names[0]),
	POINT(AT(device_infos[DEVICE_INFO_WORDS(NEW_STRING_SIZE)]), 0, INFO, second_info),
	IF_OLD_ABI(AT(device_infos[DEVICE_INFO_WORDS(OLD_STRING_SIZE)]), 0, second_info),
	COPY_TEXT(AT(second_info), INFO, info_names[1]),

	FIND_NODE(AT(lists.map_root), TILING_KEY_START, INFO, node),
	COPY_BYTES(AT(node), NODE_KEY, INFO, key_text),
	COPY_TEXT(AT(key_text), INFO, key),
	PAST_STRINGS(AT(node), NODE_KEY, 1, value_at),
	COPY_BYTES(AT(value_at), 0, INFO, value_text),
	COPY_TEXT(AT(value_text), INFO, value),

	COPY_VECTOR(AT(lists.tensors), INFO, tensors),
	SHAPE(0), SHAPE(1), SHAPE(2), SHAPE(3), SHAPE(4), SHAPE(5),
	SHAPE(6), SHAPE(7), SHAPE(8), SHAPE(9), SHAPE(10), SHAPE(11),
	{ 0 },
};

static const struct probe_row rows[] = {
	{ "AdumpAddExceptionOperatorInfo", &calls, .reads = info_reads, .take = take_add },
	{ "AdumpAddExceptionOperatorInfoV2", &calls, .reads = info_reads, .take = take_add },
	{ "AdumpDelExceptionOperatorInfo", &calls, .operands = { ARG(0), ARG(1) }, .take = take_delete },
};

/* clang-format on */

const struct provider adump_provider = {
	"adump",
	rows,
	ARRAY_SIZE(rows),
	"the tensors of each task that is given to Adump",
	.on_request = true,
	.types = TYPES(&add_type, &delete_type, &input_type, &output_type, &workspace_type),
};
