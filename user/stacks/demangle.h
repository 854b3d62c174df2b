#pragma once

#define MAX_DEMANGLED_BYTES 32768

/* Returns @buffer holding the C++ name with its parameters, or else @name itself. */
const char *demangle(const char *name, char buffer[MAX_DEMANGLED_BYTES]);
