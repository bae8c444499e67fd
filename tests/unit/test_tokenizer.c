// What the Python tests cannot reach through text: plain ranges, stray bytes, decoding, roles and threads.
#include "support/testing.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/random.h"
#include "text/tokenizer.h"

// Ids below 256 are the bytes.
enum {
    AB = 256,
    BC,
    ABC, // in the vocabulary, yet "ab" merges first and nothing joins it to "c"
    SPACE_A,
    START,
    END,
    THINK,
    GAP,
    LAST,
};

static void write_definition(Buffer *text) {
    buffer_append_text(text, "{\"pre_tokenizer\": {\"type\": \"ByteLevel\"}, \"model\": {\"vocab\": {");
    int next_letter = 0x100;
    for (int byte = 0; byte < 256; byte++) {
        bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
        buffer_printf(text, "\"\\u%04x\": %d, ", printable ? byte : next_letter++, byte);
    }
    buffer_append_text(text,
                       "\"ab\": 256, \"bc\": 257, \"abc\": 258, \"Ġa\": 259},"
                       "\"merges\": [\"a b\", \"b c\", \"a bc\", \"Ġ a\"]}, \"added_tokens\": ["
                       "{\"id\": 260, \"content\": \"<s>\", \"special\": true},"
                       "{\"id\": 261, \"content\": \"<|im_end|>\", \"special\": true},"
                       "{\"id\": 262, \"content\": \"<think>\"}, {\"id\": 264, \"content\": \"<last>\"}]}");
}

static Tokenizer *load(const char *tokenizer_config, const char *generation_config) {
    char folder[] = "/tmp/dunlin-tokenizer-XXXXXX";
    assert_non_null(mkdtemp(folder));
    Buffer definition = {0};
    write_definition(&definition);
    const char *names[] = {"tokenizer.json", "tokenizer_config.json", "generation_config.json"};
    const char *contents[] = {buffer_text(&definition), tokenizer_config, generation_config};
    char paths[COUNT_OF(names)][128];
    Error error;
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        (void)snprintf(paths[index], sizeof paths[index], "%s/%s", folder, names[index]);
        assert_succeeds(file_replace(paths[index], contents[index], strlen(contents[index]), 0600, &error),
                        &error);
    }
    Tokenizer *tokenizer = tokenizer_load_folder(folder, &error);
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        unlink(paths[index]);
    }
    rmdir(folder);
    buffer_free(&definition);
    assert_succeeds(tokenizer, &error);
    return tokenizer;
}

static int set_up(void **state) {
    *state = load("{\"bos_token\": {\"content\": \"<s>\"}, \"add_bos_token\": true, "
                  "\"model_max_length\": 1000000000000000019884624838656}",
                  "{}");
    return 0;
}

static int tear_down(void **state) {
    tokenizer_free(*state);
    return 0;
}

// `expected` ends with TOKEN_NONE.
static void check_tokens(const Tokenizer *tokenizer, const char *text, EncodeOptions options,
                         const int32_t *expected) {
    TokenList tokens = {0};
    Error error;
    assert_succeeds(tokenizer_encode(tokenizer, text, strlen(text), options, &tokens, &error), &error);
    int count = 0;
    while (expected[count] != TOKEN_NONE) {
        count++;
    }
    assert_int_equal(tokens.count, count);
    assert_memory_equal(tokens.ids, expected, (size_t)count * sizeof *expected);
    token_list_free(&tokens);
}

#define assert_tokens(tokenizer, text, options, ...)                                                         \
    check_tokens(tokenizer, text, options, (const int32_t[]){__VA_ARGS__, TOKEN_NONE})

static const EncodeOptions usual = {0};

static void merges_go_by_rank_and_not_by_the_vocabulary(void **state) {
    assert_tokens(*state, "abc.abc", usual, AB, 'c', '.', AB, 'c');
    assert_tokens(*state, "bc ab a", usual, BC, ' ', AB, SPACE_A);
}

static void no_special_token_or_mark_overlaps_a_plain_range(void **state) {
    const char *text = "<s><s><think><s>";
    TextRange middle[] = {{3, 13}};
    assert_tokens(*state, text, ((EncodeOptions){.plain = middle, .plain_count = 1}), START, '<', 's', '>',
                  '<', 't', 'h', 'i', 'n', 'k', '>', START);
    TextRange edges[] = {{2, 3}, {4, 4}, {13, 14}};
    assert_tokens(*state, text, ((EncodeOptions){.plain = edges, .plain_count = 3}), '<', 's', '>', START,
                  THINK, '<', 's', '>');
    assert_tokens(*state, "<s><think>", (EncodeOptions){.all_plain = true}, '<', 's', '>', THINK);
}

