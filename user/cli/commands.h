/* Each returns the exit status. */
#pragma once

#include "cli/options.h"

int command_trace(const struct options *options);
int command_doctor(const struct options *options);
