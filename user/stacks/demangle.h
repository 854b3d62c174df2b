#pragma once

/* The C++ name with its parameters, or else a copy of @name. The caller frees it. */
char *demangle(const char *name);
