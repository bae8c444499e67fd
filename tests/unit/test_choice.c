#include "support/testing.h"

#include "hub/choice.h"
#include "hub/name.h"

static void the_best_model_that_leaves_an_agents_context_is_chosen(void **state) {
    (void)state;
    static const struct {
        BackendKind kind;
        size_t gibibytes;
        const char *name;
    } CASES[] = {
        {BACKEND_CUDA, 80, "qwen3.8:27b"}, {BACKEND_CUDA, 23, "qwen3.8:27b"},
        {BACKEND_CUDA, 16, "qwen3.5:9b"},  {BACKEND_CUDA, 8, "qwen3.5:4b"},
        {BACKEND_CPU, 32, "qwen3.8:27b"},  {BACKEND_CPU, 16, "qwen3.5:9b"},
        {BACKEND_CPU, 8, "qwen3.5:2b"},
    };
    for (size_t index = 0; index < sizeof CASES / sizeof *CASES; index++) {
        Choice choice;
        Device device = {.kind = CASES[index].kind, .memory = CASES[index].gibibytes << 30};
        assert_true(choice_best(&device, 0, &choice));
        assert_string_equal(choice.name, CASES[index].name);
        assert_true(choice.context >= CHOICE_CONTEXT);
    }
    assert_false(choice_best(&(Device){.kind = BACKEND_CPU, .memory = 1 << 30}, 0, &(Choice){0}));
}

static void every_choice_is_a_short_name(void **state) {
    (void)state;
    Choice choice;
    size_t index = 0;
    for (; choice_at(index, &(Device){.kind = BACKEND_CPU, .memory = 1 << 20}, 0, &choice); index++) {
        Error error = {0};
        assert_succeeds(hub_name_parse(choice.name, &(HubName){0}, &error), &error);
        assert_int_equal(choice.context, 0);
    }
    assert_true(index > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_model_that_leaves_an_agents_context_is_chosen),
        cmocka_unit_test(every_choice_is_a_short_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
