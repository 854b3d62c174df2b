#include "sandbox.h"

#include <inttypes.h>

#include "util/json.h"

/* Empties @json too, so that each case starts with no spare room. */
static void assert_written(struct json *json, const char *expected)
{
	*json__room(json, 1) = '\0';
	assert_string_equal(json->text, expected);
	json__clear(json);
}

static void assert_text(const char *text, const char *expected)
{
	struct json json = { 0 };

	json__text(&json, NULL, text);
	assert_written(&json, expected);
}

static void places_commas_and_ends_lines(void **state)
{
	struct json json = { 0 };

	(void)state;
	json__open(&json, NULL, '{');
	json__open(&json, "a", '[');
	json__bool(&json, NULL, true);
	json__open(&json, NULL, '{');
	json__close(&json, '}');
	json__null(&json, NULL);
	json__close(&json, ']');
	json__bool(&json, "b", false);
	json__close(&json, '}');
	json__close(&json, '\n');
	json__unsigned(&json, NULL, 1);
	assert_written(&json, "{\"a\":[true,{},null],\"b\":false}\n1");
}

static void escapes_what_breaks_json_or_steers_a_terminal(void **state)
{
	(void)state;
	assert_text(NULL, "null");
	assert_text("", "\"\"");
	assert_text("a\"b\\c/", "\"a\\\"b\\\\c/\"");
	assert_text("\x01\n\x1b\x1f ~\x7f", "\"\\u0001\\u000a\\u001b\\u001f ~\\u007f\"");
	assert_text("\xc2\x80\xc2\x9f\xc2\xa0", "\"\\u0080\\u009f\xc2\xa0\"");
	assert_text("\xe2\x80\xa8\xe2\x80\xae\xe2\x80\xac", "\"\\u2028\\u202e\\u202c\"");
	assert_text("\xe2\x81\xa6\xe2\x81\xa9", "\"\\u2066\\u2069\"");
	assert_text("\xe6\x98\x87\xf0\x9f\x98\x80", "\"\xe6\x98\x87\xf0\x9f\x98\x80\"");
}

static void replaces_each_byte_that_is_not_utf8(void **state)
{
	(void)state;
	assert_text("x\xffy", "\"x\\ufffdy\"");
	assert_text("\xc0\xa2", "\"\\ufffd\\ufffd\"");
	assert_text("\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\"");
	assert_text("\xe6\x98\"", "\"\\ufffd\\ufffd\\\"\"");
	assert_text("\xf0\x9f", "\"\\ufffd\\ufffd\"");
}

static void has_room_for_text_that_is_all_escapes(void **state)
{
	struct json json = { 0 };
	char text[300] = "";
	size_t total = 0;

	(void)state;
	for (size_t length = 1; length < sizeof(text); length++) {
		text[length - 1] = '\x01';
		json__put_text(&json, text);
		total += 6 * length + 2;
		assert_int_equal(json.length, total);
		assert_true(json.length <= json.capacity);
	}
	json__clear(&json);
}

static void assert_like_printf(uint64_t value)
{
	char *expected = xasprintf("%" PRIu64 ",%" PRId64 ",\"0x%" PRIx64 "\"", value,
				   (int64_t)value, value);
	struct json json = { 0 };

	json__unsigned(&json, NULL, value);
	json__signed(&json, NULL, (int64_t)value);
	json__hex(&json, NULL, value);
	assert_written(&json, expected);
	free(expected);
}

static void writes_numbers_of_every_length(void **state)
{
	uint64_t decimal = 1;

	(void)state;
	for (int power = 0; power < 64; power++) {
		for (uint64_t less = 0; less < 2; less++) {
			assert_like_printf((1ULL << power) - less);
			assert_like_printf(decimal - less);
			assert_like_printf(-decimal - less);
		}
		decimal *= 10;
	}
	/* Each lane of the conversion takes four digits. */
	for (uint64_t digits = 0; digits < 10000; digits++)
		assert_like_printf(digits * 100010001 + (9999 - digits) * 1000000000000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(places_commas_and_ends_lines),
		cmocka_unit_test(escapes_what_breaks_json_or_steers_a_terminal),
		cmocka_unit_test(replaces_each_byte_that_is_not_utf8),
		cmocka_unit_test(has_room_for_text_that_is_all_escapes),
		cmocka_unit_test(writes_numbers_of_every_length),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
