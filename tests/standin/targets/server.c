/*
 * A small inference server over the stand-in libraries, with a planted leak and its own ledger.
 *
 * With no arguments it serves at a gentle pace until it is killed. Under -w it prints "ready",
 * starts at the first line on stdin, and without -n stops at the second. At the end it checks its
 * books against the driver's, prints "done BLOCKS LIVE_BLOCKS LIVE_BYTES" and exits 0 if they
 * agree.
 */
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../hooks.h"

#define MAX_THREADS 64
#define DEVICES 2
#define CACHE_SLOTS 16
#define LEAK_SIZE (256 * KIB)
#define LEAK_LIMIT 4096

struct options {
	unsigned long threads;
	unsigned long allocations; /* over all threads; 0 for no limit */
	unsigned long pause_us;
	unsigned long leak_period;
	const char *ledger_path;
	bool faults;
	bool wait;
};

struct block {
	void *address;
	uint64_t size; /* as the driver sees it */
	bool through_acl;
};

struct worker {
	pthread_t thread;
	const struct options *options;
	long tid;
	uint32_t device;
	uint64_t random;
	uint64_t blocks, live_blocks, live_bytes, leaks;
	struct block cache[CACHE_SLOTS];
};

static atomic_bool stopping;
static pthread_barrier_t barrier;
static FILE *ledger;

static void expect(int got, int wanted, const char *call)
{
	if (got == wanted)
		return;
	fprintf(stderr, "server: %s returned %d, not %d\n", call, got, wanted);
	_exit(1);
}

static uint64_t next_random(struct worker *worker, uint64_t bound)
{
	worker->random = worker->random * 6364136223846793005ULL + 1442695040888963407ULL;
	return (worker->random >> 33) % bound;
}

/* One line each: TID DEVICE ADDRESS SIZE freed|live|malloc_failed|free_failed */
static void record(const struct worker *worker, const struct block *block, const char *outcome)
{
	if (ledger)
		fprintf(ledger, "%ld %" PRIu32 " 0x%" PRIxPTR " %" PRIu64 " %s\n", worker->tid,
			worker->device, (uintptr_t)block->address, block->size, outcome);
}

static void count_block(struct worker *worker, const struct block *block)
{
	worker->blocks++;
	worker->live_blocks++;
	worker->live_bytes += block->size;
}

static bool one_in(struct worker *worker, uint64_t period)
{
	return worker->options->faults && !next_random(worker, period);
}

static int call_alloc(const struct worker *worker, struct block *block)
{
	if (block->through_acl)
		return aclrtMallocAlign32(&block->address, block->size, POLICY_HUGE_FIRST);
	return halMemAlloc(&block->address, block->size,
			   hal_flag(SPACE_DEVICE, worker->device, MODULE_HCCL) | HAL_HBM);
}

static int call_free(const struct block *block)
{
	return block->through_acl ? aclrtFree(block->address) : halMemFree(block->address);
}

/* Few size classes, so that threads keep receiving each other's addresses. */
STANDIN_FRAME static void allocate_activations(struct worker *worker, struct block *block)
{
	*block = (struct block){
		.size = 32 * (1 + next_random(worker, 512)),
		.through_acl = !next_random(worker, 8),
	};
	if (one_in(worker, 100)) {
		standin_fail_allocs(block->through_acl ? 2 : 1, DRV_OUT_OF_MEMORY);
		expect(call_alloc(worker, block),
		       block->through_acl ? RT_OUT_OF_MEMORY : DRV_OUT_OF_MEMORY,
		       "a doomed malloc");
		record(worker, block, "malloc_failed");
	}
	if (block->through_acl && one_in(worker, 10))
		standin_fail_allocs(1, DRV_OUT_OF_MEMORY); /* The runtime's retry hides this one. */
	expect(call_alloc(worker, block), 0, "malloc");
	count_block(worker, block);
}

STANDIN_FRAME static void release_activations(struct worker *worker, struct block *block)
{
	if (one_in(worker, 100)) {
		standin_fail_frees(1);
		expect(call_free(block), block->through_acl ? RT_DRIVER_ERROR : DRV_BUSY,
		       "a busy free");
		record(worker, block, "free_failed");
	}
	expect(call_free(block), 0, "free");
	record(worker, block, "freed");
	worker->live_blocks--;
	worker->live_bytes -= block->size;
	block->address = NULL;
}

