#include "support/testing.h"

#include "base/json.h"
#include "base/numbers.h"
#include "base/utf8.h"

static void json_refuses_what_json_c_would_change(void **state) {
    (void)state;
    const char *documents[] = {"NaN",
                               "[-Infinity]",
                               "{\"a\\u0000b\" :1}",
                               "18446744073709551616",
                               "[1,]",
                               "{'a':1}",
                               "[01]",
                               "\"a\nb\"",
                               "{} {}",
                               "[1.]",
                               "\"\xff\"",
                               "",
                               "[TRUE]",
                               "{\"a\":",
                               "\"a\\"};
    for (size_t index = 0; index < COUNT_OF(documents); index++) {
        Json *value = NULL;
        Error error;
        assert_false(json_parse(documents[index], strlen(documents[index]), &value, &error));
        assert_message_has(&error, "invalid JSON");
    }
}

static void json_keeps_what_is_valid(void **state) {
    (void)state;
    const char *documents[] = {"null", "7", "{\"a\":[\"b\\u0000/\",-1.50e+3,true]}", "18446744073709551615"};
    for (size_t index = 0; index < COUNT_OF(documents); index++) {
        Json *value = NULL;
        Error error;
        assert_succeeds(json_parse(documents[index], strlen(documents[index]), &value, &error), &error);
        assert_string_equal(json_text(value, NULL), documents[index]);
        json_object_put(value);
    }
}

static void json_reads_every_escaped_pair(void **state) {
    (void)state;
    const char *document = "\"\\ud836\\udc00 \\uD877\\uDC01\\ud83d\\udc26 \\\\ud836\"";
    Json *value = NULL;
    Error error;
    assert_succeeds(json_parse(document, strlen(document), &value, &error), &error);
    assert_string_equal(json_object_get_string(value), "\U0001d800 \U0002dc01\U0001f426 \\ud836");
    json_object_put(value);
}

static void errors_are_one_printable_line(void **state) {
    (void)state;
    Error error;
    error_set(&error, ERROR_INVALID, "tensor %s", "a\n\x1b[2J\xff");
    error_prefix(&error, "model.gguf");
    assert_string_equal(error.message, "model.gguf: tensor a  [2J?");
}

static void halves_round_to_the_nearest_even(void **state) {
    (void)state;
    for (uint16_t bits = 0; bits < 0x7bff; bits++) {
        assert_int_equal(f16_from_float(-f16_to_float(bits)), bits | 0x8000);
        float midpoint = (f16_to_float(bits) + f16_to_float(bits + 1)) / 2;
        assert_int_equal(f16_from_float(midpoint), bits + (bits & 1));
    }
    assert_true(f16_to_float(0x7bff) == 65504.0F);
    assert_int_equal(f16_from_float(65520.0F), 0x7c00);
}

static void a_split_character_is_held_back(void **state) {
    (void)state;
    const char *text = "a\xf0\x9f\x99\x82";
    const size_t tails[] = {0, 0, 1, 2, 3, 0};
    for (size_t length = 0; length < COUNT_OF(tails); length++) {
        assert_int_equal(utf8_unfinished_tail(text, length), tails[length]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_refuses_what_json_c_would_change),
        cmocka_unit_test(json_keeps_what_is_valid),
        cmocka_unit_test(json_reads_every_escaped_pair),
        cmocka_unit_test(errors_are_one_printable_line),
        cmocka_unit_test(halves_round_to_the_nearest_even),
        cmocka_unit_test(a_split_character_is_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
