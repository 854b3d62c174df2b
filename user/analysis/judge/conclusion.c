#include "analysis/judge/conclusion.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "util/mem.h"

/* A leak would not have shown in less. */
#define MIN_CALM_NS (9 * NS_PER_SECOND)
#define MAX_NAME_WIDTH 120

static void note_holders(struct facts *facts, const struct trial *trial)
{
	const struct process_holders *of = holders__of(trial->holders, trial->process);

	facts->inspections = MAX(facts->inspections, of->count);
	for_each_item(const struct holder, holder, &of->holders) {
		if (!of->count || holder->bytes[of->count - 1] <= facts->largest.bytes ||
		    !strncmp(holder->path, "<other", strlen("<other")))
			continue;
		facts->largest = (typeof(facts->largest)){ trial->process->pid,
							   holder->path,
							   holder->kind ?: "python",
							   holder->dtype,
							   holder->shape,
							   holder->device,
							   holder->bytes[of->count - 1],
							   holder->blocks[of->count - 1],
							   holder->used_bytes };
	}
}

static void note_totals(struct facts *facts, const struct trial *trial)
{
	size_t count;
	const struct total *const *totals = totals__all(trial->totals, &count);

	for_each_in(const struct total, total, totals, count) {
		uint64_t own = course__last(&total->course);

		if (total->process != trial->process)
			continue;
		facts->has_totals = true;
		*(total->device == NO_DEVICE ? &facts->host_bytes : &facts->device_bytes) +=
			course__first(&total->course);
		if (!trial->signs->failure.count || total->device != facts->failure.device)
			continue;
		facts->failure.own_bytes = facts->failure.own_bytes ?: own;
		if (!facts->failure.others_bytes && total->used > own)
			facts->failure.others_bytes = total->used - own;
	}
}

void facts__add(struct facts *facts, const struct trial *trial)
{
	const struct signs *signs = trial->signs;
	uint64_t clear_ns = MAX(signs->longest_clear_ns, trial->work.end_ns - signs->doubt_ns);

	facts->processes++;
	facts->pauses += signs->pauses;
	facts->cost = MAX(facts->cost, signs->cost);
	facts->pid = facts->pid ?: trial->process->pid;
	facts->covered_ns = MAX(facts->covered_ns, trial->work.end_ns - trial->work.start_ns);
	facts->has_worked |= trial->work.done != NULL;
	facts->has_calls |= signs->has_blocks;
	if (signs->doubt_ns && clear_ns < MIN_CALM_NS && !signs->reserves.count &&
	    !signs->cpu_ns.width_ns && holders__of(trial->holders, trial->process)->count < 2)
		facts->blind_pid = trial->process->pid;
	if (signs->failure.count) {
		facts->failure = signs->failure;
		facts->failed_pid = trial->process->pid;
	}
	note_holders(facts, trial);
	note_totals(facts, trial);
}

static void put_device(FILE *out, int device)
{
	if (device >= 0)
		fprintf(out, " on device %d", device);
	else
		fputs(device == NO_DEVICE ? " on the host" : " on a device", out);
}

static void put_period(FILE *out, uint64_t ns)
{
	double seconds = SECONDS(ns);

	if (seconds < 120)
		fprintf(out, "%.0f s", seconds);
	else if (seconds < 7200)
		fprintf(out, "%.0f minutes", seconds / 60);
	else if (seconds < 48 * 3600)
		fprintf(out, "%.0f hours", seconds / 3600);
	else
		fprintf(out, "%.0f days", seconds / 86400);
}

static size_t count_devices(const struct suspect *suspect)
{
	struct keyed seen = { 0 };
	size_t count;

	for (size_t i = 0; i < suspect->part_count; i++)
		if (suspect->parts[i].device >= 0)
			keyed__at(&seen, (uint64_t)suspect->parts[i].device, 0, 0, 1);
	count = seen.count;
	keyed__clear(&seen);
	return count;
}

