/* Clues from the totals: the growth that the finer sources have left unexplained. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "analysis/judge/trial.h"
#include "util/mem.h"

/* A healthy server's resident size wanders by this much. */
#define MIN_TOTAL_BYTES (2 << 20)
/* With fewer readings, a part is taken to have grown in the way that its total did. */
#define MIN_PART_POINTS 6
/* So many kept graphs, streams or events are a leak even where no total shows their memory. */
#define MIN_OBJECTS 16

static const struct part_rule {
	const char *name, *what;
	enum verdict verdict;	/* if it grows steadily */
	const char *types[3];	/* of the blocks that lie in it */
	bool has_native_stacks; /* which the libc probes could give */
	const char *advice;
} part_rules[] = {
	{ PART_TENSORS, "tensors and arrays", VERDICT_LEAK, .types = { "TORCH_CPU", "NUMPY" } },
	{ PART_PYTHON,
	  "Python objects",
	  VERDICT_LEAK,
	  { "PYTHON" },
	  .advice =
		  "The growth is spread over many holders: compare two inspections with `diff`." },
	{ PART_PYTHON_FREE, "free space among Python objects", VERDICT_FRAGMENTATION,
	  .advice =
		  "No object is lost: a few that stay keep each of pymalloc's arenas from being returned." },
	{ PART_HEAP, "native heap", VERDICT_LEAK, { "LIBC", "GGML" }, .has_native_stacks = true },
	{ PART_ALLOCATOR,
	  "native heap",
	  VERDICT_LEAK,
	  { "LIBC", "GGML" },
	  .has_native_stacks = true },
	{ PART_MAPPINGS,
	  "anonymous mappings",
	  VERDICT_LEAK,
	  { "LIBC_MMAP", "HOST_PINNED" },
	  .has_native_stacks = true },
	{ PART_SHARED,
	  "shared memory",
	  VERDICT_LEAK,
	  { "LIBC_MMAP", "HOST_PINNED" },
	  .has_native_stacks = true },
	{ PART_HOLES, "free holes in the heap", VERDICT_FRAGMENTATION,
	  .advice =
		  "No block is lost: small blocks keep glibc from returning the free memory between them. Call malloc_trim(0) now and then, lower MALLOC_MMAP_THRESHOLD_ and MALLOC_ARENA_MAX, or preload jemalloc." },
	{ PART_STACKS, "thread stacks", VERDICT_LEAK,
	  .advice =
		  "Join or detach each thread that ends, and share one pool of threads among the requests." },
	{ PART_COPIED, "pages copied after a fork", VERDICT_COPY_ON_WRITE,
	  .advice =
		  "Nothing is allocated: a worker writes to pages of its parent's, as Python's reference counts do, until it has a copy of them all. Keep large data in arrays or tensors instead of lists of objects." },
	{ PART_FILES, "file pages", VERDICT_CACHE,
	  .advice = "The kernel takes these back when it needs them." },
};

static const struct part_rule unexplained_on_host = { PART_UNEXPLAINED,
						      "host memory that nothing explains",
						      VERDICT_UNDECIDED,
						      { "LIBC", "LIBC_MMAP", "GGML" },
						      .has_native_stacks = true };

static bool lies_in(const struct clue *clue, const struct part_rule *rule)
{
	for (size_t i = 0; clue->type && i < ARRAY_SIZE(rule->types) && rule->types[i]; i++)
		if (!strcmp(clue->type->name, rule->types[i]))
			return clue->suspect.device == NO_DEVICE && clue->source != FROM_TOTAL &&
			       !clue->is_echo;
	return false;
}

/* Of the clues on @device. */
static uint64_t known_growth(const struct trial *trial, int device)
{
	uint64_t sum = 0;

	for_each_clue(clue, &trial->clues)
		if (!clue->is_echo && clue->suspect.device == device &&
		    !(clue->type && clue->type->role == ROLE_BORROWED))
			sum += clue->trend.grown - clue->untouched;
	return sum;
}

