#include "model/python_frames.h"

#include <fnmatch.h>

#include "util/mem.h"

bool python_file__is_own(const char *file)
{
	static const char *const installed[] = { "*/site-packages/*", "*/dist-packages/*",
						 "*/lib/python3.*/*", "*/lib64/python3.*/*",
						 "<frozen *>" };

	for (size_t i = 0; file && i < ARRAY_SIZE(installed); i++)
		if (!fnmatch(installed[i], file, 0))
			return false;
	return file;
}
