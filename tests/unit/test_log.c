#include "sandbox.h"

#include <errno.h>
#include <pty.h>
#include <signal.h>

#include "util/log.h"
#include "util/utf8.h"

static void decodes_only_well_formed_utf8(void **state)
{
	static const struct {
		const char *text;
		size_t length;
		uint32_t code_point;
	} cases[] = {
		{ "ab", 1, 'a' },
		{ "\xc2\x80", 2, 0x80 },
		{ "\xe6\x98\x87", 3, 0x6607 },
		{ "\xed\x9f\xbf", 3, 0xd7ff },
		{ "\xf4\x8f\xbf\xbf", 4, 0x10ffff },
		{ "\x80", 0, 0 },
		{ "\xc1\xbf", 0, 0 },
		{ "\xe0\x9f\xbf", 0, 0 },
		{ "\xf0\x8f\xbf\xbf", 0, 0 },
		{ "\xed\xa0\x80", 0, 0 },
		{ "\xed\xbf\xbf", 0, 0 },
		{ "\xf4\x90\x80\x80", 0, 0 },
		{ "\xf8\x88\x80\x80\x80", 0, 0 },
		{ "\xf0\x9f", 0, 0 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint32_t code_point = 0;

		assert_int_equal(utf8_decode(cases[i].text, &code_point), cases[i].length);
		assert_int_equal(code_point, cases[i].code_point);
	}
}

static void untrusted_text_cannot_steer_a_terminal(void **state)
{
	static const char *const cases[][2] = {
		{ "plain \xe6\x98\x87 100%s", "plain \xe6\x98\x87 100%s" },
		{ "\033[2J\r\n\t\x7f", "\\x1b[2J\\x0d\\x0a\\x09\\x7f" },
		{ "\xc2\x9b\xc2\xa0", "\\xc2\\x9b\xc2\xa0" },
		{ "\xe2\x80\xaeok\xe2\x80\xac", "\\xe2\\x80\\xaeok\\xe2\\x80\\xac" },
		{ "\xe2\x81\xa6ok\xe2\x81\xa9", "\\xe2\\x81\\xa6ok\\xe2\\x81\\xa9" },
		{ "\xff\xe6\x98z", "\\xff\\xe6\\x98z" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		int saved = begin_capture();

		print_untrusted(stderr, cases[i][0]);
		assert_string_equal(end_capture(saved), cases[i][1]);
	}
}

static void a_message_is_one_line_and_no_status_reaches_a_file(void **state)
{
	int saved = begin_capture(), errno_after;

	(void)state;
	errno = EDOM;
	log_status("12 events");
	log_line("pid %d is %s", 7, "a\nb");
	log_status(NULL);
	errno_after = errno;
	assert_string_equal(end_capture(saved), "memscope-bpf: pid 7 is a\\x0ab\n");
	assert_int_equal(errno_after, EDOM);
}

static void a_long_message_is_cut_visibly(void **state)
{
	int saved = begin_capture();
	const char *text;

	(void)state;
	log_line("%9000d", 1);
	text = end_capture(saved);
	assert_int_equal(strlen(text), strlen("memscope-bpf: \n") + 4095);
	assert_string_equal(text + strlen(text) - 5, " ...\n");
}

static void the_status_fits_and_makes_way_for_messages(void **state)
{
	struct winsize window = { .ws_col = 10 };
	int terminal, device, saved;
	struct termios raw = { 0 };
	char text[256] = { 0 };
	size_t size = 0;
	ssize_t got;

	(void)state;
	setenv("TERM", "xterm", 1);
	cfmakeraw(&raw);
	assert_int_equal(openpty(&terminal, &device, NULL, &raw, &window), 0);
	saved = swap_descriptor(STDERR_FILENO, device);
	log_status("0123456789abc");
	log_line("one");
	log_status("\033");
	log_status(NULL);
	log_status(NULL);
	log_line("two");
	close(swap_descriptor(STDERR_FILENO, saved));

	while ((got = read(terminal, text + size, sizeof(text) - 1 - size)) > 0)
		size += got;
	close(terminal);
	assert_string_equal(text, "\r\033[K012345678"
				  "\r\033[Kmemscope-bpf: one\n012345678"
				  "\r\033[K\\x1b"
				  "\r\033[K"
				  "memscope-bpf: two\n");
}

static void a_closed_stderr_raises_no_signal(void **state)
{
	int ends[2], saved;
	sigset_t signals;

	(void)state;
	signal(SIGPIPE, SIG_DFL);
	assert_int_equal(pipe(ends), 0);
	close(ends[0]);
	saved = swap_descriptor(STDERR_FILENO, ends[1]);
	log_line("nobody reads this");
	close(swap_descriptor(STDERR_FILENO, saved));
	sigprocmask(SIG_BLOCK, NULL, &signals);
	assert_false(sigismember(&signals, SIGPIPE));
}

/* Far more than the queue and a pipe hold. */
#define FLOOD 20000

static void every_message_is_written_or_counted(void **state)
{
	unsigned long written = 0, dropped = 0;
	static const char notice[] = "memscope-bpf: dropped ";
	char line[128];
	int ends[2], saved, err;
	FILE *reader;

	(void)state;
	assert_int_equal(pipe(ends), 0);
	saved = swap_descriptor(STDERR_FILENO, ends[1]);
	reader = fdopen(ends[0], "r");
	err = log_stop_blocking();
	for (int i = 0; i < FLOOD; i++)
		log_line("a message that nobody reads");
	log_flush();
	while (written + dropped < FLOOD && fgets(line, sizeof(line), reader)) {
		written += !strcmp(line, "memscope-bpf: a message that nobody reads\n");
		if (!strncmp(line, notice, strlen(notice)))
			dropped += strtoul(line + strlen(notice), NULL, 10);
	}
	log_flush();
	close(swap_descriptor(STDERR_FILENO, saved));

	assert_int_equal(err, 0);
	assert_null(fgets(line, sizeof(line), reader));
	assert_int_equal(written + dropped, FLOOD);
	assert_in_range(dropped, 1, FLOOD - 1);
	fclose(reader);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(decodes_only_well_formed_utf8),
		cmocka_unit_test(untrusted_text_cannot_steer_a_terminal),
		cmocka_unit_test(a_message_is_one_line_and_no_status_reaches_a_file),
		cmocka_unit_test(a_long_message_is_cut_visibly),
		cmocka_unit_test(the_status_fits_and_makes_way_for_messages),
		cmocka_unit_test(a_closed_stderr_raises_no_signal),
		/* Last, because its thread stays. */
		cmocka_unit_test(every_message_is_written_or_counted),
	};

	/* A message that blocks would otherwise hang the suite. */
	alarm(300);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
