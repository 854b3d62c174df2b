/* Obeys lines of the form "COMMAND COUNT BYTES", and answers each with one line. It uses no stdio
 * stream, so that its heap changes only as it is told.
 */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SLOTS 4096

/* Absent where the program is built without C++. */
void *new_session(void) __attribute__((weak));

static void *volatile sink;
static char *last_mapping;
static pthread_barrier_t done;

static void *filled(void *block, size_t bytes)
{
	sink = memset(block, 1, bytes);
	return block;
}

static void keep(size_t bytes)
{
	filled(malloc(bytes), bytes);
}

static void keep_untouched(size_t bytes)
{
	sink = malloc(bytes);
}

static void keep_aligned(size_t bytes)
{
	filled(memalign(8192, bytes), bytes);
}

static void keep_session(size_t bytes)
{
	sink = new_session();
}

/* What the first block gives back is too small for the next of its size. */
static void leave_hole(size_t bytes)
{
	void *first = filled(malloc(bytes), bytes), *second = filled(malloc(bytes), bytes);

	sink = realloc(first, 64);
	sink = realloc(second, 64);
}

static void *map(size_t bytes, int flags)
{
	return mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
}

static void map_private(size_t bytes)
{
	last_mapping = filled(map(bytes, MAP_PRIVATE), bytes);
}

static void map_shared(size_t bytes)
{
	filled(map(bytes, MAP_SHARED), bytes);
}

static void map_and_only_read(size_t bytes)
{
	const volatile char *mapping = map(bytes, MAP_PRIVATE);

	for (size_t i = 0; i < bytes; i += 4096)
		(void)mapping[i];
}

/* The kernel joins the two into one mapping, so that the chunk starts in its middle. */
static void keep_between_mappings(size_t bytes)
{
	keep(bytes);
	map_private(5 * (size_t)getpagesize());
}

static void rewrite(size_t bytes)
{
	filled(last_mapping, bytes);
}

static void shuffle(void **slots, unsigned int *seed, size_t steps)
{
	while (steps--) {
		const int kind = rand_r(seed) % 100, slot = rand_r(seed) % SLOTS;
		const size_t bytes = (size_t)rand_r(seed) % (kind < 70 ? 120 :
							     kind < 99 ? 4000 :
									 300000);

		free(slots[slot]);
		slots[slot] = rand_r(seed) % 4 ? filled(malloc(bytes), bytes) : NULL;
	}
}

/* Leaves chunks of all sizes in use, and in every kind of bin. */
static void mix(size_t steps)
{
	void **slots = calloc(SLOTS, sizeof(*slots));
	unsigned int seed = (unsigned int)steps;

	shuffle(slots, &seed, steps);
	for (size_t i = 0; i < SLOTS; i += 3)
		if (malloc_usable_size(slots[i]) < 120)
			free(slots[i]);
	sink = slots;
}

static void *end_at_once(void *unused)
{
	pthread_barrier_wait(&done);
	return NULL;
}

static void *use_stack_and_stay(void *bytes)
{
	filled(alloca((size_t)bytes), (size_t)bytes);
	sink = NULL;
	pthread_barrier_wait(&done);
	return pause() ? NULL : bytes;
}

static void *mix_and_stay(void *steps)
{
	mix((size_t)steps);
	pthread_barrier_wait(&done);
	return pause() ? NULL : steps;
}

/* More than one of an arena's segments can hold. */
static void *fill_arena_and_stay(void *bytes)
{
	for (size_t i = 0; i < (size_t)bytes / 100000; i++)
		keep_untouched(100000);
	return mix_and_stay((void *)5000);
}

static void *churn_for_ever(void *seed_value)
{
	void *slots[SLOTS] = { 0 };
	unsigned int seed = (unsigned int)(size_t)seed_value;

	shuffle(slots, &seed, (size_t)4 * SLOTS);
	pthread_barrier_wait(&done);
	shuffle(slots, &seed, (size_t)-1);
	return NULL;
}

static void start(void *(*run)(void *), size_t argument)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run, (void *)argument))
		abort();
	pthread_barrier_wait(&done);
}

static void leave_unjoined(size_t unused)
{
	start(end_at_once, 0);
}

static void use_stack(size_t bytes)
{
	start(use_stack_and_stay, bytes);
}

static void mix_in_thread(size_t steps)
{
	start(mix_and_stay, steps);
}

static void fill_arena(size_t bytes)
{
	start(fill_arena_and_stay, bytes);
}

static void churn(size_t seed)
{
	start(churn_for_ever, seed);
}

/* The child obeys from here on, and the parent exits when it has ended. */
static void become_child(size_t unused)
{
	if (fork()) {
		wait(NULL);
		_exit(0);
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static const struct {
	const char *name;
	void (*run)(size_t bytes);
} commands[] = {
	{ "keep", keep },
	{ "untouched", keep_untouched },
	{ "aligned", keep_aligned },
	{ "between", keep_between_mappings },
	{ "session", keep_session },
	{ "hole", leave_hole },
	{ "map", map_private },
	{ "share", map_shared },
	{ "zeroes", map_and_only_read },
	{ "rewrite", rewrite },
	{ "mix", mix },
	{ "mix-thread", mix_in_thread },
	{ "fill-arena", fill_arena },
	{ "unjoined", leave_unjoined },
	{ "stack", use_stack },
	{ "churn", churn },
	{ "fork", become_child },
};

static void answer(void)
{
#if __GLIBC_PREREQ(2, 33)
	const struct mallinfo2 info = mallinfo2();
#else
	const struct mallinfo info = mallinfo();
#endif
	char line[128];
	const int length =
		snprintf(line, sizeof(line), "%d %zu %zu %zu\n", getpid(), (size_t)info.uordblks,
			 (size_t)info.fordblks, (size_t)info.hblkhd);

	if (write(STDOUT_FILENO, line, (size_t)length) != length)
		exit(1);
}

int main(void)
{
	char line[128], name[32];
	size_t count, bytes;
	ssize_t length = write(STDOUT_FILENO, "ready\n", strlen("ready\n"));

	/* Huge pages would round every figure. */
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	pthread_barrier_init(&done, NULL, 2);
	while (length > 0 && (length = read(STDIN_FILENO, line, sizeof(line) - 1)) > 0) {
		size_t i = 0;

		line[length] = '\0';
		if (sscanf(line, "%31s %zu %zu", name, &count, &bytes) != 3)
			return 1;
		while (strcmp(commands[i].name, name) != 0)
			if (++i == sizeof(commands) / sizeof(*commands))
				return 1;
		while (count--)
			commands[i].run(bytes);
		answer();
	}
	return 0;
}
