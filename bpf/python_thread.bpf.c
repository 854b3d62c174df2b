/* Finds the current thread's PyThreadState, whether or not it holds the GIL. The interpreter's list
 * of threads serves for any C library, as its TLS key would not. Other threads change that list
 * meanwhile, so links are checked both ways, and nothing that was cached is believed unchecked.
 */
#include "python_walk.h"

#define CACHED_THREADS 8192
#define MAX_SEARCHED 2048
#define SEARCH_BATCH 128
#define SEARCH_ATTEMPTS 3
/* pthread_self() is the thread pointer on x86_64, and a little below it on aarch64. */
#define MAX_PTHREAD_SIZE 4096

/* Threads that share an entry may tear it, which fails the checks. */
struct cached_thread {
	__u64 state;
	__u64 stamp; /* of the list when it had no running state of this thread */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, CACHED_THREADS);
	__type(key, __u32);
	__type(value, struct cached_thread);
} python_threads SEC(".maps");

enum search_status {
	SEARCH_GOES_ON,
	SEARCH_FOUND,
	SEARCH_ENDED
};

static __always_inline long read_thread(struct python_walk *walk, __u64 state)
{
	return read_struct(walk, state, walk->python.layout.thread_serial + 8);
}

static __always_inline int is_mine(struct python_walk *walk)
{
	return walk->search.pthread - struct_word(walk, walk->python.layout.thread_pthread) <
	       MAX_PTHREAD_SIZE;
}

static __always_inline __u64 innermost_frame(struct python_walk *walk)
{
	const struct python_layout *layout = &walk->python.layout;
	__u64 frame = struct_word(walk, layout->thread_frame);

	return layout->has_cframe ? read_user_word(frame + layout->cframe_frame) : frame;
}

static __always_inline __u64 first_interpreter(const struct python_walk *walk)
{
	return read_user_word(walk->python.runtime + walk->python.layout.runtime_interpreters);
}

static __always_inline __u64 first_thread(const struct python_walk *walk, __u64 interpreter)
{
	return read_user_word(interpreter + walk->python.layout.interpreter_threads);
}

/* A state that has been freed still looks like this thread's, but nothing points to it. */
static __always_inline int is_mine_and_listed(struct python_walk *walk, __u64 state)
{
	__u64 previous;

	if (read_thread(walk, state) || !is_mine(walk))
		return 0;
	previous = struct_word(walk, PY_THREAD_PREVIOUS);
	if (previous)
		return read_user_word(previous + PY_THREAD_NEXT) == state;
	return first_thread(walk, struct_word(walk, PY_THREAD_INTERPRETER)) == state;
}

/* New states go to the head of the list, each with a new serial number. */
static __always_inline __u64 list_stamp(const struct python_walk *walk)
{
	__u64 interpreter = first_interpreter(walk), head = first_thread(walk, interpreter);
	__u64 stamp = unwind_mix(walk->python.salt ^ bpf_get_current_pid_tgid());

	stamp = unwind_mix(unwind_mix(stamp ^ interpreter) ^ head);
	return unwind_mix(stamp ^ read_user_word(head + walk->python.layout.thread_serial));
}

static __always_inline int visit_next_interpreter(struct python_walk *walk)
{
	struct thread_search *search = &walk->search;

	search->interpreter =
		read_user_word(search->interpreter + walk->python.layout.interpreter_next);
	if (!search->interpreter)
		return SEARCH_ENDED;
	search->may_alter = 1;
	search->previous = 0;
	search->next = first_thread(walk, search->interpreter);
	return SEARCH_GOES_ON;
}

__noinline int visit_thread(__u32 slot)
{
	struct python_walk *walk = python_walk_at(slot);
	struct thread_search *search;
	__u64 state;

	if (!walk)
		return SEARCH_ENDED;
	search = &walk->search;
	state = search->next;
	if (!state)
		return visit_next_interpreter(walk);
	if (read_thread(walk, state) ||
	    struct_word(walk, PY_THREAD_INTERPRETER) != search->interpreter) {
		search->may_miss = 1;
		return SEARCH_ENDED;
	}
	if (search->previous && struct_word(walk, PY_THREAD_PREVIOUS) != search->previous)
		search->may_miss = 1;
	search->previous = state;
	search->next = struct_word(walk, PY_THREAD_NEXT);
	/* A parent makes its child's state, which the child claims later. */
	if (!struct_word(walk, walk->python.layout.thread_pthread) ||
	    !(__u32)struct_word(walk, walk->python.layout.thread_uses))
		search->may_alter = 1;
	if (!is_mine(walk))
		return SEARCH_GOES_ON;
	walk->frame = innermost_frame(walk);
	if (walk->frame)
		return SEARCH_FOUND;
	if (search->idle)
		search->may_alter = 1;
	search->idle = state;
	return SEARCH_GOES_ON;
}

__noinline int visit_threads(__u32 slot)
{
	int status = SEARCH_GOES_ON;

	for (int i = 0; i < SEARCH_BATCH && status == SEARCH_GOES_ON; i++)
		status = visit_thread(slot);
	return status;
}

static __always_inline int search_threads(struct python_walk *walk, __u32 slot)
{
	struct thread_search *search = &walk->search;
	int status = SEARCH_GOES_ON;

	search->previous = search->idle = search->may_miss = search->may_alter = 0;
	search->interpreter = first_interpreter(walk);
	search->next = first_thread(walk, search->interpreter);
	for (int i = 0; i < MAX_SEARCHED / SEARCH_BATCH && status == SEARCH_GOES_ON; i++)
		status = visit_threads(slot);
	return status;
}

__noinline int find_python_frame(__u32 slot)
{
	__u32 index = (__u32)bpf_get_current_pid_tgid() % CACHED_THREADS;
	struct cached_thread *cached = bpf_map_lookup_elem(&python_threads, &index);
	struct python_walk *walk = python_walk_at(slot);
	struct task_struct *task = current_task();
	__u64 state, stamp;

	if (!walk || !cached)
		return -1;
	walk->search.pthread = THREAD_POINTER(task);
	state = cached->state;
	if (state && !is_mine_and_listed(walk, state))
		state = 0;
	walk->frame = state ? innermost_frame(walk) : 0;
	if (walk->frame)
		return 0;
	stamp = list_stamp(walk);
	if (cached->stamp == (stamp ^ state))
		return 0;

	for (int i = 0; i < SEARCH_ATTEMPTS; i++) {
		int status = search_threads(walk, slot);

		if (status == SEARCH_FOUND) {
			*cached = (struct cached_thread){ walk->search.previous, 0 };
			return 0;
		}
		if (status == SEARCH_ENDED && !walk->search.may_miss) {
			cached->state = walk->search.idle;
			cached->stamp = walk->search.may_alter ? 0 : stamp ^ walk->search.idle;
			return 0;
		}
	}
	return -1;
}
