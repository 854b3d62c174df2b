/* The top command: tracing, or a saved trace, behind a full screen. */
#include "cli/top.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/front.h"
#include "inspect/inspector.h"
#include "render/top/screen.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"
#include "util/private_file.h"

#define BOARD_INTERVAL_NS NS_PER_SECOND
/* Judging shares the capture's thread, and may take at most this part of it. */
#define BOARD_SHARE 20
/* The trace is kept, compressed and without a name, in case the user wants it saved. */
#define MAX_UNSAVED_BYTES (256UL << 20)
#define TOO_LONG "the trace has outgrown its temporary file; to save a long one, start with -o FILE"

struct top {
	struct front front;
	const struct options *options;
	struct screen *screen;
	uint64_t board_due_ns;
	int unsaved_fd;		  /* or -1 */
	char *path;		  /* once the user has asked for saving */
	struct private_file file; /* open on that */
};

/* What the process that pays most has paid so far. */
static char *describe_cost(const struct runtime *runtime)
{
	struct process_stats stats, worst = { .traced_ns = 1, .covered_ns = 1 };
	size_t cursor = 0;

	if (!runtime->capture || !capture__probed_count(runtime->capture))
		return xstrdup("no probes, so no cost to the target");
	if (runtime->options->capture.max_overhead <= 0)
		return xstrdup("exact; the cost is estimated only under a budget");
	while (capture__next_stats(runtime->capture, &cursor, &stats))
		if (stats.traced_ns && (double)stats.overhead_ns / (double)stats.traced_ns >
					       (double)worst.overhead_ns / (double)worst.traced_ns)
			worst = stats;
	return xasprintf("costs about %.1f%% of a core, all probes on %.0f%%",
			 100 * (double)worst.overhead_ns / (double)worst.traced_ns,
			 100 * (double)worst.covered_ns / (double)worst.traced_ns);
}

static void inspect_now(struct top *top, struct runtime *runtime)
{
	for_each_process(process, &runtime->model->stream)
		inspector__request(runtime->inspector, process->pid, "request");
	screen__say(top->screen, top->options->no_inspect ?
					 "--no-inspect leaves only the totals to read" :
					 "inspecting");
}

/* Opens the file now, so that the user hears of a problem while there is still time. */
static void promise_saving(struct top *top)
{
	time_t now = time(NULL);
	char name[64], *message;
	struct tm local;

	if (!top->options->output &&
	    (!top->front.output || output__has_failed(top->front.output))) {
		screen__say(top->screen,
			    top->front.output ?
				    TOO_LONG :
				    "no temporary file could be made; start with -o FILE");
		return;
	}
	strftime(name, sizeof(name), "memscope-%Y%m%d-%H%M%S.jsonl.gz", localtime_r(&now, &local));
	if (!top->options->output && !top->path) {
		if (private_file__open(name, &top->file))
			return;
		top->path = xstrdup(name);
	}
	message = xasprintf("when top ends, the trace will be in %s",
			    top->path ?: top->options->output);
	screen__say(top->screen, message);
	free(message);
}

static bool tick(struct front *front, struct runtime *runtime, uint64_t now)
{
	struct top *top = (struct top *)front;
	unsigned int requests = screen__take_requests(top->screen);

	if (requests & REQUEST_INSPECTION)
		inspect_now(top, runtime);
	if (requests & REQUEST_SAVING)
		promise_saving(top);
	if (now >= top->board_due_ns) {
		char *cost = describe_cost(runtime);

		screen__show(top->screen,
			     board__new(&runtime->model->stream, runtime->suspects, cost));
		top->board_due_ns = now + BOARD_INTERVAL_NS + (now_ns() - now) * BOARD_SHARE;
		free(cost);
	}
	return requests & REQUEST_QUIT;
}

static int begin(struct front *front)
{
	return screen__open(true, &((struct top *)front)->screen);
}

static void end(struct front *front)
{
	screen__close(((struct top *)front)->screen);
}

/* A trace that outgrew its room is saved as far as it goes. */
static int save(struct top *top, bool is_whole)
{
	int err = private_file__begin(&top->file);
	off_t offset = 0;
	ssize_t size = 0;

	while (!err &&
	       (size = sendfile(top->file.fd, top->unsaved_fd, &offset, MAX_UNSAVED_BYTES)) > 0)
		;
	if (size < 0)
		err = -errno;
	err = private_file__close(&top->file) ?: err;
	if (err)
		log_line("cannot save the trace as %s (%s); check the disk, and use -o FILE",
			 top->path, strerror(-err));
	else
		log_line("saved the trace as %s%s", top->path,
			 is_whole ? "" : ", without its end: " TOO_LONG);
	return err;
}

static int show_live(const struct options *options)
{
	struct top top = { { NULL, begin, tick, end }, options, .unsaved_fd = -1 };
	int status;
	bool is_whole;

	/* /tmp is often memory, of which this machine may have little left. */
	if (!options->output)
		top.unsaved_fd =
			open(getenv("TMPDIR") ?: "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (top.unsaved_fd >= 0)
		output__compress_to(top.unsaved_fd, MAX_UNSAVED_BYTES, &top.front.output);
	status = trace_behind(&top.front, options);
	is_whole = !output__close(top.front.output);
	if (top.path && save(&top, is_whole))
		status = EXIT_FAILED;
	if (top.unsaved_fd >= 0)
		close(top.unsaved_fd);
	free(top.path);
	return status;
}

static int show_saved(const struct options *options)
{
	struct reader *reader = reader__new(&options->inputs);
	struct suspects *suspects = suspects__new(reader__stream(reader));
	struct screen *screen = NULL;
	unsigned int requests = 0;
	int err;

	err = reader__run(reader) ?: screen__open(false, &screen);
	if (!err)
		screen__show(screen, board__new(reader__stream(reader), suspects, "saved"));
	while (!err && !(requests & REQUEST_QUIT)) {
		if (requests)
			screen__say(screen,
				    "this is a saved trace; for a running process, use top -p PID");
		usleep(20000);
		requests = screen__take_requests(screen);
	}
	screen__close(screen);
	suspects__free(suspects);
	reader__free(reader);
	return err ? EXIT_FAILED : EXIT_CLEAN;
}

int command_top(const struct options *options)
{
	if (options->output && !strcmp(options->output, "-")) {
		log_line("top needs stdout for its screen; name a file after -o");
		return EXIT_USAGE;
	}
	if (screen__check())
		return EXIT_FAILED;
	return options->inputs.count ? show_saved(options) : show_live(options);
}
