#include "support/testing.h"

#include <stdio.h>

#include "server/archive.h"

static Archive *create(size_t budget) {
    Error error;
    Archive *archive = archive_create(budget, &error);
    assert_succeeds(archive, &error);
    return archive;
}

// Each entry's text is its id.
static void add(Archive *archive, const char *id) {
    Error error;
    Buffer text = {0};
    buffer_append_text(&text, id);
    assert_succeeds(archive_add(archive, id, &text, &error), &error);
    assert_null(text.data);
}

static bool holds(Archive *archive, const char *id) {
    Buffer text = {0};
    bool found = archive_find(archive, id, &text);
    assert_string_equal(buffer_text(&text), found ? id : "");
    buffer_free(&text);
    return found;
}

static void what_was_used_longest_ago_makes_way(void **state) {
    (void)state;
    Archive *archive = create(9);
    add(archive, "aaa");
    add(archive, "bbb");
    add(archive, "ccc");
    assert_true(holds(archive, "aaa"));
    add(archive, "dddd");
    assert_false(holds(archive, "bbb"));
    assert_false(holds(archive, "ccc"));
    assert_true(holds(archive, "aaa"));
    assert_true(holds(archive, "dddd"));
    archive_free(archive);
}

static void what_can_never_fit_displaces_nothing(void **state) {
    (void)state;
    Archive *archive = create(3);
    add(archive, "aaa");
    add(archive, "bbbb");
    assert_false(holds(archive, "bbbb"));
    assert_true(holds(archive, "aaa"));
    archive_free(archive);
}

static void the_number_of_entries_is_bounded(void **state) {
    (void)state;
    Archive *archive = create(SIZE_MAX);
    for (int i = 0; i <= ARCHIVE_MAX_ENTRIES; i++) {
        char id[16];
        (void)snprintf(id, sizeof id, "%d", i);
        add(archive, id);
    }
    assert_false(holds(archive, "0"));
    assert_true(holds(archive, "1"));
    archive_free(archive);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_was_used_longest_ago_makes_way),
        cmocka_unit_test(what_can_never_fit_displaces_nothing),
        cmocka_unit_test(the_number_of_entries_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
