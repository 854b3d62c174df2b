/* Operators of torch_npu and ATB, and the tensors that they touch.
 *
 * ATB passes its tensors to the call that runs an operation. aclnn's are described one by one
 * before anything names their operator, so a thread's are gathered until it starts one.
 */
#include "providers/ops.h"

#include <stdio.h>
#include <stdlib.h>

#include "providers/cxx.h"
#include "util/mem.h"

static const struct type atb_start_type = { .name = "ATB_START",
					    .role = ROLE_OPERATOR_START,
					    .works_on = ROLE_BUFFERS };
static const struct type atb_end_type = { .name = "ATB_END",
					  .role = ROLE_OPERATOR_END,
					  .works_on = ROLE_BUFFERS };

#define MAX_COMMAND_NAMES 4096
#define MAX_GATHERED 64
#define ATB_MAX_TENSORS 256
#define ATB_INPUTS 27 /* as many as fit in a payload */
#define ATB_OUTPUTS 8

/* atb::SVector<Tensor>, of which a VariantPack has two. */
#define SVECTOR_COUNT 8
#define SVECTOR_ITEMS 16
#define SVECTOR_HEAP 6776
#define SVECTOR_SIZE 6784
#define OPERATION_NAME_OFFSET 8

struct name_payload {
	struct cxx_string name;
};

struct atb_list {
	uint64_t count, heap, items;
};

struct atb_payload {
	struct cxx_string name;
	struct atb_list in, out;
	struct atb_tensor outputs[ATB_OUTPUTS], inputs[ATB_INPUTS];
};
_Static_assert(sizeof(struct atb_payload) <= MAX_PAYLOAD, "too many of ATB's tensors");

struct gathered {
	char name[MAX_NAME_SIZE]; /* empty if unknown */
	size_t count;
	uint64_t storages[MAX_GATHERED];
	struct tensor tensors[MAX_GATHERED];
};

bool atb_tensor__decode(const struct atb_tensor *raw, struct tensor *tensor)
{
	uint64_t elements;

	*tensor = (struct tensor){ raw->device_data, true, .size = raw->size };
	tensor__set_dtype(tensor, raw->dtype);
	return tensor__set_shape(tensor, raw->dims, raw->rank, &elements) && raw->dtype >= -1 &&
	       raw->dtype <= UINT8_MAX && !(raw->size >> 48);
}

void acl_tensor__decode(const struct acl_tensor *raw, struct tensor *tensor)
{
	uint64_t elements, bits;

	*tensor = (struct tensor){ .address = raw->storage };
	bits = tensor__set_dtype(tensor, (int32_t)raw->dtype);
	if (raw->storage)
		tensor->address += raw->offset * bits / 8;
	tensor->has_size = tensor__set_shape(tensor, raw->dims, raw->rank, &elements) && bits;
	if (tensor->has_size)
		tensor->size = (elements * bits + 7) / 8;
}

/* @name may be NULL, for the one that the tensors were gathered under. */
static void write_gathered(struct call_reader *reader, struct operation op, const char *name)
{
	struct gathered *gathered = table__take(&reader->gathered_tensors, (uint64_t)op.tid);

	for (size_t i = 0; gathered && i < gathered->count; i++) {
		op.name = name ?: as_name(gathered->name);
		tensor__access(&gathered->tensors[i], reader, &op, &unknown_type);
	}
	free(gathered);
}

static struct gathered *start_gathering(struct call_reader *reader, const struct operation *op,
					const char *name)
{
	struct gathered *gathered = xreallocarray(NULL, 1, sizeof(*gathered));

	gathered->count = 0;
	snprintf(gathered->name, sizeof(gathered->name), "%s", name);
	write_gathered(reader, *op, NULL);
	table__put(&reader->gathered_tensors, (uint64_t)op->tid, gathered);
	return gathered;
}

/* On a cache miss a tensor comes twice: first its storage alone, then in full. */
static void gather(struct call_reader *reader, const struct operation *op, uint64_t storage,
		   const struct tensor *tensor)
{
	struct gathered *gathered = table__get(&reader->gathered_tensors, (uint64_t)op->tid);
	size_t at = 0;

	if (!gathered || gathered->count == MAX_GATHERED)
		gathered = start_gathering(reader, op, gathered ? gathered->name : "");
	while (at < gathered->count && (!*tensor->shape || *gathered->tensors[at].shape ||
					gathered->storages[at] != storage))
		at++;
	gathered->storages[at] = storage;
	gathered->tensors[at] = *tensor;
	gathered->count += at == gathered->count;
}

static void take_cache_lookup(struct call_reader *reader, const struct call *call,
			      struct operation *op)
{
	start_gathering(reader, op, call->payload);
}

static void take_storage(struct call_reader *reader, const struct call *call, struct operation *op)
{
	(void)call;
	gather(reader, op, op->address, &(struct tensor){ .address = op->address });
}

