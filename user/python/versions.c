#include "python/versions.h"

#include <stddef.h>

/* clang-format off */
static const struct python_version versions[NEWEST_PYTHON_MINOR - OLDEST_PYTHON_MINOR + 1] = {
	{ 9, LINES_LNOTAB, .layout = {
		.runtime_interpreters = 32, .interpreter_next = 0, .interpreter_threads = 8,
		.thread_frame = 24, .thread_uses = 160, .thread_pthread = 176, .thread_serial = 256,
		.frame_back = 24, .frame_code = 32, .frame_position = 104, .frame_size = 112,
		.code_first_line = 40, .code_file = 104, .code_name = 112, .code_lines = 120,
		.code_size = 176,
		.ascii_data = 48, .compact_data = 72,
	} },
	{ 10, LINES_RANGES, .layout = {
		.runtime_interpreters = 32, .interpreter_next = 0, .interpreter_threads = 8,
		.thread_frame = 24, .thread_uses = 160, .thread_pthread = 176, .thread_serial = 256,
		.frame_back = 24, .frame_code = 32, .frame_position = 96, .frame_size = 104,
		.code_first_line = 40, .code_file = 104, .code_name = 112, .code_lines = 120,
		.code_size = 176,
		.ascii_data = 48, .compact_data = 72,
	} },
	{ 11, LINES_LOCATIONS, .layout = {
		.runtime_interpreters = 40, .interpreter_next = 0, .interpreter_threads = 16,
		.thread_frame = 56, .thread_uses = 136, .thread_pthread = 152, .thread_serial = 240,
		.has_cframe = 1, .cframe_frame = 8,
		.frame_back = 48, .frame_code = 32, .frame_position = 56, .frame_is_entry = 68,
		.frame_owner = 69, .frame_size = 70,
		.code_first_line = 72, .code_file = 112, .code_name = 120, .code_lines = 136,
		.code_first_traceable = 168, .code_size = 184,
		.ascii_data = 48, .compact_data = 72,
	} },
	{ 12, LINES_LOCATIONS, .layout = {
		.runtime_interpreters = 40, .interpreter_next = 0, .interpreter_threads = 72,
		.thread_frame = 56, .thread_uses = 120, .thread_pthread = 136, .thread_serial = 224,
		.has_cframe = 1, .cframe_frame = 0,
		.frame_back = 8, .frame_code = 0, .frame_position = 56, .frame_owner = 70,
		.frame_size = 71,
		.code_first_line = 68, .code_file = 112, .code_name = 120, .code_lines = 136,
		.code_first_traceable = 176, .code_size = 192,
		.ascii_data = 40, .compact_data = 56,
	} },
	{ 13, LINES_LOCATIONS, .layout = {
		.thread_frame = 72, .thread_uses = 136, .thread_pthread = 152, .thread_serial = 224,
		.frame_back = 8, .frame_code = 0, .frame_position = 56, .frame_owner = 70,
		.frame_size = 71,
		.code_first_line = 68, .code_file = 112, .code_name = 120, .code_lines = 136,
		.code_first_traceable = 184, .code_size = 200,
		.ascii_data = 40, .compact_data = 56,
	}, .published = { 40, 64, 72 } },
	{ 14, LINES_LOCATIONS, .layout = {
		.thread_frame = 72, .thread_uses = 136, .thread_pthread = 152, .thread_serial = 224,
		.frame_back = 8, .frame_code = 0, .frame_position = 56, .frame_owner = 74,
		.frame_size = 75,
		.code_first_line = 68, .code_file = 112, .code_name = 120, .code_lines = 136,
		.code_first_traceable = 192, .code_size = 208,
		.ascii_data = 40, .compact_data = 56,
	}, .published = { 40, 64, 72 } },
};
/* clang-format on */

const struct python_version *python_version__find(unsigned int minor)
{
	if (minor < OLDEST_PYTHON_MINOR || minor > NEWEST_PYTHON_MINOR)
		return NULL;
	return &versions[minor - OLDEST_PYTHON_MINOR];
}
