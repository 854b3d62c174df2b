/* Copies the strings, structures and arrays that a row's reads name, and sends them with its
 * record. */
#include "report.h"
#include "scratch.h"

#define MESSAGE_WORDS 1024
#define MAX_TREE_DEPTH 12
/* Unlike NULL, it is refused without the cost of a page fault. */
#define NOWHERE (~0ULL)

struct message {
	__u32 users;
	__u32 size; /* of the payload so far */
	union {
		__u64 words[MESSAGE_WORDS];
		struct {
			__u64 sources[SOURCE_COUNT];
			struct call_record record;
			/* The verifier bounds offset and length apart, hence the double. */
			char payload[2 * MAX_PAYLOAD];
		};
	};
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SCRATCH_SLOTS);
	__type(key, __u32);
	__type(value, struct message);
} messages SEC(".maps");

/* What lies past the payload so far is left from an earlier message. */
static __always_inline __u64 word_at(const struct message *message, __u64 index)
{
	if (index * 8 >= WORD_PAYLOAD * 8 + message->size)
		return 0;
	barrier_var(index);
	return message->words[index % MESSAGE_WORDS];
}

/* In both of libstdc++'s ABIs a string opens with a pointer to its text. Returns 0 for none. */
__noinline __u64 find_map_node(__u64 node, __u64 wanted)
{
	for (int depth = 0; depth < MAX_TREE_DEPTH && node; depth++) {
		struct {
			__u64 left, right, key;
		} links;
		__u64 text[2] = {}, key;

		bpf_probe_read_user(&links, sizeof(links), (const void *)(node + 16));
		bpf_probe_read_user_str(text, sizeof(key) + 1, (const void *)links.key);
		key = __builtin_bswap64(text[0]);
		if (key == wanted)
			return node;
		node = wanted < key ? links.left : links.right;
	}
	return 0;
}

/* Returns non-zero if a pointer led nowhere. What it was to fill is then zeroes, as for NULL. */
__noinline int run_read(__u32 slot, __u64 index)
{
	struct message *message = bpf_map_lookup_elem(&messages, &slot);
	const volatile struct read_spec *read;
	__u64 base, word, size, to, count;
	__u8 kind;
	const void *address;
	long result = 0;

	barrier_var(index);
	read = &settings.reads[index % MAX_READS];
	if (!message)
		return 1;
	kind = read->kind;
	base = word_at(message, read->from);
	word = base ? base + read->offset : 0;
	size = read->size;
	count = word_at(message, read->count);
	if ((kind == READ_WORD_IF_EQUAL && count != read->value) ||
	    (kind == READ_WORD_IF_ABOVE && count <= read->value))
		return 0;
	if (kind == READ_MAP_NODE)
		word = find_map_node(base, read->value);
	if (kind == READ_ARRAY && count < size && count * read->stride < size)
		size = count * read->stride;
	if (kind == READ_VECTOR && count - base < size)
		size = count - base;
	to = read->to;
	barrier_var(size);
	barrier_var(to);
	if (size > MAX_PAYLOAD || to >= MAX_PAYLOAD)
		return 1;

	address = (const void *)(word ?: NOWHERE);
	if (kind == READ_TEXT) {
		result = bpf_probe_read_user_str(message->payload + to, size, address);
		size = result > 0 ? result : 1;
	} else if (kind == READ_BYTES || kind == READ_ARRAY || kind == READ_VECTOR) {
		result = bpf_probe_read_user(message->payload + to, size, address);
	} else {
		result = bpf_probe_read_kernel(message->payload + to, sizeof(word), &word);
	}
	if (to + size > message->size)
		message->size = to + size;
	return result < 0 && base;
}

__noinline int claim_message(void)
{
	return scratch_claim(&messages);
}

__noinline int send_with_payload(__u32 index, __u32 kind, __u64 stack)
{
	struct thread *thread = find_thread();
	struct tracee_state *tracee = thread ? find_tracee(thread->tracee) : NULL;
	const volatile struct row_spec *row;
	struct message *message;
	struct call *call, *outer;
	long err = -1;
	__u64 size;
	__u32 slot, read_count;

	if (!tracee)
		return 1;
	slot = claim_message();
	message = bpf_map_lookup_elem(&messages, &slot);
	if (!message)
		return 1;
	call = call_at(thread, index);
	row = row_at(call->own.row);
	__builtin_memcpy(message->sources, thread->sources, sizeof(message->sources));
	outer = call_at(thread, call->outer);
	message->sources[SOURCE_STACK_ARGS] = call->cfa;
	message->sources[SOURCE_OUTER_ROW] = call->outer != NO_CALL ? outer->own.row : MAX_ROWS;
	message->sources[SOURCE_OUTER_SIZE] = outer->own.operands[OPERAND_SIZE];
	fill_record(&message->record, thread, call, &call->own);
	message->record.time_ns = bpf_ktime_get_ns();
	message->record.kind = kind;
	message->record.code = 0;
	message->record.losses = tracee->losses;
	message->record.stack = stack;
	message->size = 0;
	read_count = row->flags & ROW_SPANS && kind != RECORD_ENTERED ? 0 : row->read_count;
	for (__u32 i = 0; i < MAX_ROW_READS && i < read_count; i++)
		message->record.code |= (run_read(slot, row->first_read + i) & 1)
					<< (i < LAST_CODE_BIT ? i : LAST_CODE_BIT);

	size = sizeof(message->record) + message->size;
	barrier_var(size);
	if (size <= sizeof(message->record) + MAX_PAYLOAD)
		err = bpf_ringbuf_output(&call_ring, &message->record, size,
					 row->flags & ROW_RAISES ? BPF_RB_FORCE_WAKEUP :
								   wake_flag(thread, size));
	unclaim(&message->users);
	return err != 0;
}
