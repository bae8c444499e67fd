// `dunlin bench`: the tests that can be asked for, and the reports.
#include <stdlib.h>
#include <sys/resource.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "base/statistics.h"
#include "cli/background/background.h"
#include "cli/bench_measure.h"
#include "cli/compare/compare.h"
#include "cli/model_options.h"
#include "cli/verbs.h"

enum {
    MOST_TESTS = 64,
    MOST_TOKENS = 1 << 24,
};

typedef struct BenchOptions {
    ModelOptions model;
    CompareOptions compare;
    int rounds;
    int steps;
    bool greedy;
    bool json;
} BenchOptions;

static const struct {
    const char *name;
    int usual_count;
} KINDS[] = {
    [TEST_DECODE] = {"decode", 128},   [TEST_PROMPT] = {"prompt", 512},  [TEST_CHECK] = {"check", 8},
    [TEST_PARALLEL] = {"parallel", 4}, [TEST_CACHED] = {"cached", 4096}, [TEST_CYCLE] = {"cycle", 5},
};

typedef struct Result {
    BenchTest test;
    char name[48];
    double rates[MOST_ROUNDS];        // tokens a second, ascending
    double milliseconds[MOST_ROUNDS]; // of a step, ascending
} Result;

// ---- Tests ----

// Reads `mark` and a number such as 512 or 32K, if the mark is there.
static bool parse_number(const char **text, char mark, int lowest, int *number) {
    if (**text != mark) {
        return true;
    }
    char *end = NULL;
    long value = strtol(*text + 1, &end, 10);
    if (end == *text + 1 || value < lowest || value > MOST_TOKENS) {
        return false;
    }
    long unit = *end == 'M' ? 1 << 20 : 1024;
    if ((*end == 'K' || *end == 'M') && value <= MOST_TOKENS / unit) {
        value *= unit;
        end++;
    }
    *number = (int)value;
    *text = end;
    return true;
}

static bool parse_test(const char *word, Result *result, Error *error) {
    for (size_t kind = 0; kind < COUNT_OF(KINDS); kind++) {
        if (!text_starts_with(word, KINDS[kind].name)) {
            continue;
        }
        BenchTest test = {.kind = (TestKind)kind, .count = KINDS[kind].usual_count};
        const char *rest = word + strlen(KINDS[kind].name);
        if (parse_number(&rest, ':', 1, &test.count) && parse_number(&rest, '@', 0, &test.depth) && !*rest) {
            result->test = test;
            (void)snprintf(result->name, sizeof result->name, test.depth > 0 ? "%s:%d@%d" : "%s:%d",
                           KINDS[kind].name, test.count, test.depth);
            return true;
        }
    }
    return error_set(
        error, ERROR_INVALID,
        "'%s' is not a test: write decode, prompt, check, cycle, parallel or cached, then [:N][@DEPTH]",
        word);
}

static bool parse_tests(Operands *operands, Result *results, int *count, Error *error) {
    if (operands->count == 0) {
        *count = 2;
        return parse_test("prompt", &results[0], error) && parse_test("decode", &results[1], error);
    }
    if (operands->count > MOST_TESTS) {
        return error_set(error, ERROR_INVALID, "at most %d tests at a time", MOST_TESTS);
    }
    for (*count = 0; operands->count > 0; ++*count) {
        if (!parse_test(operands_take(operands), &results[*count], error)) {
            return false;
        }
    }
    return true;
}

static bool run_test(Engine *engine, const BenchOptions *options, Result *result, Error *error) {
    BenchSettings settings = {.sampling = engine_facts(engine)->sampling, .steps = options->steps};
    if (options->greedy) {
        settings.sampling.temperature = 0;
    }
    for (int round = 0; round <= options->rounds; round++) {
        Measurement measurement;
        if (!bench_measure(engine, &result->test, &settings, round, &measurement, error)) {
            return error_prefix(error, "%s", result->name);
        }
        if (round > 0) {
            result->rates[round - 1] = measurement.tokens / measurement.seconds;
            result->milliseconds[round - 1] = measurement.seconds * 1000 / measurement.steps;
        }
    }
    sort_doubles(result->rates, options->rounds);
    sort_doubles(result->milliseconds, options->rounds);
    return true;
}

