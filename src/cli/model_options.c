#include "cli/model_options.h"

#include <string.h>

bool flag_read_backend(const Flag *flag, const char *text, void *target, Error *error) {
    return flag_choose(flag, text, &(int){0}, error) && backend_kind_from_name(text, target);
}

static bool read_quant(const Flag *flag, const char *text, void *target, Error *error) {
    return flag_choose(flag, text, &(int){0}, error) && quant_parse(text, target, error);
}

static bool read_kv_format(const Flag *flag, const char *text, void *target, Error *error) {
    static const KvFormat formats[] = {KV_F16, KV_F16, KV_INT8};
    int index = 0;
    if (!flag_choose(flag, text, &index, error)) {
        return false;
    }
    *(KvFormat *)target = formats[index];
    return true;
}

static bool read_draft(const Flag *flag, const char *text, void *target, Error *error) {
    (void)flag;
    (void)error;
    bool off = strcmp(text, "off") == 0;
    bool automatic = strcmp(text, "auto") == 0;
    bool mtp = automatic || strcmp(text, "mtp") == 0;
    bool names_model = !off && !mtp && strcmp(text, "lookup") != 0;
    *(DraftOptions *)target =
        (DraftOptions){.lookup = !off, .model = names_model ? text : NULL, .mtp = mtp, .optional = automatic};
    return true;
}

static bool read_optional_size(const Flag *flag, const char *text, void *target, Error *error) {
    size_t size = 0;
    bool read = flag_read_size(flag, text, &size, error);
    *(OptionalNumber *)target = (OptionalNumber){.given = true, .value = (double)size};
    return read;
}

const Flag model_flags[] = {
    {"--model", "MODEL", "the model, in place of the argument", flag_read_text,
     .offset = offsetof(ModelOptions, name)},
    {"--backend", "auto|cpu|cuda|metal", "where the model runs", flag_read_backend,
     .offset = offsetof(ModelOptions, backend), .initial = "auto"},
    {"--force", NULL, "take a model that does not suit this machine or agent", flag_read_switch,
     .offset = offsetof(ModelOptions, force)},
    {0},
};

const Flag engine_flags[] = {
    {"--threads", "N", "processor threads (default: one a core)", flag_read_int,
     .offset = offsetof(ModelOptions, threads), .minimum = 1, .maximum = 1024},
    {"--quant", "auto|none|q8|q4", "how to shrink a 16-bit checkpoint", read_quant,
     .offset = offsetof(ModelOptions, quant), .initial = "auto"},
    {"--kv-format", "auto|f16|int8", "how keys and values are stored", read_kv_format,
     .offset = offsetof(ModelOptions, kv_format), .initial = "auto"},
    {"--draft", "auto|off|lookup|mtp|MODEL", "who guesses ahead, which changes no reply", read_draft,
     .offset = offsetof(ModelOptions, draft), .initial = "auto"},
    {"--mmproj", "auto|off|FILE", "a GGUF model's encoders of media; off takes only text", flag_read_text,
     .offset = offsetof(ModelOptions, mmproj), .initial = "auto"},
    {"--picture-tokens", "N", "larger pictures shrink to this (default: 2048)", flag_read_int,
     .offset = offsetof(ModelOptions, picture_tokens), .minimum = 1, .maximum = 16384},
    {"--max-context", "SIZE", "the most tokens in a prompt and its reply (default: what fits)",
     flag_read_context, .offset = offsetof(ModelOptions, max_context), .minimum = 2, .maximum = 1 << 30},
    {"--max-memory", "SIZE", "the most memory to use (default: from the machine)", flag_read_size,
     .offset = offsetof(ModelOptions, max_memory), .minimum = 1, .maximum = 0x1p50},
    {"--expert-memory", "SIZE", "memory for experts; the rest stream from disk (default: what fits)",
     flag_read_size, .offset = offsetof(ModelOptions, expert_memory), .minimum = 1, .maximum = 0x1p50},
    {"--no-expert-copy", NULL, "stream experts from the model's files, which saves disk", flag_read_switch,
     .offset = offsetof(ModelOptions, no_expert_copy)},
    {"--kv-memory", "SIZE", "memory for sparse attention's keys and values; the rest go to disk",
     flag_read_size, .offset = offsetof(ModelOptions, kv_memory), .minimum = 1, .maximum = 0x1p50},
    {"--table-cache", "SIZE", "memory for an n-gram table's rows (default: 512M)", flag_read_size,
     .offset = offsetof(ModelOptions, table_cache), .minimum = 1, .maximum = 0x1p50},
    {"--max-cache-disk", "SIZE", "disk for prompts that were read; 0 keeps none", read_optional_size,
     .offset = offsetof(ModelOptions, max_cache_disk)},
    {0},
};

bool model_take_name(ModelOptions *options, Operands *operands, Error *error) {
    if (options->name == NULL) {
        options->name = operands_take(operands);
    }
    if (options->name == NULL) {
        options->name = operands->default_model;
    }
    return options->name != NULL ||
           error_set(error, ERROR_INVALID, "name a model: a GGUF file, a folder, OWNER/REPO or a short name");
}