static void take_tensor(struct call_reader *reader, const struct call *call, struct operation *op)
{
	struct acl_tensor raw = *(const struct acl_tensor *)call->payload;
	struct tensor tensor;

	/* Dimensions that could not be read are zeroes, and must not pass for a shape. */
	if (call->code)
		raw.rank = MAX_RANK + 1;
	acl_tensor__decode(&raw, &tensor);
	gather(reader, op, raw.storage, &tensor);
}

static void take_execution(struct call_reader *reader, const struct call *call,
			   struct operation *op)
{
	write_gathered(reader, *op, as_name(call->payload));
}

static const char *checked_name(struct call_reader *reader, const struct call *call)
{
	const char *name = cxx_string__name(call->payload);

	if (!name)
		call_reader__doubt_layout(reader, "an operator's name");
	return name;
}

/* Writes the start of the operator op->name, or the end of the one that this call started. */
static void write_edge(struct call_reader *reader, const struct call *call, struct operation *op,
		       const struct type *const types[2], const struct attrs *attrs)
{
	uint64_t key = (uint64_t)op->tid << 8 | op->chain;
	char *started = table__take(&reader->open_operators, key);
	bool is_end = call->kind != RECORD_ENTERED;

	if (is_end)
		op->name = started;
	else if (op->name)
		table__put(&reader->open_operators, key, xstrdup(op->name));
	op->kind.type = types[is_end];
	op->address = 0;
	call_reader__event(reader, EVENT_OP_LAUNCH, op, attrs);
	if (is_end)
		op->name = NULL;
	free(started);
}

static const struct type *const aten_types[] = { &aten_start_type, &aten_end_type };

static void take_op_api(struct call_reader *reader, const struct call *call, struct operation *op)
{
	if (call->kind == RECORD_ENTERED)
		op->name = checked_name(reader, call);
	write_edge(reader, call, op, aten_types, &no_attrs);
	if (call->kind == RECORD_ENTERED)
		write_gathered(reader, *op, op->name);
}

static void take_command_name(struct call_reader *reader, const struct call *call,
			      struct operation *op)
{
	const char *name = checked_name(reader, call);

	/* Those of commands that were named and never run. */
	if (reader->command_names.count == MAX_COMMAND_NAMES)
		table__clear(&reader->command_names, free);
	free(name ? table__put(&reader->command_names, op->address, xstrdup(name)) :
		    table__take(&reader->command_names, op->address));
}

static void take_command_run(struct call_reader *reader, const struct call *call,
			     struct operation *op)
{
	char *name = call->kind == RECORD_ENTERED ?
			     table__take(&reader->command_names, op->address) :
			     NULL;

	op->name = name;
	write_edge(reader, call, op, aten_types, &no_attrs);
	op->name = NULL;
	free(name);
}

static size_t at_most(uint64_t count, size_t limit)
{
	return count < limit ? count : limit;
}

/* One tensor that makes no sense shows that the list is something else. Returns how many. */
static size_t decode_atb_list(struct call_reader *reader, uint64_t count,
			      const struct atb_tensor *raw, size_t limit, struct tensor *tensors)
{
	bool is_sound = count <= ATB_MAX_TENSORS;

	for (size_t i = 0; is_sound && i < at_most(count, limit); i++)
		is_sound = atb_tensor__decode(&raw[i], &tensors[i]);
	if (!is_sound)
		call_reader__doubt_layout(reader, "ATB's list of tensors");
	return is_sound ? at_most(count, limit) : 0;
}

/* Operands: the operation, the workspace's size, its address, and the VariantPack. */
static void take_atb(struct call_reader *reader, const struct call *call, struct operation *op)
{
	static const struct type *const types[] = { &atb_start_type, &atb_end_type };
	const struct atb_payload *payload = call->payload;
	struct tensor inputs[ATB_INPUTS], outputs[ATB_OUTPUTS];
	size_t input_count =
		decode_atb_list(reader, payload->in.count, payload->inputs, ATB_INPUTS, inputs);
	size_t output_count =
		decode_atb_list(reader, payload->out.count, payload->outputs, ATB_OUTPUTS, outputs);
	uint64_t omitted = (input_count ? payload->in.count - input_count : 0) +
			   (output_count ? payload->out.count - output_count : 0);
	struct attrs attrs;

	attrs.count = 0;
	attrs__address(&attrs, "workspace_ptr", call->operands[OPERAND_AUX0]);
	attrs__unsigned(&attrs, "workspace_size", op->size);
	if (omitted)
		attrs__unsigned(&attrs, "tensors_omitted", omitted);
	if (call->code >> STRING_READS)
		call_reader__doubt_layout(reader, "ATB's list of tensors");
	if (call->kind == RECORD_ENTERED)
		op->name = checked_name(reader, call);
	write_edge(reader, call, op, types, &attrs);
	for (size_t i = 0; i < input_count; i++)
		tensor__access(&inputs[i], reader, op, &read_type);
	for (size_t i = 0; i < output_count; i++)
		tensor__access(&outputs[i], reader, op, &write_type);
}