static void bos_is_added_once(void **state) {
    EncodeOptions options = {.add_bos = true};
    assert_tokens(*state, "", options, START);
    assert_tokens(*state, "ab", options, START, AB);
    assert_tokens(*state, "<s>ab", options, START, AB);
    options.all_plain = true;
    assert_tokens(*state, "<s>", options, START, '<', 's', '>');
}

static void single_tokens_are_described(void **state) {
    assert_int_equal(tokenizer_size(*state), LAST + 1);
    assert_string_equal(tokenizer_bytes(*state, SPACE_A, NULL), " a");
    assert_string_equal(tokenizer_bytes(*state, END, NULL), "<|im_end|>");
    assert_string_equal(tokenizer_bytes(*state, GAP, NULL), "");
    assert_string_equal(tokenizer_bytes(*state, LAST + 1, NULL), "");
    assert_string_equal(tokenizer_bytes(*state, TOKEN_NONE, NULL), "");
    assert_int_equal(tokenizer_find(*state, "abc"), ABC);
    assert_int_equal(tokenizer_find(*state, "<think>"), THINK);
    assert_int_equal(tokenizer_find(*state, ""), TOKEN_NONE);
    assert_true(tokenizer_is_special(*state, START));
    assert_false(tokenizer_is_special(*state, THINK));
}

static void roles_come_from_every_file(void **state) {
    (void)state;
    Tokenizer *tokenizer = load("{\"bos_token\": null, \"eos_token\": \"<last>\"}",
                                "{\"bos_token_id\": 260, \"eos_token_id\": [7, 99999]}");
    assert_int_equal(tokenizer_bos(tokenizer), TOKEN_NONE);
    assert_int_equal(tokenizer_eos(tokenizer), LAST);
    assert_false(tokenizer_wants_bos(tokenizer));
    int count = 0;
    tokenizer_end_tokens(tokenizer, &count);
    assert_int_equal(count, 3);
    assert_true(tokenizer_is_end(tokenizer, 7) && tokenizer_is_end(tokenizer, LAST) &&
                tokenizer_is_end(tokenizer, END));
    tokenizer_free(tokenizer);
}

typedef struct Trial {
    const Tokenizer *tokenizer;
    Random random;
    int failures;
} Trial;

static bool survives_a_round_trip(const Tokenizer *tokenizer, const Buffer *text) {
    TokenList tokens = {0};
    Buffer decoded = {0};
    Error error;
    bool same = tokenizer_encode(tokenizer, buffer_text(text), text->length, usual, &tokens, &error);
    for (int index = 0; index < tokens.count; index++) {
        size_t length = 0;
        const char *bytes = tokenizer_bytes(tokenizer, tokens.ids[index], &length);
        buffer_append(&decoded, bytes, length);
    }
    same = same && decoded.length == text->length &&
           memcmp(buffer_text(&decoded), buffer_text(text), text->length) == 0;
    buffer_free(&decoded);
    token_list_free(&tokens);
    return same;
}

static void *run_trial(void *context) {
    static const char *const scraps[] = {"a",       "b", "c", " ",        "<s>",
                                         "<think>", "<", "é", "\xe2\x82", "\xed\xa0\x80"};
    Trial *trial = context;
    for (int round = 0; round < 500; round++) {
        Buffer text = {0};
        for (int count = random_below(&trial->random, 60); count > 0; count--) {
            if (random_below(&trial->random, 4) == 0) {
                buffer_append_byte(&text, (char)random_next(&trial->random));
            } else {
                buffer_append_text(&text, scraps[random_below(&trial->random, COUNT_OF(scraps))]);
            }
        }
        trial->failures += !survives_a_round_trip(trial->tokenizer, &text);
        buffer_free(&text);
    }
    return NULL;
}

static void any_bytes_survive_a_round_trip_on_many_threads(void **state) {
    pthread_t threads[4];
    Trial trials[COUNT_OF(threads)];
    for (size_t index = 0; index < COUNT_OF(threads); index++) {
        trials[index] = (Trial){.tokenizer = *state, .random = {index}};
        assert_int_equal(pthread_create(&threads[index], NULL, run_trial, &trials[index]), 0);
    }
    for (size_t index = 0; index < COUNT_OF(threads); index++) {
        pthread_join(threads[index], NULL);
        assert_int_equal(trials[index].failures, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_go_by_rank_and_not_by_the_vocabulary),
        cmocka_unit_test(no_special_token_or_mark_overlaps_a_plain_range),
        cmocka_unit_test(bos_is_added_once),
        cmocka_unit_test(single_tokens_are_described),
        cmocka_unit_test(roles_come_from_every_file),
        cmocka_unit_test(any_bytes_survive_a_round_trip_on_many_threads),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
