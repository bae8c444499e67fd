// Writes a model's logits for given tokens, so that they can be compared with a reference's.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "support/runner.h"

static const char USAGE[] =
    "usage: logits MODEL TOKENS OUTPUT [OPTION...]\n"
    "       logits --list\n"
    "TOKENS is a text file with one sequence a line, as ids between spaces. OUTPUT gets a row of 32-bit\n"
    "floats for each token, as wide as the model's vocabulary. --list names this machine's back ends.\n"
    "  --backend NAME  (default: the processor's fastest)\n"
    "  --exact         f32 activations, keys and values\n"
    "  --quant Q       none, q8 or q4 (default: none)\n"
    "  --kv-format F   f16 or int8 (default: f16)\n"
    "  --threads N     (default: 2)\n"
    "  --stretch N     by YaRN\n"
    "  --chunk N       rows to a step of the prompt (default: 64)\n"
    "  --prompt N      rows of a sequence from N on are generated, one a step (default: all are prompt)\n";

typedef struct Options {
    RunnerOptions runner;
    const char *backend;
    int prompt;
} Options;

// Tokens in order, with END_OF_SEQUENCE after each sequence.
typedef struct Corpus {
    int32_t *tokens;
    int count;
    int longest;
} Corpus;

enum {
    END_OF_SEQUENCE = -2
};

static bool read_count(const char *text, int least, int *count, Error *error) {
    char *end = NULL;
    long value = strtol(text, &end, 10);
    if (end == text || *end != '\0' || value < least || value > INT32_MAX) {
        return error_set(error, ERROR_INVALID, "\"%s\" is not a number from %d up", text, least);
    }
    *count = (int)value;
    return true;
}

static bool read_option(const char *name, const char *value, Options *options, Error *error) {
    if (strcmp(name, "--backend") == 0) {
        options->backend = value;
        return true;
    }
    if (strcmp(name, "--quant") == 0) {
        return quant_parse(value, &options->runner.quant, error);
    }
    if (strcmp(name, "--kv-format") == 0) {
        bool int8 = strcmp(value, "int8") == 0;
        options->runner.kv_format = int8 ? KV_INT8 : KV_F16;
        return int8 || strcmp(value, "f16") == 0 ||
               error_set(error, ERROR_INVALID, "there is no format %s", value);
    }
    if (strcmp(name, "--threads") == 0) {
        return read_count(value, 1, &options->runner.threads, error);
    }
    if (strcmp(name, "--stretch") == 0) {
        return read_count(value, 1, &options->runner.stretch, error);
    }
    if (strcmp(name, "--chunk") == 0) {
        return read_count(value, 1, &options->runner.rows, error);
    }
    if (strcmp(name, "--prompt") == 0) {
        return read_count(value, 0, &options->prompt, error);
    }
    return error_set(error, ERROR_INVALID, "there is no option %s", name);
}

static bool read_options(char **words, Options *options, Error *error) {
    *options = (Options){.runner = {.threads = 2, .lanes = 1, .rows = 64}, .prompt = INT32_MAX};
    while (*words) {
        const char *name = *words++;
        if (strcmp(name, "--exact") == 0) {
            options->runner.exact = true;
        } else if (!*words) {
            return error_set(error, ERROR_INVALID, "%s needs a value", name);
        } else if (!read_option(name, *words++, options, error)) {
            return false;
        }
    }
    return true;
}

static bool parse_corpus(char *text, Corpus *corpus, Error *error) {
    for (char *line = strsep(&text, "\n"); line; line = strsep(&text, "\n")) {
        int start = corpus->count;
        for (char *word = strsep(&line, " \t\r"); word; word = strsep(&line, " \t\r")) {
            if (*word && !read_count(word, 0, &corpus->tokens[corpus->count++], error)) {
                return false;
            }
        }
        corpus->longest = max_int(corpus->longest, corpus->count - start);
        corpus->tokens[corpus->count++] = END_OF_SEQUENCE;
    }
    return true;
}