static const struct probe_family notes = { .success = SUCCESS_AT_ENTRY };

/* clang-format off */

// NOLINTBEGIN(bugprone-macro-parentheses): a member designator takes none
#define ATB struct atb_payload
#define COPY_ATB_LIST(start, list, array) \
	COPY_BYTES(FROM_OPERAND(3), (start) + SVECTOR_COUNT, ATB, list.count), \
	COPY_BYTES(FROM_OPERAND(3), (start) + SVECTOR_HEAP, ATB, list.heap), \
	POINT(FROM_OPERAND(3), (start) + SVECTOR_ITEMS, ATB, list.items), \
	POINT_IF(FROM_MEMBER(ATB, list.heap), ABOVE, 0, FROM_MEMBER(ATB, list.heap), 0, ATB, list.items), \
	COPY_ARRAY(FROM_MEMBER(ATB, list.items), FROM_MEMBER(ATB, list.count), ATB, array)
// NOLINTEND(bugprone-macro-parentheses)

/* aclCreateTensor's ninth argument follows six in registers on x86_64, and eight on aarch64. */
#ifdef __aarch64__
#define STORAGE_ARGUMENT 0
#else
#define STORAGE_ARGUMENT 16
#endif

#define OLD_STRING "RKSs"
#define NEW_STRING "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define COMMAND "_ZN6at_npu6native9OpCommand"
#define STRING_AT(n) READS(COPY_STRING(FROM_ARG(n), 0, struct name_payload, name))
#define TEXT_AT(n) READS(COPY_TEXT(FROM_ARG(n), struct text_payload, name))

#define NOTE(symbol, meaning, read_list) \
	{ symbol, &notes, 0, RETURN_NONE, { ARG(0) }, .reads = (read_list), .take = (meaning) }
/* All of them can throw. Each is a family of its own, since one may run inside another. */
#define SPAN(symbol, meaning, read_list, ...) \
	{ symbol, &(const struct probe_family){ .success = SUCCESS_AT_RETURN }, 0, RETURN_ALL_SITES, \
	  { __VA_ARGS__ }, .flags = ROW_SPANS, .reads = (read_list), .take = (meaning) }
#define OP_API(function, rest) \
	SPAN(COMMAND function OLD_STRING rest, take_op_api, STRING_AT(0), NO_OPERAND), \
	SPAN(COMMAND function NEW_STRING rest, take_op_api, STRING_AT(0), NO_OPERAND)

static const struct probe_row rows[] = {
	OP_API("8RunOpApiE", "St8functionIFivEEb"),
	OP_API("10RunOpApiV2E", "RKSt8functionIFivEEb"),
	OP_API("10RunOpApiV3E", "RKSt8functionIFivEEbPN7c10_npu9NPUStreamE"),
	NOTE(COMMAND "4NameE" OLD_STRING, take_command_name, STRING_AT(1)),
	NOTE(COMMAND "4NameE" NEW_STRING, take_command_name, STRING_AT(1)),
	SPAN(COMMAND "3RunEv", take_command_run, NULL, ARG(0)),

	NOTE("CanUsePTACache", take_cache_lookup, TEXT_AT(0)),
	NOTE("AddTensorAddrToCachedList", take_storage, NULL),
	NOTE("aclCreateTensor", take_tensor,
	     READS(COPY_WORD(FROM_ARG(1), struct acl_tensor, rank),
		   COPY_WORD(FROM_ARG(2), struct acl_tensor, dtype),
		   COPY_WORD(FROM_ARG(4), struct acl_tensor, offset),
		   COPY_BYTES(SOURCE_STACK_ARGS, STORAGE_ARGUMENT, struct acl_tensor, storage),
		   COPY_ARRAY(FROM_ARG(0), FROM_ARG(1), struct acl_tensor, dims))),
	NOTE("_Z19InitL2Phase2ContextPKcP13aclOpExecutor", take_execution, TEXT_AT(0)),

	SPAN("_ZN3atb13OperationBase7ExecuteERKNS_11VariantPackEPhmPNS_7ContextE", take_atb,
	     READS(COPY_STRING(FROM_OPERAND(0), OPERATION_NAME_OFFSET, ATB, name),
		   COPY_ATB_LIST(SVECTOR_SIZE, out, outputs), COPY_ATB_LIST(0, in, inputs)),
	     ARG(0), ARG(3), ARG(2), ARG(1)),
};

/* clang-format on */

const struct provider ops_provider = {
	"ops",
	rows,
	ARRAY_SIZE(rows),
	"operators, and the tensors that they touch",
	.on_request = true,
	.types = TYPES(&aten_start_type, &aten_end_type, &atb_start_type, &atb_end_type, &read_type,
		       &write_type, &unknown_type),
};
