/* Follows a set of processes and feeds their calls to a model. */
#pragma once

#include "capture/options.h"
#include "capture/process_stats.h"
#include "model/model.h"

struct capture;

/* Loads the programs. Logs one line on failure. */
int capture__new(const struct capture_options *options, const struct kernel_features *kernel,
		 struct model *model, struct capture **result);
/* Waits until the last probe has gone. */
void capture__free(struct capture *capture);

/* Follows @pid from now on, unless it already does. @may_hold is for a child of ours, which may be
 * stopped while its probes are placed.
 */
int capture__follow(struct capture *capture, pid_t pid, bool may_hold);
/* Removes its probes. Its blocks end as unknown, after a loss of the static @cause. */
void capture__unfollow(struct capture *capture, pid_t pid, const char *cause);
bool capture__follows(const struct capture *capture, pid_t pid);
/* Gives @pid a budget of its own, which counts only if it is below that of the options. */
void capture__set_overhead(struct capture *capture, pid_t pid, double share);
/* In an array that the caller frees. */
pid_t *capture__pids(const struct capture *capture, size_t *count);
size_t capture__process_count(const struct capture *capture);
size_t capture__probed_count(const struct capture *capture);

/* Iterates over the probed processes, from *cursor = 0 until false. */
bool capture__next_stats(const struct capture *capture, size_t *cursor,
			 struct process_stats *stats);

/* Wakes @epoll_fd when there is urgent work. Other work waits for the caller's next round. */
int capture__watch(struct capture *capture, int epoll_fd);
/* Keeps up with processes and stacks. It adds nothing to the trace, so it needs no room there. */
void capture__track(struct capture *capture);
/* Feeds the model a bounded batch. Returns true if more is waiting. */
bool capture__read(struct capture *capture);
/* Calls @run once the calls made so far have been fed. Returns its argument: @size zeroed bytes. */
void *capture__after_calls(struct capture *capture, void (*run)(void *argument), size_t size);
/* Of the address space that @pid had at the calls which are being fed now; or NULL. */
struct call_reader *capture__call_reader(const struct capture *capture, pid_t pid);
/* Queues a SNAPSHOT of each probed process. @name must be static. */
void capture__snapshot(struct capture *capture, const char *name);
/* Tells @writer of the processes and live blocks that the model has so far, for a trace that begins
 * here.
 */
void capture__restate(struct capture *capture, struct listener *writer);

/* Ends the trace at this moment and starts removing the probes. After it, capture__read() must be
 * called until it returns false; that calls @before_end, which may be NULL, and closes the ledger.
 */
void capture__stop(struct capture *capture, void (*before_end)(void *context), void *context);
