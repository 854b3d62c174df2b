#include "render/stack_text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"

#define NAME_WIDTH 100

static void print_frame(FILE *out, const char *prefix, const struct frame *frame)
{
	fprintf(out, "      %s", prefix);
	if (frame->function) {
		/* A template's name can fill a screen; the trace has it whole. */
		char name[NAME_WIDTH + 1];

		snprintf(name, sizeof(name), "%s", frame->function);
		print_untrusted(out, name);
		fputs(strlen(frame->function) > NAME_WIDTH ? "...  " : "  ", out);
	}
	if (frame->file && frame->line) {
		print_untrusted(out, frame->file);
		fprintf(out, ":%" PRIu32 "\n", frame->line);
	} else if (!frame->offset) {
		print_untrusted(out, frame->file ?: "?");
		fputc('\n', out);
	} else {
		print_untrusted(out, frame->module ? basename(frame->module) : "?");
		fprintf(out, "+0x%" PRIx64 "\n", frame->offset);
	}
}

void stack__print(FILE *out, const struct stack *stack, bool whole)
{
	const struct frame *key_frames[MAX_KEY_FRAMES], **frames = key_frames;
	uint32_t count;

	if (!stack)
		return;
	if (whole)
		frames = stack__call_path(stack, &count);
	else
		count = stack__key_frames(stack, key_frames);
	for (uint32_t i = 0; i < count; i++)
		print_frame(out, "", frames[i]);
	/* The line that the reader can change comes first; this says where it led. */
	if (!whole && stack->python_count && frames[0] != stack->python[0])
		print_frame(out, "by way of ", stack->python[0]);
	if (whole)
		free(frames);
}
