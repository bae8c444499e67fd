// Replies with every guess of one drafter checked, whether it pays or not, so that cycles can be counted.
//
//     cycles MODEL off|lookup|mtp|DRAFT QUANT TEMPERATURE REPLY_LENGTH < PROMPTS
//
// Each line of the input is a prompt's token ids, and its number is the seed. For each, the output has the
// number of steps after the first token, and then the reply's ids.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/spy.h"

enum {
    LONGEST_PROMPT = 1024
};

static int read_prompt(int32_t *tokens) {
    static char line[LONGEST_PROMPT * 8];
    int count = 0;
    char *end = fgets(line, sizeof line, stdin);
    for (char *start = NULL; end != start && count < LONGEST_PROMPT; count += end != start) {
        start = end;
        tokens[count] = (int32_t)strtol(start, &end, 10);
    }
    return count;
}

int main(int count, char **words) {
    SpyOptions options = {0};
    Error error;
    if (count != 6 || !quant_parse(words[3], &options.engine.quant, &error)) {
        (void)fprintf(stderr, "usage: cycles MODEL off|lookup|mtp|DRAFT QUANT TEMPERATURE REPLY_LENGTH\n");
        return EXIT_FAILURE;
    }
    DraftOptions *draft = &options.engine.draft;
    *draft = (DraftOptions){
        .lookup = strcmp(words[2], "lookup") == 0, .mtp = strcmp(words[2], "mtp") == 0, .checks_all = true};
    draft->model = draft->lookup || draft->mtp || strcmp(words[2], "off") == 0 ? NULL : words[2];
    Engine *engine = spy_open(words[1], &options);
    int32_t prompt[LONGEST_PROMPT];
    for (int seed = 0, length = 0; (length = read_prompt(prompt)) > 0; seed++) {
        Request request = plain_request(prompt, length, (int)strtol(words[5], NULL, 10));
        request.sampling.temperature = strtof(words[4], NULL);
        request.sampling.top_k = 20;
        request.seed = (uint64_t)seed;
        HeardReply reply = reply_to(engine, request);
        printf("%d", reply.count - 1 - reply.ending.timings.draft_n_accepted);
        for (int index = 0; index < reply.count; index++) {
            printf(" %d", reply.tokens[index]);
        }
        printf("\n");
    }
    spy_close(engine);
    return EXIT_SUCCESS;
}
