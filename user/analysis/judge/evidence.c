#include "analysis/judge/evidence.h"

#include <math.h>
#include <string.h>

#define USUAL_TRACE_SECONDS 30

static void describe(char *text, size_t size, const struct trend *trend)
{
	const char *grown = BYTES(trend->grown);
	double duration = SECONDS(trend->duration_ns), held = SECONDS(trend->held_ns);

	if (trend->shape == SHAPE_STEADY)
		say(text, size, "grew steadily by %s over %.1f s, %s", grown, duration,
		    trend->is_growing ? "and was still growing at the end" :
		    trend->has_paused ? "and stopped only when the work did" :
					"and then stopped, too briefly to be a level");
	else if (trend->shape == SHAPE_BRIEF)
		say(text, size,
		    "grew steadily by %s over %.1f s, too briefly to tell a leak from a warm-up",
		    grown, duration);
	else if (trend->shape == SHAPE_UNEVEN)
		say(text, size, "grew by %s over %.1f s, unevenly or ever more slowly", grown,
		    duration);
	else if (trend->shape == SHAPE_RECENT)
		say(text, size, "grew by %s in too few steps to show a trend", grown);
	else if (trend->shape == SHAPE_IDLE)
		say(text, size, "grew by %s, and no work was seen afterwards", grown);
	else if (trend->shape == SHAPE_LEVELLED && held >= 0.05)
		say(text, size,
		    "grew by %s in %.1f s, and then held its level for %.1f s while work went on",
		    grown, duration, held);
	else if (trend->shape == SHAPE_LEVELLED)
		say(text, size, "grew by %s, nearly all of it early, while work went on", grown);
	else
		say(text, size, "was allocated at the very end");
}

static void advise(struct suspect *suspect, const struct trend *trend)
{
	double seen = SECONDS(trend->end_ns - trend->since_ns);
	char then[EVIDENCE_SIZE];

	if (suspect->verdict > VERDICT_UNDECIDED) {
		suspect->advice[0] = '\0';
	} else if (suspect->verdict == VERDICT_UNDECIDED &&
		   (trend->shape != SHAPE_STEADY || !suspect->advice[0])) {
		SAY(then, "%s", suspect->advice);
		SAY(suspect->advice, "Trace for %.0f s longer%s.%s%s",
		    fmax(USUAL_TRACE_SECONDS, 10 * ceil(seen / 5)),
		    trend->shape == SHAPE_IDLE ? ", under load" : "",
		    *then ? " If it goes on: " : "", then);
	} else if (!suspect->advice[0] && suspect->stack) {
		SAY(suspect->advice,
		    "Find what keeps the result of that call, and free it when it is done with.");
	}
}

void write_evidence(struct suspect *suspect, const struct trend *trend)
{
	const char *remark = suspect->remark;
	uint64_t rest = suspect->bytes > trend->grown ? suspect->bytes - trend->grown : 0;
	char shape[EVIDENCE_SIZE / 2], other[80] = "";

	describe(shape, sizeof(shape), trend);
	if (trend->grown && rest > suspect->bytes / 20)
		SAY(other, "; the other %s came before that, or is in use", BYTES(rest));
	if (trend->shape == SHAPE_STEADY && !trend->grown && *remark)
		SAY(suspect->evidence, "%s", remark);
	else
		SAY(suspect->evidence, "%s%s%s%s", shape, *remark ? "; " : "", remark, other);
	advise(suspect, trend);
}
