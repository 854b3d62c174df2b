/* A name of a few hundred bytes can cost the demangler any amount of text or time, and a longer one
 * more stack than there is. It allocates on the stack alone, so it is safe to jump out of.
 */
#include "stacks/demangle.h"

/* This declares its own xstrdup and the like, so it cannot share a file with util/mem.h. */
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"

/* The demangler's own limit of 1024 is too low for PyTorch. */
#define MAX_MANGLED_BYTES 4096
/* It takes up to 64 bytes of stack for each pair of a template and a reference. */
#define MAX_PAIRS 16384
#define MAX_CPU_NS (50 * NS_PER_MS)

struct output {
	sigjmp_buf give_up;
	size_t length;
	char *text;
};

static void append(const char *text, size_t length, void *context)
{
	struct output *output = context;

	if (length >= MAX_DEMANGLED_BYTES - output->length)
		siglongjmp(output->give_up, 1);
	memcpy(output->text + output->length, text, length);
	output->length += length;
}

static void run_out_of_time(int number, siginfo_t *info, void *registers)
{
	(void)number, (void)registers;
	if (info->si_code == SI_TIMER)
		siglongjmp(((struct output *)info->si_value.sival_ptr)->give_up, 1);
}

/* The timer counts this thread's CPU time, and signals this thread alone. */
static bool make_timer(struct output *output, timer_t *timer)
{
	const struct sigaction action = { .sa_sigaction = run_out_of_time, .sa_flags = SA_SIGINFO };
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID,
				  .sigev_signo = SIGVTALRM,
				  .sigev_value.sival_ptr = output,
				  ._sigev_un._tid = gettid() };
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGVTALRM);
	return !sigaction(SIGVTALRM, &action, NULL) &&
	       !pthread_sigmask(SIG_UNBLOCK, &signals, NULL) &&
	       !timer_create(CLOCK_THREAD_CPUTIME_ID, &event, timer);
}

static bool expand(const char *name, struct output *output, timer_t timer)
{
	static const struct itimerspec limit = { .it_value.tv_nsec = MAX_CPU_NS }, never;
	volatile bool is_expanded = false;

	if (!sigsetjmp(output->give_up, true)) {
		timer_settime(timer, 0, &limit, NULL);
		is_expanded = cplus_demangle_v3_callback(
			name, DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT, append, output);
	}
	timer_settime(timer, 0, &never, NULL);
	return is_expanded;
}

/* Template arguments open with I, and references with R or O. Other such letters only add. */
static bool fits_the_stack(const char *name)
{
	size_t length = 0, templates = 0, references = 0;

	for (; name[length]; length++) {
		templates += name[length] == 'I';
		references += name[length] == 'R' || name[length] == 'O';
	}
	return length <= MAX_MANGLED_BYTES && templates * references <= MAX_PAIRS;
}

const char *demangle(const char *name, char buffer[MAX_DEMANGLED_BYTES])
{
	struct output output = { .text = buffer };
	bool is_expanded;
	timer_t timer;

	if (strncmp(name, "_Z", 2) != 0 || !fits_the_stack(name) || !make_timer(&output, &timer))
		return name;
	is_expanded = expand(name, &output, timer);
	timer_delete(timer);
	buffer[output.length] = '\0';
	return is_expanded ? buffer : name;
}
