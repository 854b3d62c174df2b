/* The probes and timers that go on an interpreter. On failure, @links may have gained some. */
#pragma once

#include "capture/tracee.h"
#include "python/interpreter.h"

int python_probes__watch_code(const struct tracee *tracee, struct module *module,
			      const struct interpreter *interpreter, struct links *links);
/* Through the build's USDT probes if it has them, or else a timer on each thread. */
int python_probes__watch_calls(const struct tracee *tracee, struct module *module,
			       const struct interpreter *interpreter, struct links *links);
