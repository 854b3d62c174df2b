/* Poisson sampling by bytes: each block is kept on its own, with a chance of its size over
 * sample_bytes. So a block of that size or more always is, and a smaller one stands for exactly
 * sample_bytes. The table of kept blocks decides which frees are sent.
 */
#include "report.h"

/* The value is the layer that counted the block. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_SAMPLED_BLOCKS);
	__type(key, struct sample_key);
	__type(value, __u32);
} sampled SEC(".maps");

static __always_inline int is_release(const volatile struct row_spec *row, const struct call *call)
{
	if (row->flags & ROW_SIGNED_SIZE)
		return (__s64)call->own.operands[OPERAND_SIZE] < 0;
	return row->flags & ROW_RELEASES;
}

static __always_inline __u64 size_of(const volatile struct row_spec *row, const struct call *call)
{
	const __u64 *operands = call->own.operands;

	return operands[OPERAND_SIZE] *
	       (row->sampling == SAMPLE_BY_PRODUCT ? operands[OPERAND_AUX0] : 1);
}

/* The address of the block that the call has allocated, or 0. */
static __always_inline __u64 new_block(const volatile struct row_spec *row, const struct call *call)
{
	if (row->sampling == SAMPLE_MOVED)
		return call->own.operands[OPERAND_AUX0];
	return is_release(row, call) ? 0 : call->own.operands[OPERAND_ADDRESS];
}

/* The block leaves the table before the allocator can hand its address to another thread. A layer
 * above the one that counted it only looks: it may throw before anything is freed.
 */
__noinline int sample_release(__u32 index)
{
	struct thread *thread = find_thread();
	const volatile struct row_spec *row;
	struct sample_key key;
	const __u32 *layer;
	struct call *call;

	if (!thread)
		return 0;
	call = call_at(thread, index);
	row = row_at(call->own.row);
	if (row->sampling == SAMPLE_EXEMPT || !is_release(row, call))
		return 1;
	key = (struct sample_key){ call->own.operands[OPERAND_ADDRESS], thread->tracee,
				   row->keyspace };
	layer = bpf_map_lookup_elem(&sampled, &key);
	if (!layer)
		return 0;
	call->is_sampled = *layer + 1;
	if (row->layer >= *layer)
		bpf_map_delete_elem(&sampled, &key);
	return 1;
}

__noinline int count_unsent(__u32 index)
{
	struct thread *thread = find_thread();
	struct tracee_state *tracee = thread ? find_tracee(thread->tracee) : NULL;
	const volatile struct row_spec *row;
	const struct call *call;
	__u64 keyspace;

	if (!tracee)
		return 0;
	call = call_at(thread, index);
	row = row_at(call->own.row);
	keyspace = row->keyspace;
	barrier_var(keyspace);
	if (keyspace >= MAX_KEYSPACES || row->sampling == SAMPLE_EXEMPT || call->unsampled ||
	    !new_block(row, call))
		return 0;
	__sync_fetch_and_add(&tracee->unsent[keyspace].count, 1);
	__sync_fetch_and_add(&tracee->unsent[keyspace].bytes, size_of(row, call));
	return 0;
}

static __always_inline int is_picked(const volatile struct row_spec *row, const struct call *call)
{
	return row->sampling == SAMPLE_ALWAYS ||
	       (bpf_get_prandom_u32() * settings.sample_bytes) >> 32 < size_of(row, call);
}

__noinline int sample_outcome(__u32 index, int failed)
{
	struct thread *thread = find_thread();
	struct tracee_state *tracee = thread ? find_tracee(thread->tracee) : NULL;
	const volatile struct row_spec *row;
	struct sample_key key;
	struct call *call;
	__u32 layer;

	if (!tracee)
		return 0;
	call = call_at(thread, index);
	row = row_at(call->own.row);
	if (row->sampling == SAMPLE_EXEMPT)
		return 1;
	key = (struct sample_key){ call->own.operands[OPERAND_ADDRESS], thread->tracee,
				   row->keyspace };
	if (row->sampling == SAMPLE_MOVED && !new_block(row, call) && size_of(row, call))
		failed = 1;
	layer = call->is_sampled - 1;
	if (failed && call->is_sampled)
		bpf_map_update_elem(&sampled, &key, &layer, BPF_NOEXIST);
	key.address = new_block(row, call);
	if (failed || !key.address)
		return failed || call->is_sampled;

	layer = row->layer;
	if (is_picked(row, call)) {
		if (!bpf_map_update_elem(&sampled, &key, &layer, BPF_ANY))
			return 1;
		count_loss(tracee, LOSS_SAMPLE_TABLE_FULL);
	}
	count_unsent(index);
	call->unsampled = 1;
	return call->is_sampled;
}