// ---- Reports ----

static void print_heading(const EngineFacts *facts, double load_seconds) {
    printf("%s: %s, %.2fB parameters in %.2f GB, loaded in %.2f s\n%s\n", facts->name, facts->family,
           (double)facts->parameter_count / 1e9, (double)facts->weight_size / 1e9, load_seconds,
           facts->backend);
    if (strcmp(facts->drafter, "none") != 0) {
        printf("Cycles are those of the %s, and their tokens are assumed to be kept.\n", facts->drafter);
    }
    if (facts->seeded) {
        printf("The weights are seeded, not trained: these are the speeds of the model's shape.\n");
    }
    printf("\n%-22s %10s %21s %10s\n", "test", "tokens/s", "lowest to highest", "ms");
    (void)fflush(stdout);
}

static void print_row(const Result *result, int rounds) {
    char range[48];
    (void)snprintf(range, sizeof range, "%.1f to %.1f", result->rates[0], result->rates[rounds - 1]);
    printf("%-22s %10.1f %21s %10.2f\n", result->name, sorted_median(result->rates, rounds), range,
           sorted_median(result->milliseconds, rounds));
    (void)fflush(stdout);
}

static int64_t peak_memory(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
    return usage.ru_maxrss;
#else
    return (int64_t)usage.ru_maxrss * 1024;
#endif
}

static bool add_result(Json *list, const Result *result, int rounds) {
    Json *item = json_object_new_object();
    if (!json_adopt_item(list, item) || !json_adopt(item, "test", json_object_new_string(result->name)) ||
        !json_adopt(item, "tokens_per_second",
                    json_object_new_double(sorted_median(result->rates, rounds))) ||
        !json_adopt(item, "ms", json_object_new_double(sorted_median(result->milliseconds, rounds))) ||
        !json_adopt(item, "rounds", json_object_new_array())) {
        return false;
    }
    for (int round = 0; round < rounds; round++) {
        if (!json_adopt_item(json_member(item, "rounds"), json_object_new_double(result->rates[round]))) {
            return false;
        }
    }
    return true;
}

static bool print_json(const EngineFacts *facts, double load_seconds, const Result *results, int count,
                       int rounds, Error *error) {
    Json *report = json_object_new_object();
    bool built = json_adopt(report, "version", json_object_new_string(DUNLIN_VERSION)) &&
                 json_adopt(report, "model", json_object_new_string(facts->name)) &&
                 json_adopt(report, "family", json_object_new_string(facts->family)) &&
                 json_adopt(report, "seeded", json_object_new_boolean(facts->seeded)) &&
                 json_adopt(report, "backend", json_object_new_string(facts->backend)) &&
                 json_adopt(report, "drafter", json_object_new_string(facts->drafter)) &&
                 json_adopt(report, "parameters", json_object_new_int64((int64_t)facts->parameter_count)) &&
                 json_adopt(report, "weight_bytes", json_object_new_int64((int64_t)facts->weight_size)) &&
                 json_adopt(report, "peak_host_bytes", json_object_new_int64(peak_memory())) &&
                 json_adopt(report, "load_seconds", json_object_new_double(load_seconds)) &&
                 json_adopt(report, "results", json_object_new_array());
    for (int index = 0; built && index < count; index++) {
        built = add_result(json_member(report, "results"), &results[index], rounds);
    }
    size_t length = 0;
    const char *text = built ? json_text(report, &length) : NULL;
    if (text != NULL) {
        printf("%s\n", text);
    }
    json_object_put(report);
    return text != NULL || error_out_of_memory(error);
}

// ---- The verb ----

