// The flags that say how replies are drawn. To a server they are defaults, which a request may override.
#pragma once

#include "cli/flags.h"
#include "cli/model_options.h"
#include "server/order.h"

typedef struct ReplyFlags {
    OptionalNumber temperature;
    OptionalNumber top_k;
    OptionalNumber top_p;
    OptionalNumber min_p;
    OptionalNumber repetition_penalty;
    OptionalNumber presence_penalty;
    OptionalNumber frequency_penalty;
    OptionalNumber seed;
    size_t max_tokens; // 0: no limit
    Effort effort;
    OptionalNumber thinking_budget;
} ReplyFlags;

extern const Flag reply_flags[];

// model_open, with the model's chat template and its defaults as the flags amend them. The caller owns it.
ServedModel *model_open_for_replies(const ModelOptions *options, const ReplyFlags *flags, Error *error);

// What that function tells the user of a model, for one that a server has loaded.
void model_introduce(const char *name, const char *backend, int context, bool seeded, bool has_template);