/* A leak drags other memory along: the tensors' own structures, and holes between them. */
static uint64_t side_effects(const struct trial *trial)
{
	uint64_t sum = 0;

	for_each_clue(clue, &trial->clues)
		if (!clue->is_echo && clue->suspect.verdict < VERDICT_UNDECIDED)
			sum += (clue->trend.grown - clue->untouched) /
			       (clue->suspect.device == NO_DEVICE ? 2 : 50);
	return sum;
}

static struct trend course_trend(const struct trial *trial, const struct course *course)
{
	const struct history history = history__of_course(course);

	return history__trend(&history, &trial->work);
}

static void describe_part(struct clue *clue, const struct total *total,
			  const struct total_part *part)
{
	const struct chunk_class *class = total->chunk_count ? total->chunks[0] : NULL;

	if (part && part->count > part->first_count)
		SAY(clue->suspect.remark, "its threads went from %" PRIu64 " to %" PRIu64,
		    part->first_count, part->count);
	else if (part && !strcmp(part->name, PART_ALLOCATOR))
		SAY(clue->suspect.remark, "that is what %.20s has mapped, in use or not",
		    total->allocator ?: "the allocator");
	if (!part || strcmp(part->name, PART_HEAP) != 0 || !class ||
	    class->grown_bytes < (int64_t)clue->trend.grown / 8)
		return;
	if (class->type)
		SAY(clue->suspect.remark, "most of all, it has %" PRId64 " more of %.120s",
		    class->grown_count, class->type);
	else
		SAY(clue->suspect.remark, "most of all, it has %" PRId64 " more blocks of about %s",
		    class->grown_count, BYTES(class->max_request));
}

static void advise(const struct trial *trial, struct clue *clue, const struct part_rule *rule)
{
	if (rule->advice)
		SAY(clue->suspect.advice, "%s", rule->advice);
	else if (rule->has_native_stacks && !clue->suspect.stack)
		SAY(clue->suspect.advice,
		    "For its stack, run this, which slows a busy program several times: sudo memscope-bpf -p %d --probes auto,libc --max-overhead 0 --sample-bytes 64K -d 30 -o native.jsonl.gz",
		    trial->process->pid);
	if (trial->signs->has_silent_probes && !clue->suspect.remark[0])
		SAY(clue->suspect.remark,
		    "its probes saw no call, so it may have a copy of its own of the library (see `memscope-bpf doctor -p %d`)",
		    trial->process->pid);
}

/* The probes on the native heap come on late, and in windows. Their stacks then name the cause of
 * the part's growth, and the part gives its size.
 */
static void judge_part(struct trial *trial, const struct total *total,
		       const struct total_part *part, const struct part_rule *rule,
		       struct trend trend)
{
	double rate = trend__rate(&trend), found_rate = 0;
	struct clue *clue, *best = NULL;
	uint64_t explained = 0;

	for_each_clue(other, &trial->clues) {
		if (!lies_in(other, rule))
			continue;
		if (other->source != FROM_BLOCKS || !rule->has_native_stacks ||
		    other->suspect.verdict > VERDICT_UNDECIDED) {
			explained += other->trend.grown;
			continue;
		}

		found_rate += other->suspect.verdict == VERDICT_LEAK && !other->is_partial ?
				      trend__rate(&other->trend) :
				      0;
		if (other->trend.shape >= SHAPE_UNEVEN &&
		    (!best || other->trend.grown > best->trend.grown))
			best = other;
	}
	/* mmap's blocks may be of either part, and this one is the less expected. */
	if (best && !strcmp(rule->name, PART_SHARED) && found_rate >= rate / 2 &&
	    found_rate <= 2 * rate)
		best->suspect.what = rule->what;
	trend.grown -= MIN(trend.grown, explained);
	if (found_rate >= rate / 2 || trend.grown < MAX(explained, MIN_TOTAL_BYTES))
		return;
	best = best && trend__rate(&best->trend) >= rate / 8 ? best : NULL;
	if (!best &&
	    trend.grown < side_effects(trial) * (rule->verdict == VERDICT_FRAGMENTATION ? 3 : 1))
		return;
	clue = trial__add(trial, FROM_TOTAL, NULL, NO_DEVICE, &trend, 0);
	clue->suspect.what = rule->what;
	if (trend.shape == SHAPE_STEADY || rule->verdict == VERDICT_CACHE)
		clue__rule(clue, best ? VERDICT_LEAK : rule->verdict);
	if (best && best->suspect.verdict == VERDICT_LEAK)
		clue__rule(clue, VERDICT_LEAK);
	if (best)
		clue__absorb(clue, best);
	describe_part(clue, total, part);
	advise(trial, clue, rule);
}

