/* What the user's filter keeps. An empty list keeps all. */
#pragma once

#include "formats/reader.h"

bool filter__has_pid(const struct filter *filter, pid_t pid);
bool filter__has_device(const struct filter *filter, int device);
bool filter__has_pool(const struct filter *filter, const char *type, int device);
bool filter__has_size(const struct filter *filter, uint64_t size);