/* The planted leak. */
STANDIN_FRAME static void leak_kv_cache_block(struct worker *worker)
{
	struct block block = { .size = LEAK_SIZE };

	expect(aclrtMallocAlign32(&block.address, block.size, POLICY_HUGE_FIRST), 0, "malloc");
	count_block(worker, &block);
	record(worker, &block, "live");
	worker->leaks++;
}

/* Makes exactly one block. */
STANDIN_FRAME static void handle_request(struct worker *worker)
{
	struct block *slot = &worker->cache[next_random(worker, CACHE_SLOTS)];
	unsigned long period = worker->options->leak_period;

	if (period && (worker->blocks + 1) % period == 0 &&
	    worker->leaks < LEAK_LIMIT / worker->options->threads) {
		leak_kv_cache_block(worker);
	} else {
		if (slot->address)
			release_activations(worker, slot);
		allocate_activations(worker, slot);
	}
	STANDIN_KEEP_FRAME();
}

static void *serve(void *argument)
{
	struct worker *worker = argument;
	const struct options *options = worker->options;
	uint64_t quota = options->allocations / options->threads;

	worker->tid = syscall(SYS_gettid);
	expect(aclrtSetDevice((int32_t)worker->device), 0, "aclrtSetDevice");
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);

	while (options->allocations ? worker->blocks < quota : !stopping) {
		handle_request(worker);
		if (options->pause_us)
			usleep(options->pause_us);
	}
	for (struct block *slot = worker->cache; slot < worker->cache + CACHE_SLOTS; slot++)
		if (slot->address)
			release_activations(worker, slot);
	return NULL;
}

static void wait_for_line(void)
{
	int c;

	do
		c = getchar();
	while (c != '\n' && c != EOF);
}

static bool parse_options(int argc, char **argv, struct options *options)
{
	int option;

	while ((option = getopt(argc, argv, "t:n:p:k:l:fw")) != -1) {
		switch (option) {
		case 't':
			options->threads = strtoul(optarg, NULL, 10);
			break;
		case 'n':
			options->allocations = strtoul(optarg, NULL, 10);
			break;
		case 'p':
			options->pause_us = strtoul(optarg, NULL, 10);
			break;
		case 'k':
			options->leak_period = strtoul(optarg, NULL, 10);
			break;
		case 'l':
			options->ledger_path = optarg;
			break;
		case 'f':
			options->faults = true;
			break;
		case 'w':
			options->wait = true;
			break;
		default:
			return false;
		}
	}
	return optind == argc && options->threads && options->threads <= MAX_THREADS;
}

static int run(const struct options *options)
{
	static struct worker workers[MAX_THREADS];
	uint64_t blocks = 0, live_blocks = 0, live_bytes = 0, runtime_bytes;

	pthread_barrier_init(&barrier, NULL, options->threads + 1);
	for (unsigned long i = 0; i < options->threads; i++) {
		workers[i] =
			(struct worker){ .options = options, .device = i % DEVICES, .random = i };
		expect(pthread_create(&workers[i].thread, NULL, serve, &workers[i]), 0,
		       "pthread_create");
	}
	pthread_barrier_wait(&barrier);
	runtime_bytes = standin_live_bytes();
	puts("ready");
	if (options->wait)
		wait_for_line();
	pthread_barrier_wait(&barrier);
	if (options->wait && !options->allocations) {
		wait_for_line();
		stopping = true;
	}

	for (unsigned long i = 0; i < options->threads; i++) {
		pthread_join(workers[i].thread, NULL);
		blocks += workers[i].blocks;
		live_blocks += workers[i].live_blocks;
		live_bytes += workers[i].live_bytes;
	}
	if (ledger)
		expect(fclose(ledger), 0, "fclose");
	printf("done %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", blocks, live_blocks, live_bytes);
	return standin_live_bytes() == runtime_bytes + live_bytes ? 0 : 1;
}

int main(int argc, char **argv)
{
	static struct options options = { .threads = 4, .pause_us = 5000, .leak_period = 50 };

	if (!parse_options(argc, argv, &options)) {
		fputs("usage: server [-t THREADS] [-n ALLOCATIONS] [-p PAUSE_US] [-k LEAK_PERIOD]\n"
		      "              [-l LEDGER] [-f] [-w]\n"
		      "  -f  inject failed allocations, retries and busy frees\n"
		      "  -w  start, and without -n stop, at a line on stdin\n",
		      stderr);
		return 2;
	}
	if (options.ledger_path) {
		ledger = fopen(options.ledger_path, "we");
		if (!ledger) {
			perror(options.ledger_path);
			return 1;
		}
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	expect(aclInit(NULL), 0, "aclInit");
	return run(&options);
}
