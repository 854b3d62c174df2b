/* Files of owner rules, as people type and save them. */
#include "sandbox.h"

#include <errno.h>

#include "python/owners.h"

static const char *complaint;

static int load(struct owner_rules *rules, const char *text)
{
	int saved, err;

	put_file("rules", text);
	saved = begin_capture();
	err = owner_rules__load(rules, "rules");
	complaint = end_capture(saved);
	return err;
}

static void assert_label(const char *text, const char *file, const char *expected)
{
	const struct frame frame = { .function = "fill", .file = file }, *frames[] = { &frame };
	struct owner_rules rules = { 0 };
	char *labels;

	assert_int_equal(load(&rules, text), 0);
	labels = owner_rules__labels(&rules, frames, 1);
	if (strcmp(labels ?: "", expected) != 0)
		fail_msg("'%s' gave '%s' for %s", text, labels ?: "", file);
	free(labels);
	owner_rules__clear(&rules);
}

static void every_spelling_gives_the_same_label(void **state)
{
	static const char *const texts[] = {
		"cache fill */app.py",
		"cache fill */app.py  # the cache's own\n",
		"cache\tfill\t*/app.py\t\n",
		"cache fill \"/srv/my app/app.py\" # quoted\n",
		"'cache' \"fill\" '*/app.py'\n",
		"cache fill /srv/my app/app.py \n",
		"cache fill app.py\n",
		"cache fill ./app.py\n",
		"cache fill my app/a*.py\n",
		"\357\273\277cache fill app.py\r\n",
		"\357\273\277# LABEL\r\n\r\n  cache fill app.py\r\n",
		"# LABEL\rother drain app.py\rcache fill app.py\r",
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		assert_label(texts[i], "/srv/my app/app.py", "cache");
	assert_label("cache fill /c#/app.py", "/c#/app.py", "cache");
	assert_label("cache fill '/c #/app.py'", "/c #/app.py", "cache");
}

static void a_name_matches_only_whole(void **state)
{
	(void)state;
	assert_label("cache fill app.py", "/srv/webapp.py", "");
	assert_label("cache fill /app.py", "/srv/app.py", "");
	assert_label("", "/srv/app.py", "");
}

static void a_rule_that_could_never_match_is_refused(void **state)
{
	static const char *const cases[][2] = {
		{ "a b c\r\n\r\ncache fill # app.py\r\n", "rules:3: not a rule" },
		{ "cache fill \"app.py\n", "rules:1: not a rule" },
		{ "cache fill \"app.py\" more\n", "rules:1: not a rule" },
		{ "cache Cache.fill app.py\n", "rules:1: no function has such a name" },
		{ "\033[32mcache fill app.py\033[0m\n", "rules:1: it has a terminal's colour" },
		{ "cache fill() app.py\n", "rules:1: no function has such a name" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct owner_rules rules = { 0 };

		assert_int_equal(load(&rules, cases[i][0]), -EINVAL);
		assert_non_null(strstr(complaint, cases[i][1]));
		owner_rules__clear(&rules);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sandboxed_test(every_spelling_gives_the_same_label),
		sandboxed_test(a_name_matches_only_whole),
		sandboxed_test(a_rule_that_could_never_match_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
