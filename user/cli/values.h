/* The kinds of value that options take, each spelt the same way in every command. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define WORDS_TEXT_SIZE 512

/* clang-format off */
enum value_type {
	/* Into a bool, a string, a uint64_t, and a field of some other type. */
	A_SWITCH,
	A_FILE, A_DIRECTORY, A_CGROUP, A_TEXT,
	A_COUNT, A_DURATION, AN_INTERVAL, A_SIZE, A_LIMIT, A_SMALL_SIZE, A_DISK_CAP, A_MEMORY_CAP,
	A_MOMENT, A_PERCENTAGE, A_LISTENER, A_PATTERN, A_RULE_FILE, A_DEBUG_DIRECTORY, AN_ADDRESS,
	A_TASK, TWO_STEPS, AN_ALIGNMENT, A_FORMAT,
	/* Lists, whose items add up. */
	FIRST_LIST, PIDS = FIRST_LIST, DEVICES, TYPES, PROVIDERS, LINE_KINDS, STACK_KINDS
};
/* clang-format on */

/* Logs one line, about --@option, on failure. */
int value__read(enum value_type type, const char *option, const char *text, void *field);
/* Such as FILE. The completion goes by these. */
const char *value__name(enum value_type type);
/* The only words that will do, NULL-terminated; or NULL. */
const char *const *value__words(enum value_type type);
/* Such as "a, b or c", where @last is " or ". Returns @text. */
const char *join_words(char text[WORDS_TEXT_SIZE], const char *const *words, const char *last);