/* A block takes memory only where it is touched. What is measured is then the figure to give. */
static void note_untouched(struct clue *clue, const struct total *total)
{
	const char *name = strcmp(clue->type->name, "LIBC_MMAP") ? NULL : PART_MAPPINGS;
	int64_t change =
		name && total->part_count ?
			total__part_change(total, name) + total__part_change(total, PART_SHARED) :
			course__change(&total->course);
	uint64_t touched = (uint64_t)MAX(change, 0);

	if (clue->suspect.verdict > VERDICT_UNDECIDED || touched >= clue->trend.grown / 2)
		return;
	SAY(clue->suspect.remark, "that is what was asked for, and only %s became resident",
	    BYTES(touched));
	clue->untouched = clue->trend.grown - touched;
	clue->room = 0;
}

static void judge_parts(struct trial *trial, const struct total *total, const struct trend *whole)
{
	/* In the order of the rules, so that holes come after what is in use between them. */
	for (const struct part_rule *rule = part_rules; rule < part_rules + ARRAY_SIZE(part_rules);
	     rule++) {
		const struct total_part *part = total__part(total, rule->name);
		struct trend trend = *whole;

		if (!part)
			continue;
		if (part->course.count >= MIN_PART_POINTS)
			trend = course_trend(trial, &part->course);
		/* The total is read more often, and so shows the shape of a large part better. */
		if (part->course.count < MIN_PART_POINTS ||
		    (whole->shape == SHAPE_STEADY && trend.shape >= SHAPE_RECENT &&
		     trend.shape < SHAPE_STEADY && trend.grown > whole->grown / 3)) {
			trend = *whole;
			trend.grown =
				MIN(whole->grown, (uint64_t)MAX(course__change(&part->course), 0));
			trend.level = course__last(&part->course);
		}
		/* Bytes may only have moved between parts. A leak in the heap may fill its holes.
		 */
		if (trend.shape != SHAPE_FLAT &&
		    (whole->grown >= trend.grown / 2 ||
		     (trend.shape == SHAPE_STEADY && !strcmp(part->name, PART_HEAP))))
			judge_part(trial, total, part, rule, trend);
	}
}

/* A path that gains in one step while the process does not was only named otherwise before. */
static void excuse_moves(struct trial *trial, const struct total *total)
{
	uint64_t change = (uint64_t)MAX(course__change(&total->course), 0);

	for_each_clue(clue, &trial->clues) {
		if (clue->source != FROM_HOLDER || clue->suspect.device != NO_DEVICE ||
		    clue->is_echo || clue->suspect.verdict != VERDICT_UNDECIDED ||
		    clue->trend.shape > SHAPE_RECENT ||
		    clue->trend.grown < 8 * MAX(change, MIN_BYTES))
			continue;
		clue__rule(clue, VERDICT_WARM_UP);
		SAY(clue->suspect.remark, "the process is no larger for it");
	}
}

/* What windows caught, with no trend to it, may have replaced blocks whose frees went unseen. */
static void excuse_estimates(struct trial *trial, const struct total *total)
{
	if (total->course.count < MIN_PART_POINTS || !trial->work.done ||
	    course__change(&total->course) >= MIN_TOTAL_BYTES)
		return;
	for_each_clue(clue, &trial->clues) {
		if (!clue->is_partial || clue->is_echo || clue->suspect.device != NO_DEVICE ||
		    clue->suspect.verdict != VERDICT_UNDECIDED || clue->trend.shape > SHAPE_RECENT)
			continue;
		clue__rule(clue, VERDICT_CACHE);
		clue->suspect.is_growing = false;
		SAY(clue->suspect.remark,
		    "that is an estimate, and the process kept its size while work went on");
	}
}