static void put_place(FILE *out, const struct suspect *suspect)
{
	size_t devices = count_devices(suspect);

	fputs(suspect->what, out);
	if (!strcmp(suspect->what, "blocks"))
		fprintf(out, " (%.*s)", MAX_NAME_WIDTH, suspect->type);
	if (devices > 1)
		fprintf(out, " on %zu devices", devices);
	else if (suspect->device != NO_DEVICE || !strcmp(suspect->what, "tensors"))
		put_device(out, suspect->device);
	fprintf(out, " in pid %d", suspect->pids[0]);
	if (suspect->comm)
		fprintf(out, " (%s)", suspect->comm);
	if (suspect->pid_count > 1)
		fprintf(out, " and %zu more", suspect->pid_count - 1);
}

static void put_caller(FILE *out, const struct suspect *suspect)
{
	const struct frame *frame = suspect->caller;
	char *name = frame__name(frame);

	fprintf(out, " %s by %.*s",
		suspect->verdict == VERDICT_LEAK || suspect->verdict == VERDICT_UNDECIDED ?
			"Allocated" :
			"Last asked for",
		MAX_NAME_WIDTH, name);
	if (frame->file && frame->line)
		fprintf(out, " at %s:%" PRIu32, frame->file, frame->line);
	fputc('.', out);
	free(name);
}

static void put_suspect(FILE *out, const struct conclusion *conclusion)
{
	const struct suspect *suspect = conclusion->suspects;
	size_t others = 0;

	fputs(suspect->verdict == VERDICT_LEAK	    ? "Leak: " :
	      suspect->verdict == VERDICT_UNDECIDED ? "Undecided: " :
						      "Not a leak, but memory grows: ",
	      out);
	put_place(out, suspect);
	if (suspect->verdict == VERDICT_UNDECIDED || !suspect->grown_bytes)
		fprintf(out, ": %s.", suspect->evidence);
	else
		fprintf(out, " grew by %s, at %s/s%s%s.", BYTES(suspect->grown_bytes),
			BYTES(to_whole(suspect->bytes_per_second)), suspect->remark[0] ? "; " : "",
			suspect->remark);
	if (suspect->held_by)
		fprintf(out, " Held by %s.", suspect->held_by);
	if (suspect->caller)
		put_caller(out, suspect);
	if (suspect->full_in_ns) {
		fprintf(out, " At that rate %s is full in ",
			suspect->device == NO_DEVICE ? "its memory limit" : "the device");
		put_period(out, suspect->full_in_ns);
		fputc('.', out);
	}
	if (suspect->advice[0])
		fprintf(out, " %s", suspect->advice);
	for (size_t i = 1; i < conclusion->count; i++)
		others += suspect[i].matters;
	if (others)
		fprintf(out, " %zu more %s.", others,
			others > 1 ? "suspects follow" : "suspect follows");
}

static void put_failure(FILE *out, const struct facts *facts)
{
	const struct failure *failure = &facts->failure;

	fprintf(out, "Out of memory: pid %d failed to get ", facts->failed_pid);
	fputs(failure->size ? BYTES(failure->size) : "memory", out);
	put_device(out, failure->device);
	if (failure->own_bytes)
		fprintf(out, ", where it holds %s", BYTES(failure->own_bytes));
	if (failure->others_bytes)
		fprintf(out, " and other processes hold %s", BYTES(failure->others_bytes));
	if (failure->neighbour_pid)
		fprintf(out, ", pid %" PRIu64 " most", failure->neighbour_pid);
	fputc('.', out);
}

static void put_largest(FILE *out, const struct facts *facts)
{
	const typeof(facts->largest) *largest = &facts->largest;

	fprintf(out, "The largest holder is %s in pid %d: %s in %" PRIu64 " %s%s", largest->path,
		largest->pid, BYTES(largest->bytes), largest->blocks,
		strcmp(largest->kind, "python") ? largest->kind : "Python object",
		largest->blocks == 1 ? "" : "s");
	if (largest->dtype)
		fprintf(out, ", %s %s,", largest->dtype, largest->shape ?: "");
	put_device(out, largest->device);
	if (largest->used_bytes && largest->used_bytes <= largest->bytes / 2)
		fprintf(out, ", which views of only %s pin", BYTES(largest->used_bytes));
	fputc('.', out);
}

