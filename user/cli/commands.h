/* Each returns the exit status. */
#pragma once

#include "cli/offline.h"
#include "cli/options.h"

int command_trace(const struct options *options);
int command_agent(const struct options *options);
int command_doctor(const struct options *options);
int command_report(const struct offline_options *options);
int command_diff(const struct offline_options *options);
int command_export(const struct offline_options *options);
