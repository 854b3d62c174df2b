/* Labels in Prometheus's text format. Each opens with a comma, and their values may be any bytes.
 */
#pragma once

#include <stdio.h>

#include "trace/stack.h"

/* An empty or NULL @value is no label. A very long one is cut short. */
void put_label(FILE *out, const char *key, const char *value);
/* `device`, and `type` unless that is NULL. */
void put_memory_labels(FILE *out, const char *type, int device);
/* Nothing if @frame is NULL. */
void put_function_label(FILE *out, const struct frame *frame);