/* Whatever the finer clues say, a total that keeps growing is never calm without a reason. */
static bool is_unaccounted(const struct trial *trial, int device, const struct trend *whole)
{
	uint64_t filling = 0;

	for_each_clue(clue, &trial->clues) {
		if (clue->suspect.matters &&
		    (device == NO_DEVICE || clue->suspect.device == device))
			return false;
		if (clue->suspect.device == device && !clue->is_echo &&
		    clue->suspect.verdict == VERDICT_CACHE && clue->suspect.is_growing)
			filling += clue->trend.grown;
	}
	return whole->shape == SHAPE_STEADY && whole->is_growing &&
	       whole->grown >= MIN_TOTAL_BYTES && filling < whole->grown / 3;
}

static void judge_leftover(struct trial *trial, const struct total *total)
{
	const struct trend whole = course_trend(trial, &total->course);
	struct clue *clue;

	if (!is_unaccounted(trial, total->device, &whole))
		return;
	clue = trial__add(trial, FROM_TOTAL, NULL, total->device, &whole, 0);
	clue->suspect.what = "memory that nothing explains";
	clue__rule(clue, VERDICT_UNDECIDED);
}

/* A holder's growth is known only from the first inspection on. Where that came late, and a holder
 * is already a suspect, it is set against what the total grew by in the same time.
 */
static uint64_t growth_to_explain(struct trial *trial, const struct total *total, uint64_t whole)
{
	const struct course *course = &total->course;
	bool has_holder = false;
	size_t first = 0;

	for_each_clue(clue, &trial->clues)
		has_holder |= clue->source == FROM_HOLDER && clue->suspect.device == NO_DEVICE &&
			      clue->suspect.matters;
	if (!has_holder || !total->part_count)
		return whole;
	while (first + 1 < course->count &&
	       course->points[first + 1].time_ns <= total->parts[0]->course.points[0].time_ns)
		first++;
	return MIN(whole,
		   course__last(course) - MIN(course->points[first].bytes, course__last(course)));
}

static void judge_host(struct trial *trial, const struct total *total)
{
	struct trend whole = course_trend(trial, &total->course);
	uint64_t known;

	for_each_clue(clue, &trial->clues)
		if (lies_in(clue, &unexplained_on_host) && total->course.count >= MIN_PART_POINTS)
			note_untouched(clue, total);
	excuse_moves(trial, total);
	excuse_estimates(trial, total);
	trial__confirm(trial, NO_DEVICE, &whole);
	judge_parts(trial, total, &whole);
	known = known_growth(trial, NO_DEVICE);
	/* What has levelled off does not explain a total that has not. */
	for_each_clue(clue, &trial->clues)
		if (whole.shape == SHAPE_STEADY && !clue->is_echo &&
		    clue->suspect.device == NO_DEVICE && clue->trend.shape == SHAPE_LEVELLED &&
		    clue->trend.since_ns + clue->trend.duration_ns <=
			    whole.since_ns + whole.duration_ns / 4)
			known -= MIN(known, clue->trend.grown);
	if (whole.shape == SHAPE_FLAT || known > growth_to_explain(trial, total, whole.grown) / 3)
		return;
	whole.grown -= known;
	judge_part(trial, total, NULL, &unexplained_on_host, whole);
}

/* The stack that keeps ever more graphs, streams or events on @device, or NULL. */
static const struct objects *growing_objects(const struct trial *trial, int device,
					     struct trend *trend)
{
	const struct objects *best = NULL;

	for_each_item(const struct objects, objects, &trial->signs->objects) {
		const struct trend own = trial__trend(trial, &objects->count);

		if (own.shape == SHAPE_STEADY &&
		    (objects->device == device || objects->device < 0) &&
		    (!best || own.grown > trend->grown)) {
			best = objects;
			*trend = own;
		}
	}
	return best;
}