static bool read_corpus(const char *path, Corpus *corpus, Error *error) {
    Buffer text = {0};
    if (file_read(path, &text, error)) {
        corpus->tokens = memory_allocate(text.length + 1, sizeof *corpus->tokens, error);
    }
    bool parsed = corpus->tokens && parse_corpus(text.data, corpus, error);
    buffer_free(&text);
    return parsed && (corpus->longest > 0 || error_set(error, ERROR_INVALID, "%s holds no tokens", path));
}

static bool find_backend(const char *name, TestBackend *found, Error *error) {
    TestBackend backends[TEST_BACKEND_LIMIT];
    for (int index = test_backends_list(backends) - 1; index >= 0; index--) {
        if (name ? strcmp(backends[index].name, name) == 0 : backends[index].device == TEST_PROCESSOR) {
            *found = backends[index];
            return true;
        }
    }
    return error_set(error, ERROR_NOT_FOUND, "this machine has no back end \"%s\"", name ? name : "cpu");
}

static bool write_logits(Runner *runner, const Corpus *corpus, const Options *options, FILE *output,
                         Error *error) {
    size_t row_size = (size_t)runner->vocabulary * sizeof(float);
    Piece piece = {.tokens = corpus->tokens,
                   .logits = memory_allocate((size_t)options->runner.rows, row_size, error)};
    bool going = piece.logits != NULL;
    while (going && piece.tokens < corpus->tokens + corpus->count) {
        if (*piece.tokens == END_OF_SEQUENCE) {
            piece.tokens++;
            piece.history = 0;
            continue;
        }
        piece.kind = piece.history < options->prompt ? RUN_PROMPT : RUN_GENERATED;
        int most = min_int(options->runner.rows, options->prompt - piece.history);
        piece.row_count = 1;
        while (piece.row_count < most && piece.tokens[piece.row_count] != END_OF_SEQUENCE) {
            piece.row_count++;
        }
        going = runner_step(runner, &piece, 1, NULL, error);
        if (going &&
            fwrite(piece.logits, row_size, (size_t)piece.row_count, output) != (size_t)piece.row_count) {
            going = error_from_errno(error, "cannot write the logits");
        }
        piece.tokens += piece.row_count;
        piece.history += piece.row_count;
    }
    free(piece.logits);
    return going;
}

static bool write_file(Runner *runner, const Corpus *corpus, const Options *options, const char *path,
                       Error *error) {
    FILE *output = fopen(path, "wb");
    if (!output) {
        return error_from_errno(error, "%s", path);
    }
    bool written = write_logits(runner, corpus, options, output, error);
    if (fclose(output) != 0 && written) {
        return error_from_errno(error, "%s", path);
    }
    return written;
}

static bool run(char **words, Error *error) {
    Options options;
    TestBackend backend;
    Corpus corpus = {0};
    Runner runner = {0};
    bool done = read_options(words + 3, &options, error) && find_backend(options.backend, &backend, error) &&
                read_corpus(words[1], &corpus, error);
    options.runner.context = corpus.longest;
    done = done && runner_open(&runner, words[0], &backend, &options.runner, error) &&
           write_file(&runner, &corpus, &options, words[2], error);
    runner_close(&runner);
    free(corpus.tokens);
    return done;
}

int main(int count, char **words) {
    if (count == 2 && strcmp(words[1], "--list") == 0) {
        TestBackend backends[TEST_BACKEND_LIMIT];
        int backend_count = test_backends_list(backends);
        for (int index = 0; index < backend_count; index++) {
            puts(backends[index].name);
        }
        return 0;
    }
    if (count < 4) {
        fputs(USAGE, stderr);
        return 2;
    }
    Error error = {0};
    if (!run(words + 1, &error)) {
        fprintf(stderr, "logits: %s\n", error.message);
        return 1;
    }
    return 0;
}