static void put_older(FILE *out, const struct facts *facts)
{
	if (facts->has_totals) {
		fputc(' ', out);
		if (facts->device_bytes)
			fprintf(out, "%s on devices and ", BYTES(facts->device_bytes));
		fprintf(out, "%s on the host %s there before the attach.", BYTES(facts->host_bytes),
			facts->device_bytes ? "were" : "was");
	}
	if (facts->largest.bytes >= MIN_BYTES) {
		fputc(' ', out);
		put_largest(out, facts);
	}
}

static void put_one_look(FILE *out, const struct facts *facts)
{
	if (facts->largest.pid)
		put_largest(out, facts);
	else
		fprintf(out, "No Python object or tensor was found in the %s that is resident.",
			BYTES(facts->host_bytes));
	fprintf(out,
		" One inspection cannot show growth; for that, run: memscope-bpf -p %d -d 30 -o trace.jsonl.gz",
		facts->pid);
}

/* Where no suspect matters. */
static enum result put_calm(FILE *out, const struct conclusion *conclusion,
			    const struct facts *facts)
{
	const struct suspect *first = conclusion->count ? conclusion->suspects : NULL;
	enum result result = RESULT_INCONCLUSIVE;
	double seconds = SECONDS(facts->covered_ns);

	if (facts->inspections == 1 && !facts->has_calls && facts->covered_ns < MIN_CALM_NS) {
		put_one_look(out, facts);
		return result;
	}
	if (!facts->processes) {
		fputs("Inconclusive: no process was seen.", out);
	} else if (facts->covered_ns < MIN_CALM_NS) {
		fprintf(out,
			"Inconclusive: %.1f s is too short to show a leak. Trace for 30 s or more.",
			seconds);
	} else if (facts->blind_pid) {
		fprintf(out,
			"Inconclusive: too many records of pid %d were lost to show a leak. Raise --ring-size, or use --sample-bytes.",
			facts->blind_pid);
	} else if (!facts->has_worked) {
		fprintf(out,
			"Inconclusive: nothing kept growing in %.0f s, but no work was seen either. Trace again under load.",
			seconds);
	} else if (facts->failure.count) {
		fprintf(out, "Nothing in the traced processes kept growing in %.0f s.", seconds);
	} else if (first && first->is_growing && first->grown_bytes >= MIN_BYTES) {
		result = RESULT_NO_LEAK;
		fprintf(out, "No leak in %.0f s of work. A cache is still filling: ", seconds);
		put_place(out, first);
		fprintf(out, "%s%s %s.", first->held_by ? ", held by " : "", first->held_by ?: "",
			first->evidence);
	} else {
		result = RESULT_NO_LEAK;
		fprintf(out, "No leak: nothing kept growing in %.0f s of work.", seconds);
	}
	put_older(out, facts);
	return result;
}

char *conclude(struct conclusion *conclusion, const struct facts *facts)
{
	const struct suspect *first = conclusion->count ? conclusion->suspects : NULL;
	char *text;
	size_t size;
	FILE *out = xmemstream(&text, &size);

	conclusion->cost = facts->cost;
	conclusion->pauses = facts->pauses;
	if (facts->failure.count) {
		put_failure(out, facts);
		fputc(' ', out);
	}
	if (first && first->matters) {
		conclusion->result =
			first->verdict == VERDICT_LEAK ? RESULT_LEAK : RESULT_INCONCLUSIVE;
		put_suspect(out, conclusion);
	} else {
		conclusion->result = put_calm(out, conclusion, facts);
	}
	if (fclose(out))
		out_of_memory();
	return text;
}
