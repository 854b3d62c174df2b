/* A cgroup counts the kills, but does not name the victims. A process is taken for one if the count
 * has risen between its last total and its exit. A parent often exits on losing its worker, so each
 * kill is given to only one process.
 */
#include "inspect/host_kills.h"

#include <stdlib.h>
#include <sys/param.h>

#include "inspect/cgroup.h"
#include "target/proc.h"
#include "util/mem.h"

struct candidate {
	pid_t pid;
	struct cgroup *cgroup;
	uint64_t cgroup_id;
	uint64_t others_kills; /* how many of the cgroup's are known to be of other processes */
	uint64_t time_ns, bytes, limit, used; /* of its last total */
};

struct oom_kills {
	struct listener listener;
	struct model *model;
	struct table candidates; /* by the process's id */
};

static void free_candidate(void *candidate)
{
	if (candidate)
		cgroup__close(((struct candidate *)candidate)->cgroup);
	free(candidate);
}

static void note_total(struct oom_kills *kills, const struct reading *reading, uint64_t count)
{
	struct candidate *candidate =
		table__make(&kills->candidates, reading->process->id, sizeof(*candidate));
	uint64_t now = 0;

	/* A count that differs may be that of a cgroup to which it has been moved. */
	if (!candidate->cgroup || cgroup__oom_kills(candidate->cgroup, &now) || now != count) {
		struct cgroup *cgroup = cgroup__open("/proc", reading->process->pid);

		if (cgroup) {
			cgroup__close(candidate->cgroup);
			candidate->cgroup = cgroup;
			if (candidate->cgroup_id != cgroup__id(cgroup))
				candidate->others_kills = 0;
			candidate->cgroup_id = cgroup__id(cgroup);
		}
	}
	candidate->pid = reading->process->pid;
	candidate->others_kills = MAX(candidate->others_kills, count);
	candidate->time_ns = reading->time_ns;
	candidate->bytes = reading__number(reading, "bytes");
	candidate->limit = reading__number(reading, "limit");
	candidate->used = MIN(reading__number(reading, "used"), candidate->limit);
}

/* Of those that have ended together, the kernel will have chosen the largest. */
static bool take_kill(struct oom_kills *kills, const struct candidate *victim)
{
	uint64_t count, larger = 0;
	struct candidate *other;
	size_t cursor;
	pid_t tid;

	if (!victim->cgroup || cgroup__oom_kills(victim->cgroup, &count) ||
	    count <= victim->others_kills)
		return false;
	for (cursor = 0; (other = table__next(&kills->candidates, &cursor));)
		larger += other->cgroup_id == victim->cgroup_id && other->bytes > victim->bytes &&
			  other->others_kills < count && proc__live_thread(other->pid, &tid);
	if (count - victim->others_kills <= larger)
		return false;
	for (cursor = 0; (other = table__next(&kills->candidates, &cursor));)
		if (other->cgroup_id == victim->cgroup_id && other->others_kills < count)
			other->others_kills++;
	return true;
}

static void write_record(struct model *model, struct process *process,
			 const struct candidate *victim)
{
	struct event event = { EVENT_OOM_DETAIL,   .type = TYPE(OOM_TRIGGER), .name = "OOM_Trigger",
			       .process = process, .tid = process->pid,	      .device = NO_DEVICE };
	const uint64_t id = ++model->last_oom_id;
	struct attrs attrs = { 0 };

	attrs__unsigned(&attrs, "oom_id", id);
	attrs__text(&attrs, "func", "oom_kill_process");
	attrs__null(&attrs, "req_size");
	attrs__signed(&attrs, "code", 0);
	attrs__unsigned(&attrs, "suppressed", 0);
	event.attrs = attrs__list(&attrs);
	stream__event(&model->stream, &event, true);

	attrs.count = 1;
	attrs__unsigned(&attrs, "rss", victim->bytes);
	attrs__time(&attrs, "timestamp", victim->time_ns);
	if (victim->limit) {
		attrs__unsigned(&attrs, "total", victim->limit);
		attrs__unsigned(&attrs, "free", victim->limit - victim->used);
	}
	event.kind = EVENT_SNAPSHOT;
	event.type = TYPE(SNAPSHOT);
	event.name = OOM_SNAPSHOT;
	event.attrs = attrs__list(&attrs);
	stream__event(&model->stream, &event, true);
}

static void note_exit(struct oom_kills *kills, const struct process *process)
{
	struct candidate *candidate = table__take(&kills->candidates, process->id);

	if (candidate && take_kill(kills, candidate))
		write_record(kills->model, (struct process *)process, candidate);
	free_candidate(candidate);
}

static void on_reading(struct listener *listener, const struct reading *reading)
{
	uint64_t count;

	if (reading->kind == READING_EXIT)
		note_exit((struct oom_kills *)listener, reading->process);
	else if (reading->kind == READING_TOTAL &&
		 attr_list__number(&reading->attrs, "oom_kills", &count))
		note_total((struct oom_kills *)listener, reading, count);
}

static void on_process_noted(struct listener *listener, const struct process *process,
			     const struct process_note *note)
{
	if (note->exited)
		note_exit((struct oom_kills *)listener, process);
}

static void on_process_ended(struct listener *listener, const struct process *process)
{
	free_candidate(table__take(&((struct oom_kills *)listener)->candidates, process->id));
}

struct oom_kills *oom_kills__new(struct model *model)
{
	struct oom_kills *kills = xcalloc(1, sizeof(*kills));

	/* It goes first, so that the others hear of the record before they hear of the exit. */
	kills->listener = (struct listener){ .process_noted = on_process_noted,
					     .reading = on_reading,
					     .process_ended = on_process_ended,
					     .next = model->stream.listeners };
	model->stream.listeners = &kills->listener;
	kills->model = model;
	return kills;
}

void oom_kills__free(struct oom_kills *kills)
{
	if (!kills)
		return;
	stream__unlisten(&kills->model->stream, &kills->listener);
	table__clear(&kills->candidates, free_candidate);
	free(kills);
}
