/* A token bucket. Credit builds up while the process runs, and probes use it up. With none left,
 * the busy providers go. They come back once any debt is paid and there is credit for one window,
 * whose size is drawn by chance so that windows do not fall into step with the load.
 *
 * A trap costs a real process more than it costs the tracer's tight loop. Traps run in the kernel,
 * so the estimate is scaled by how much more system time the process takes in windows than in
 * pauses.
 */
#include "capture/budget.h"

#include <math.h>

#include "util/clock.h"

/* The bucket holds the share of this long. No burst is delayed by more. */
#define BUCKET_NS (2.0 * NS_PER_SECOND)
#define MIN_BUCKET_NS (40.0 * NS_PER_MS)
/* The average window costs this part of the bucket, or this long: a smaller one would be spent on
 * placing and removing its probes.
 */
#define WINDOW_PART 0.2
#define MIN_WINDOW_NS (12.0 * NS_PER_MS)
/* A process that mostly waits, as for its device, counts as running this much of the time. */
#define MIN_RUNNING 0.1
/* A pause earns less than the share, which leaves room for the error of the estimate. */
#define PAUSED_INCOME 0.8
/* The scale before any pause, as measured on PyTorch, and how much evidence it is worth. */
#define USUAL_SCALE 4.0
#define USUAL_SCALE_NS (10.0 * NS_PER_MS)
#define MIN_SCALE 0.5
#define MAX_SCALE 20.0
/* Traps slow the process's own code too: PyTorch loses this much for each unit of system time. */
#define AFTERMATH 1.7
/* Whatever the probes cost, they leave the process some of the time that it runs. */
#define MAX_COST 0.9
/* A process that never runs this much sets its pace by something other than the CPU. */
#define CPU_BOUND 0.5
/* The CPU clock of a thread that is running lags by up to one of the kernel's ticks. */
#define CLOCK_LAG_NS (10.0 * NS_PER_MS)
#define KEPT_PER_WINDOW 0.98

static double bucket_ns(const struct budget_terms *terms)
{
	return fmax(terms->share * BUCKET_NS, MIN_BUCKET_NS);
}

static double scale_of(const struct budget *budget)
{
	const struct stretch *probed = &budget->probed, *paused = &budget->paused;
	double ratio, measured, estimated;

	if (paused->work_ns <= 0)
		return USUAL_SCALE;
	ratio = probed->work_ns / paused->work_ns;
	measured = fmax(probed->system_ns - ratio * paused->system_ns, 0) * AFTERMATH;
	measured = fmin(measured, MAX_COST * probed->cpu_ns);
	estimated = fmax(probed->estimate_ns - ratio * paused->estimate_ns, 0);
	return fmin(fmax((measured + USUAL_SCALE * USUAL_SCALE_NS) / (estimated + USUAL_SCALE_NS),
			 MIN_SCALE),
		    MAX_SCALE);
}

static void fade(struct stretch *stretch)
{
	stretch->elapsed_ns *= KEPT_PER_WINDOW;
	stretch->cpu_ns *= KEPT_PER_WINDOW;
	stretch->work_ns *= KEPT_PER_WINDOW;
	stretch->system_ns *= KEPT_PER_WINDOW;
	stretch->estimate_ns *= KEPT_PER_WINDOW;
}

static void start_afresh(struct budget *budget)
{
	budget->earned_ns = 0;
	for (size_t i = 0; i < MAX_PROVIDERS; i++)
		budget->providers[i].spent_ns = 0;
}

/* The time that the process ran for its own ends. In a window that is a small difference of large
 * figures, so it is held to what the pauses have shown to be possible.
 */
static double work_in(struct budget *budget, double elapsed, double own_ns, bool is_paused)
{
	double running = fmax(own_ns / elapsed, MIN_RUNNING);

	if (is_paused)
		budget->busiest = fmax(budget->busiest, running);
	else if (budget->busiest >= CPU_BOUND)
		running = fmin(running, budget->busiest);
	else if (budget->paused.elapsed_ns > 0)
		running = budget->paused.work_ns / budget->paused.elapsed_ns;
	return running * elapsed;
}

/* What the budget is a share of. The thread that allocates gains nothing from others beside it. */
static double run_in(struct budget *budget, double elapsed, double own_ns)
{
	double run_ns = fmin(fmax(own_ns, 0), elapsed);

	budget->running = (budget->running * BUCKET_NS + run_ns) / (BUCKET_NS + elapsed);
	return run_ns + fmax(MIN_RUNNING - budget->running, 0) * elapsed;
}

static void count_time(struct budget *budget, const struct budget_terms *terms, uint64_t elapsed,
		       double work_ns)
{
	provider_mask absent = 0;

	for (size_t i = 0; i < INTERPRETER_PROBES; i++) {
		struct provider_time *time = &budget->providers[i];

		if (terms->live & 1U << i) {
			time->covered_ns += elapsed;
			time->seen_ns += work_ns;
		} else if (budget->suspended & 1U << i || time->missed_ns > 0) {
			time->missed_ns += work_ns;
			absent |= 1U << i;
		} else {
			continue;
		}
		time->traced_ns += elapsed;
	}
	if (!(terms->live | absent))
		return;
	budget->traced_ns += elapsed;
	budget->covered_ns += absent ? 0 : elapsed;
}