// A draft is loaded only to time its cycle, and then all of its guesses are checked and none of lookup's.
static DraftOptions draft_for(DraftOptions wish, const Result *results, int count) {
    for (int index = 0; index < count; index++) {
        if (results[index].test.kind == TEST_CYCLE) {
            wish.lookup = false;
            wish.checks_all = true;
            return wish;
        }
    }
    return (DraftOptions){0};
}

static bool run_bench(void *untyped, Operands *operands, Error *error) {
    BenchOptions *options = untyped;
    if (operands->count > 0 && compare_names_server(operands->words[0])) {
        return compare_run(&options->compare, operands, options->rounds, options->json, error);
    }
    Result results[MOST_TESTS];
    int count = 0;
    if (!model_take_name(&options->model, operands, error) ||
        !parse_tests(operands, results, &count, error)) {
        return false;
    }
    for (int index = 0; index < count; index++) {
        if (results[index].test.kind == TEST_PARALLEL) {
            options->model.max_sequences = max_int(options->model.max_sequences, results[index].test.count);
        }
    }
    // Made-up prompts would push the user's own off the disk.
    options->model.max_cache_disk = (OptionalNumber){.given = true, .value = 0};
    options->model.draft = draft_for(options->model.draft, results, count);
    if (!background_make_room(error)) {
        return false;
    }
    double start = clock_seconds();
    Engine *engine = model_open(&options->model, error);
    if (engine == NULL) {
        return false;
    }
    double load_seconds = clock_seconds() - start;
    if (!options->json) {
        print_heading(engine_facts(engine), load_seconds);
    }
    bool sound = true;
    for (int index = 0; sound && index < count; index++) {
        sound = run_test(engine, options, &results[index], error);
        if (sound && !options->json) {
            print_row(&results[index], options->rounds);
        }
    }
    if (sound && options->json) {
        sound = print_json(engine_facts(engine), load_seconds, results, count, options->rounds, error);
    }
    engine_close(engine);
    return sound;
}

static const Flag bench_flags[] = {
    {"--rounds", "N", "times to run each test, after a warm-up; the median counts", flag_read_int,
     .offset = offsetof(BenchOptions, rounds), .initial = "3", .minimum = 1, .maximum = MOST_ROUNDS},
    {"--steps", "N", "steps in a round of check, cycle or parallel", flag_read_int,
     .offset = offsetof(BenchOptions, steps), .initial = "32", .minimum = 1, .maximum = MOST_TOKENS},
    {"--greedy", NULL, "take the likeliest token, in place of the model's own sampling", flag_read_switch,
     .offset = offsetof(BenchOptions, greedy)},
    {"--json", NULL, "print one JSON object", flag_read_switch, .offset = offsetof(BenchOptions, json)},
    {0},
};

static const FlagGroup bench_groups[] = {
    {"Measuring", bench_flags, 0},
    {"Comparing servers", compare_flags, offsetof(BenchOptions, compare)},
    {"Model", model_flags, offsetof(BenchOptions, model)},
    {"Engine", engine_flags, offsetof(BenchOptions, model)},
    {0},
};

const Verb bench_verb = {
    .name = "bench",
    .operands = "MODEL [TEST...] | [NAME=]URL[#MODEL]...",
    .summary = "Measure a model's speed on this machine, or compare running servers.",
    .examples = "  dunlin bench MODEL                  the same as prompt:512 decode:128\n"
                "  dunlin bench MODEL decode:64@8K     64 tokens after 8,192; any test takes an @DEPTH\n"
                "  dunlin bench MODEL prompt:4K        reading a new prompt\n"
                "  dunlin bench MODEL check:8          a step of 8 generated rows, as a draft's check is\n"
                "  dunlin bench MODEL cycle:5          a draft and its check, as if 5 tokens came of each\n"
                "  dunlin bench MODEL parallel:4       4 replies at once\n"
                "  dunlin bench MODEL cached:32K       the first token of a prompt that was read before\n"
                "  dunlin bench dunlin=http://127.0.0.1:8080 ollama=http://127.0.0.1:11434#qwen3.8:27b\n",
    .groups = bench_groups,
    .options_size = sizeof(BenchOptions),
    .run = run_bench,
};
