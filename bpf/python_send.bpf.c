/* Sends a new Python stack, and before it the bytes of each code object that is new. They must go
 * now: the object may be dead, and its process gone, by the time that the tracer looks.
 */
#include "python_walk.h"

#define KNOWN_IDS 131072

/* Stacks and code objects already sent. A collision only sends one again. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, KNOWN_IDS);
	__type(key, __u32);
	__type(value, __u64);
} python_known SEC(".maps");

static __always_inline __u64 *known_slot(__u64 id)
{
	__u32 index = (id >> 32) % KNOWN_IDS;

	return bpf_map_lookup_elem(&python_known, &index);
}

/* Returns how many bytes it dealt with, or -1. A page that is not resident is left to the tracer.
 */
__noinline int send_piece(__u32 slot, __u64 address, __u64 end)
{
	struct python_walk *walk = python_walk_at(slot);
	__u64 size = PYTHON_PIECE_SIZE - address % PYTHON_PIECE_SIZE;

	if (size > end - address)
		size = end - address;
	barrier_var(size);
	if (!walk || size > PYTHON_PIECE_SIZE)
		return -1;
	walk->piece.address = address;
	if (!bpf_probe_read_user(walk->piece.bytes, size, (const void *)address) &&
	    bpf_ringbuf_output(&stack_ring, &walk->piece,
			       __builtin_offsetof(struct python_piece_record, bytes) + size,
			       BPF_RB_NO_WAKEUP))
		return -1;
	return (int)size;
}

__noinline int send_bytes(__u32 slot, __u64 address, __u64 size)
{
	__u64 end = address + size;

	for (int i = 0; i < MAX_PYTHON_PIECES && address < end; i++) {
		int sent = send_piece(slot, address, end);

		if (sent < 0)
			return -1;
		address += sent;
	}
	return 0;
}

static __always_inline int send_text(__u32 slot, const struct python_layout *layout, __u64 field)
{
	__u64 text = read_user_word(field), state = read_user_word(text + PY_STR_STATE);
	__u64 head_size = state & PY_STR_ASCII ? layout->ascii_data : layout->compact_data;

	return send_bytes(slot, text,
			  head_size +
				  read_user_word(text + PY_OBJECT_LENGTH) * PY_STR_WIDTH(state));
}

static __always_inline int send_code_bytes(__u32 slot, const struct python_layout *layout,
					   __u64 code)
{
	__u64 lines = read_user_word(code + layout->code_lines);

	return send_bytes(slot, code, layout->code_size) ||
	       send_text(slot, layout, code + layout->code_name) ||
	       send_text(slot, layout, code + layout->code_file) ||
	       send_bytes(slot, lines, PY_BYTES_DATA + read_user_word(lines + PY_OBJECT_LENGTH));
}

__noinline int send_code(__u32 slot, __u64 index)
{
	struct python_code_record record = { RECORD_PYTHON_CODE };
	struct python_walk *walk = python_walk_at(slot);
	const __u64 *generation;
	__u64 *known;

	if (!walk || index >= walk->stack.depth)
		return 0;
	barrier_var(index);
	record.address = walk->stack.frames[index % MAX_PYTHON_FRAMES].code;
	generation = generation_of(record.address);
	if (!generation)
		return -1;
	record.tracee = walk->stack.tracee;
	record.generation = *generation;
	record.id = unwind_mix(unwind_mix(walk->python.salt + record.address) ^ record.generation);
	known = known_slot(record.id);
	if (!known || *known == record.id)
		return 0;

	walk->piece.kind = RECORD_PYTHON_PIECE;
	walk->piece.tracee = record.tracee;
	walk->piece.id = record.id;
	if (send_code_bytes(slot, &walk->python.layout, record.address) ||
	    bpf_ringbuf_output(&stack_ring, &record, sizeof(record), BPF_RB_NO_WAKEUP))
		return -1;
	*known = record.id;
	return 0;
}

__noinline int publish_python_stack(__u32 slot)
{
	struct python_walk *walk = python_walk_at(slot);
	struct python_stack_record *stack;
	__u64 *known, size;

	if (!walk)
		return -1;
	stack = &walk->stack;
	known = known_slot(stack->id);
	if (!known || *known == stack->id)
		return 0;
	for (int i = 0; i < MAX_PYTHON_FRAMES && i < stack->depth; i++)
		if (send_code(slot, i))
			return -1;
	stack->kind = RECORD_PYTHON_STACK;
	size = __builtin_offsetof(struct python_stack_record, frames) +
	       sizeof(struct python_frame) * stack->depth;
	barrier_var(size);
	if (size > sizeof(*stack) || bpf_ringbuf_output(&stack_ring, stack, size, BPF_RB_NO_WAKEUP))
		return -1;
	if (!(stack->id & STACK_ID_ONCE))
		*known = stack->id;
	return 0;
}
