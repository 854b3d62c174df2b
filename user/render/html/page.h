/* The report's markup, style and scripts, wrapped round its data. */
#pragma once

#include <stdio.h>

#include "util/json.h"

void write_page(FILE *out, const struct json *data);
