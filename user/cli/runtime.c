#include "cli/runtime.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "cli/selection.h"
#include "stacks/lines.h"
#include "util/clock.h"
#include "util/log.h"

/* With an equal share of the CPUs, a reader falls behind a server's many threads. */
#define CAPTURE_NICENESS (-10)

int runtime__check(struct runtime *runtime)
{
	const struct options *options = runtime->options;
	bool can_do_without =
		options->command != COMMAND_AGENT && !options->argv && !options->no_inspect;
	int err;

	/* Ignored, it would leave us no child's status to collect. */
	signal(SIGCHLD, SIG_DFL);
	kernel__probe(&runtime->kernel);
	runtime->obstacle = kernel__obstacle(&runtime->kernel, options->capture.programs.btf_path);
	if (!runtime->obstacle)
		return selection__check(options);
	log_line("%s", runtime->obstacle);
	err = can_do_without ? selection__check(options) ?: selection__check_readable(options) :
			       -EPERM;
	if (!err)
		log_line("going on without probes: inspections and totals show what grows and what "
			 "holds it, but not the line that allocates it");
	return err;
}

void runtime__claim_resources(void)
{
	struct rlimit files;

	/* Before Linux 6.6 each probe takes a descriptor, as does each mapped file anywhere. */
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	/* Whoever ran us under nice(1) has chosen. */
	if (!getpriority(PRIO_PROCESS, 0))
		setpriority(PRIO_PROCESS, 0, CAPTURE_NICENESS);
}

int runtime__watch_signals(struct runtime *runtime)
{
	struct epoll_event event = { .events = EPOLLIN };
	struct sigaction hangup;
	sigset_t *stop = &runtime->stop_signals, all;
	int err;

	sigemptyset(stop);
	sigaddset(stop, SIGINT);
	sigaddset(stop, SIGTERM);
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN)
		sigaddset(stop, SIGHUP);
	all = *stop;
	sigaddset(&all, SIGUSR1);
	sigaddset(&all, SIGCHLD);
	/* stderr may be a closed pipe too, and that must not cost the end of the trace. */
	signal(SIGPIPE, SIG_IGN);
	err = log_stop_blocking();
	if (err)
		return err;
	sigprocmask(SIG_BLOCK, &all, NULL);
	runtime->signal_fd = signalfd(-1, &all, SFD_CLOEXEC);
	runtime->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (runtime->signal_fd < 0 || runtime->epoll_fd < 0)
		return -errno;
	return epoll_ctl(runtime->epoll_fd, EPOLL_CTL_ADD, runtime->signal_fd, &event) ? -errno : 0;
}

bool runtime__tick(struct runtime *runtime, uint64_t now)
{
	const struct options *options = runtime->options;
	struct pollfd ready = { runtime->signal_fd, POLLIN, 0 };
	struct signalfd_siginfo info;

	while (poll(&ready, 1, 0) > 0 && read(ready.fd, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo == SIGUSR1) {
			if (runtime->capture)
				capture__snapshot(runtime->capture, "signal");
		} else if (info.ssi_signo == SIGCHLD) {
			lines__reap();
		} else {
			child__forward(&runtime->child, (int)info.ssi_signo, info.ssi_code);
			return true;
		}
	}
	if (runtime->capture &&
	    interval_is_due(&runtime->snapshot_ns, options->snapshot_interval_ns, now))
		capture__snapshot(runtime->capture, "interval");
	return options->duration_ns && now - runtime->start_ns >= options->duration_ns;
}

int runtime__open_capture(struct runtime *runtime)
{
	const struct options *options = runtime->options;
	int err;

	runtime->model = model__new(registry__vocabulary());
	runtime->model->owners = options->owners;
	if (runtime->obstacle)
		return 0;
	err = capture__new(&options->capture, &runtime->kernel, runtime->model, &runtime->capture);
	if (err)
		return err;
	err = capture__watch(runtime->capture, runtime->epoll_fd);
	if (err)
		log_line("cannot watch the ring buffers (%s); raise fs.epoll.max_user_watches",
			 strerror(-err));
	return err;
}

struct trace_header runtime__header(struct runtime *runtime)
{
	const struct options *options = runtime->options;
	const char **probes = runtime->probes;
	const struct provider_choice *choice = &options->capture.providers;
	const struct program_options *programs = &options->capture.programs;

	probes[0] = "auto";
	provider_names(choice->named, probes + choice->automatic);
	return (struct trace_header){
		probes,	       programs->native_stacks, programs->python_stacks,
		options->emit, programs->ring_size,	.sample_bytes = programs->sample_bytes
	};
}