/* Whatever the estimate says, the probes cannot have taken more time than the process has had. */
static double scale_for(const struct budget *budget, const struct usage *usage)
{
	const struct usage *last = &budget->last;
	double estimate = (double)(usage->stray_ns - last->stray_ns);

	for (size_t i = 0; i < MAX_PROVIDERS; i++)
		estimate += (double)(usage->cost_ns[i] - last->cost_ns[i]);
	return fmin(scale_of(budget),
		    ((double)(usage->cpu_ns - last->cpu_ns) + CLOCK_LAG_NS) / fmax(estimate, 1));
}

void budget__account(struct budget *budget, const struct budget_terms *terms,
		     const struct usage *usage)
{
	const struct usage last = budget->last;
	uint64_t elapsed = usage->now_ns - last.now_ns;
	double scale = scale_for(budget, usage),
	       estimate = (double)(usage->stray_ns - last.stray_ns);
	double spent = estimate * scale, own, work, run, earned;
	bool is_paused = budget->suspended && usage->stray_ns == last.stray_ns;
	struct stretch *stretch = is_paused ? &budget->paused : &budget->probed;

	budget->last = *usage;
	if (!last.now_ns)
		budget->credit_ns = bucket_ns(terms);
	if (!last.now_ns || !elapsed)
		return;
	for (size_t i = 0; i < MAX_PROVIDERS; i++) {
		double cost = (double)(usage->cost_ns[i] - last.cost_ns[i]);

		estimate += cost;
		budget->providers[i].overhead_ns += (uint64_t)(cost * scale);
		if (terms->limited & 1U << i) {
			budget->providers[i].spent_ns += cost * scale;
			spent += cost * scale;
		}
	}
	own = (double)(usage->cpu_ns - last.cpu_ns) - estimate * scale;
	work = work_in(budget, (double)elapsed, own, is_paused);
	run = run_in(budget, (double)elapsed, own);
	stretch->elapsed_ns += (double)elapsed;
	stretch->cpu_ns += (double)(usage->cpu_ns - last.cpu_ns);
	stretch->work_ns += work;
	stretch->system_ns += (double)(usage->system_ns - last.system_ns);
	stretch->estimate_ns += estimate;
	count_time(budget, terms, elapsed, work);
	budget->run_ns += (uint64_t)run;
	budget->overhead_ns += (uint64_t)(estimate * scale);

	earned = terms->share * run * (budget->suspended ? PAUSED_INCOME : 1);
	budget->earned_ns += earned;
	budget->credit_ns += earned - spent;
	if (!budget->suspended)
		budget->pace = fmax(spent / (double)elapsed, budget->pace / 2);
	if (budget->credit_ns >= bucket_ns(terms)) {
		budget->credit_ns = bucket_ns(terms);
		start_afresh(budget);
	}
}

/* The rare ones, cheapest first, may keep half of the budget between them. */
static provider_mask busy_providers(const struct budget *budget, const struct budget_terms *terms)
{
	const struct provider_time *times = budget->providers;
	provider_mask busy = 0;

	for (size_t i = 0; i < MAX_PROVIDERS; i++) {
		double cheaper = 0;

		for (size_t j = 0; j < MAX_PROVIDERS; j++)
			if (times[j].spent_ns <= times[i].spent_ns)
				cheaper += times[j].spent_ns;
		if (cheaper > budget->earned_ns / 2 + bucket_ns(terms) / 16)
			busy |= 1U << i;
	}
	return busy;
}

bool budget__decide(struct budget *budget, const struct budget_terms *terms, double chance)
{
	provider_mask before = budget->suspended;

	if (budget->credit_ns < 0)
		budget->suspended |= busy_providers(budget, terms);
	else if (budget->credit_ns >= fmin(budget->window_ns, bucket_ns(terms)))
		budget->suspended = 0;
	budget->suspended &= terms->limited;
	if (budget->suspended == before)
		return false;
	start_afresh(budget);
	if (!before) {
		budget->window_ns =
			fmax(WINDOW_PART * bucket_ns(terms), MIN_WINDOW_NS) * (0.5 + chance);
		budget->busiest /= 2;
		fade(&budget->probed);
		fade(&budget->paused);
	}
	return true;
}

uint64_t budget__time_left(const struct budget *budget)
{
	double left = fmax(budget->credit_ns, 0) / budget->pace;

	return !budget->suspended && left < BUCKET_NS ? (uint64_t)left : UINT64_MAX;
}

double budget__end_window(struct budget *budget, provider_mask ending)
{
	double weight = 1;

	for (size_t i = 0; i < MAX_PROVIDERS; i++) {
		struct provider_time *time = &budget->providers[i];

		if (!(ending & 1U << i))
			continue;
		if (time->seen_ns > 0)
			weight = fmax(weight, 1 + time->missed_ns / time->seen_ns);
		time->missed_ns = time->seen_ns = 0;
	}
	return weight;
}