static void blame_objects(struct clue *clue, const struct objects *objects,
			  const struct trend *trend)
{
	clue__rule(clue, VERDICT_LEAK);
	clue->suspect.stack = objects->stack;
	clue->suspect.blocks = objects->count.value;
	SAY(clue->suspect.remark,
	    "this stack made %" PRIu64 " of the kind `%.20s` in %.1f s, and destroyed none of them",
	    trend->grown, objects->name, SECONDS(trend->duration_ns));
	SAY(clue->suspect.advice, "Destroy each %.20s when it is done with, or use one again.",
	    objects->name);
}

static void judge_device(struct trial *trial, const struct total *total)
{
	struct trend trend = course_trend(trial, &total->course), count;
	uint64_t known = known_growth(trial, total->device), reserved = 0;
	const char *module = device_facts__unexplained_module(trial->device_facts, trial->process,
							      total->device);
	const struct objects *objects = growing_objects(trial, total->device, &count);
	struct clue *clue, *best = NULL;

	for_each_item(const struct reserve, reserve, &trial->signs->reserves)
		if (reserve->device == total->device)
			reserved += trial__trend(trial, &reserve->reserved).grown;
	trial__confirm(trial, total->device, &trend);
	known = MAX(known, reserved);
	if (trend.grown < MIN_TOTAL_BYTES + known || known > trend.grown / 4 * 3)
		return;
	for_each_clue(other, &trial->clues)
		if (other->is_partial && !other->is_echo &&
		    other->suspect.device == total->device &&
		    other->suspect.verdict == VERDICT_LEAK)
			best = other;
	if (best)
		return;
	trend.grown -= known;
	clue = trial__add(trial, FROM_TOTAL, NULL, total->device, &trend, 0);
	clue->suspect.what = "memory inside the driver";
	clue__rule(clue, MAX(clue->suspect.verdict, VERDICT_UNDECIDED));
	SAY(clue->suspect.remark, "no traced call accounts for it");
	if (module)
		SAY(clue->suspect.remark,
		    "no traced call accounts for it, and most is charged to %.60s", module);
	if (trial->signs->has_silent_probes)
		SAY(clue->suspect.remark,
		    "its probes saw no call, so it may have a copy of its own of the library");
	SAY(clue->suspect.advice,
	    "Look for graphs, streams, communicators or kernels that are made for each request. `memscope-bpf doctor -p %d` says which calls are probed.",
	    trial->process->pid);
	if (objects && trend.shape >= SHAPE_UNEVEN)
		blame_objects(clue, objects, &count);
}

/* Where no total shows what they take, the count is all there is. */
static void judge_objects(struct trial *trial)
{
	for_each_item(const struct objects, objects, &trial->signs->objects) {
		struct trend count = trial__trend(trial, &objects->count), no_bytes = count;
		bool is_blamed = false;
		struct clue *clue;

		for_each_clue(other, &trial->clues)
			is_blamed |= other->source == FROM_TOTAL &&
				     other->suspect.stack == objects->stack &&
				     other->suspect.blocks;
		if (is_blamed || count.shape != SHAPE_STEADY || count.grown < MIN_OBJECTS)
			continue;
		no_bytes.grown = no_bytes.level = 0;
		clue = trial__add(trial, FROM_TOTAL, NULL, objects->device, &no_bytes, 0);
		clue->suspect.what = "objects of the driver's";
		blame_objects(clue, objects, &count);
	}
}

void trial__judge_totals(struct trial *trial)
{
	size_t count;
	const struct total *const *totals = totals__all(trial->totals, &count);

	/* Devices first, since their leaks have side effects on the host. */
	while (count--) {
		const struct total *total = totals[count];

		if (total->process != trial->process)
			continue;
		total = trial__total(trial, total->device);
		(total->device == NO_DEVICE ? judge_host : judge_device)(trial, total);
		judge_leftover(trial, total);
	}
	judge_objects(trial);
}
