/* Changes stacks in the middle of probed calls. Each line of input is one of:
 *
 *   handler STACK     A signal arrives inside posix_memalign, and its handler allocates. It runs on
 *                     stack 0 or 2, just below or above the interrupted one, or on that one, 1.
 *   preempt COUNT     Green threads, which a signal handler switches inside posix_memalign.
 *   yield COUNT       Coroutines, which a hook switches at each step of aclrtMalloc and aclrtFree.
 *
 * The answer is the address of each block, in the order of their sizes.
 */
#include <assert.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "../hooks.h"

#define MAX_TASKS 16
/* Small, so that distance does not give away which stack a call is on. */
#define STACK_BYTES 32768
#define FIRST_SIZE 5000
#define DEVICE_SIZE (4 << 20)

static _Alignas(16) char stacks[MAX_TASKS][STACK_BYTES];
static ucontext_t scheduler, tasks[MAX_TASKS];
static bool is_done[MAX_TASKS];
static volatile int current;
static void *blocks[MAX_TASKS];
/* A page for each task, whose first write raises the signal. */
static char *traps;

static void yield(void)
{
	swapcontext(&tasks[current], &scheduler);
}

static void run_tasks(void (*task)(int), int first, int end)
{
	for (int i = first; i < end; i++) {
		getcontext(&tasks[i]);
		tasks[i].uc_stack = (stack_t){ .ss_sp = stacks[i], .ss_size = STACK_BYTES };
		tasks[i].uc_link = &scheduler;
		makecontext(&tasks[i], (void (*)(void))task, 1, i);
		is_done[i] = false;
	}
	for (int running = end - first; running;) {
		for (int i = first; i < end; i++) {
			if (is_done[i])
				continue;
			current = i;
			swapcontext(&scheduler, &tasks[i]);
			running -= is_done[i];
		}
	}
}

static void **trap_of(int task)
{
	return (void **)(traps + (size_t)task * getpagesize());
}

static void set_traps(void (*handler)(int))
{
	const struct sigaction action = { .sa_handler = handler, .sa_flags = SA_ONSTACK };

	sigaction(SIGSEGV, &action, NULL);
	mprotect(traps, (size_t)MAX_TASKS * getpagesize(), PROT_NONE);
}

static void *map(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void allocating_handler(int signal)
{
	mprotect(trap_of(current), 1, PROT_READ | PROT_WRITE);
	munmap(map(1), 1);
	blocks[0] = malloc(FIRST_SIZE);
	blocks[2] = map(2 * (size_t)getpagesize());
}

static void switching_handler(int signal)
{
	mprotect(trap_of(current), 1, PROT_READ | PROT_WRITE);
	yield();
}

static void trapped_task(int task)
{
	int err = posix_memalign(trap_of(task), 64, FIRST_SIZE + task);

	assert(!err && current == task);
	blocks[task] = *trap_of(task);
	is_done[task] = true;
}

static void on_point(enum standin_point point)
{
	yield();
}

static void device_task(int task)
{
	int err = aclrtMalloc(&blocks[task], DEVICE_SIZE + 32 * task, 0);

	assert(!err && current == task);
	err = aclrtFree(blocks[task]);
	assert(!err && current == task);
	is_done[task] = true;
}

/* Returns how many blocks it made. */
static int obey(const char *command, int number)
{
	const bool has_own_stack = !strcmp(command, "handler") && number != 1;
	const stack_t handler_stack = { stacks[number], has_own_stack ? 0 : SS_DISABLE,
					STACK_BYTES };

	sigaltstack(&handler_stack, NULL);
	if (!strcmp(command, "handler")) {
		set_traps(allocating_handler);
		run_tasks(trapped_task, 1, 2);
		return 3;
	}
	if (!strcmp(command, "preempt")) {
		set_traps(switching_handler);
		run_tasks(trapped_task, 0, number);
		return number;
	}
	standin_set_callback(on_point);
	standin_fail_allocs(1, DRV_OUT_OF_MEMORY);
	run_tasks(device_task, 0, number);
	return number;
}

int main(void)
{
	char line[64];
	void *first;

	traps = map((size_t)MAX_TASKS * getpagesize());
	/* The runtime loads a library at its first call, which takes more than a task's stack. */
	if (aclrtMalloc(&first, 1, 0))
		return 1;
	setlinebuf(stdout);
	puts("ready");
	while (fgets(line, sizeof(line), stdin)) {
		const char *command = strtok(line, " ");
		int count = obey(command, (int)strtol(strtok(NULL, " "), NULL, 10) % MAX_TASKS);

		for (int i = 0; i < count; i++)
			printf("%p ", blocks[i]);
		putchar('\n');
	}
	return 0;
}
