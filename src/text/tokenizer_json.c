// The tokenizer in a Hugging Face folder. A step that would change the tokens, and that Dunlin lacks, is an
// error: a tokenizer that is nearly right makes a model quietly worse.
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "text/tokenizer_scan.h"

static bool member_flag(const Json *object, const char *key, bool otherwise) {
    Json *member = json_member(object, key);
    return json_object_is_type(member, json_type_boolean) ? json_object_get_boolean(member) : otherwise;
}

static bool refuse_step(const char *stage, const Json *step, Error *error) {
    const char *type = json_member_text(step, "type");
    return error_set(error, ERROR_UNSUPPORTED, "the %s \"%s\" is not supported", stage,
                     type != NULL ? type : "");
}

// ---- The steps around the vocabulary

typedef struct Pipeline {
    Tokenizer *tokenizer;
    bool byte_level; // the ByteLevel pre-tokenizer has been read
    Error *error;
} Pipeline;

typedef bool StepReader(Pipeline *pipeline, const Json *step);

// A stage is null, one step, or a Sequence that holds more under `list_key`.
static bool read_steps(Pipeline *pipeline, const Json *stage, const char *list_key, StepReader *read) {
    if (!json_member_is(stage, "type", "Sequence")) {
        return stage == NULL || read(pipeline, stage);
    }
    Json *steps = json_member(stage, list_key);
    for (size_t index = 0; index < json_length(steps); index++) {
        if (!read_steps(pipeline, json_object_array_get_idx(steps, index), list_key, read)) {
            return false;
        }
    }
    return true;
}

static bool is_about_spaces(const Json *step, const char *type) {
    return json_member_is(step, "type", type) && json_member_is(json_member(step, "pattern"), "String", " ");
}

static bool read_normalizer(Pipeline *pipeline, const Json *step) {
    if (is_about_spaces(step, "Replace") && json_member_is(step, "content", SPACE_MARK)) {
        pipeline->tokenizer->is_sentencepiece = true;
        return true;
    }
    static const char *const names[] = {[NORMALIZER_NFC] = "NFC",
                                        [NORMALIZER_NFD] = "NFD",
                                        [NORMALIZER_NFKC] = "NFKC",
                                        [NORMALIZER_NFKD] = "NFKD"};
    for (Normalizer form = NORMALIZER_NFC; form < COUNT_OF(names); form++) {
        if (json_member_is(step, "type", names[form]) && pipeline->tokenizer->normalizer == NORMALIZER_NONE) {
            pipeline->tokenizer->normalizer = form;
            return true;
        }
    }
    return refuse_step("normalizer", step, pipeline->error);
}

static bool read_split(Pipeline *pipeline, const Json *step) {
    const char *pattern = json_member_text(json_member(step, "pattern"), "Regex");
    bool drops_gaps = json_member_is(step, "behavior", "Removed") && member_flag(step, "invert", false);
    if (pattern == NULL || !(drops_gaps || json_member_is(step, "behavior", "Isolated"))) {
        return error_set(pipeline->error, ERROR_UNSUPPORTED,
                         "only a Split that isolates the matches of a Regex is supported");
    }
    return tokenizer_add_pattern(pipeline->tokenizer, pattern, drops_gaps, pipeline->error);
}

static bool read_pre_tokenizer(Pipeline *pipeline, const Json *step) {
    if (pipeline->tokenizer->is_sentencepiece) {
        // Gemma's splits at spaces, of which its normalizer has left none.
        return is_about_spaces(step, "Split") || refuse_step("pre-tokenizer", step, pipeline->error);
    }
    if (pipeline->byte_level) {
        return error_set(pipeline->error, ERROR_UNSUPPORTED,
                         "a pre-tokenizer after ByteLevel is not supported");
    }
    if (json_member_is(step, "type", "Split")) {
        return read_split(pipeline, step);
    }
    if (json_member_is(step, "type", "Digits")) {
        const char *pattern = member_flag(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+";
        return tokenizer_add_pattern(pipeline->tokenizer, pattern, false, pipeline->error);
    }
    if (!json_member_is(step, "type", "ByteLevel")) {
        return refuse_step("pre-tokenizer", step, pipeline->error);
    }
    if (member_flag(step, "add_prefix_space", false)) {
        return error_set(pipeline->error, ERROR_UNSUPPORTED, "add_prefix_space is not supported");
    }
    pipeline->byte_level = true;
    return !member_flag(step, "use_regex", true) ||
           tokenizer_add_pattern(pipeline->tokenizer, GPT2_PATTERN, false, pipeline->error);
}

// All that matters here is whether a token goes before the text, and one after it.
static bool read_post_processor(Pipeline *pipeline, const Json *step) {
    Json *parts = json_member(step, "single");
    Json *first = json_length(parts) > 0 ? json_object_array_get_idx(parts, 0) : NULL;
    const char *name = json_member_text(json_member(first, "SpecialToken"), "id");
    if (name != NULL) {
        pipeline->tokenizer->bos = tokenizer_find(pipeline->tokenizer, name);
        pipeline->tokenizer->wants_bos = true;
    }
    Json *last = json_length(parts) > 1 ? json_object_array_get_idx(parts, json_length(parts) - 1) : NULL;
    name = json_member_text(json_member(last, "SpecialToken"), "id");
    if (name != NULL) {
        pipeline->tokenizer->closing = tokenizer_find(pipeline->tokenizer, name);
    }
    return true;
}

// ---- The vocabulary

static bool check_model(const Json *model, Error *error) {
    if (json_member(model, "type") != NULL && !json_member_is(model, "type", "BPE")) {
        return refuse_step("model", model, error);
    }
    if (!json_object_is_type(json_member(model, "vocab"), json_type_object) ||
        !json_object_is_type(json_member(model, "merges"), json_type_array)) {
        return error_set(error, ERROR_INVALID, "expected a model with a vocab and merges");
    }
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t index = 0; index < COUNT_OF(affixes); index++) {
        if (json_member(model, affixes[index]) != NULL && !json_member_is(model, affixes[index], "")) {
            return error_set(error, ERROR_UNSUPPORTED, "%s is not supported", affixes[index]);
        }
    }
    return true;
}

// Raises `*size` to hold every added token.
static bool check_added(const Json *added, int64_t *size, Error *error) {
    for (size_t index = 0; index < json_length(added); index++) {
        Json *token = json_object_array_get_idx(added, index);
        const char *content = json_member_text(token, "content");
        if (content == NULL) {
            return error_set(error, ERROR_INVALID, "added token %zu has no content", index);
        }
        Json *id = json_member(token, "id");
        int64_t value = json_object_is_type(id, json_type_int) ? json_object_get_int64(id) : -1;
        if (value < 0 || value >= TOKENIZER_MAX_SIZE) {
            return error_set(error, ERROR_INVALID, "the token \"%.60s\" has no valid id", content);
        }
        *size = value < *size ? *size : value + 1;
    }
    return true;
}

static uint32_t added_flags(const Json *token) {
    uint32_t flags = (member_flag(token, "lstrip", false) ? TOKEN_STRIPS_LEFT : 0) |
                     (member_flag(token, "rstrip", false) ? TOKEN_STRIPS_RIGHT : 0) |
                     (member_flag(token, "single_word", false) ? TOKEN_WHOLE_WORD : 0);
    // Special tokens are always found in the text as it was given, where the plain ranges apply.
    if (member_flag(token, "special", false)) {
        return flags | TOKEN_SPECIAL;
    }
    return flags | (member_flag(token, "normalized", true) ? TOKEN_NORMALIZED : 0);
}

bool tokenizer_read_tokens(Tokenizer *tokenizer, const TokenizerFile *file, Error *error) {
    const ScannedWord *words = (const ScannedWord *)file->words.data;
    size_t count = file->words.length / sizeof *words;
    int64_t size = 0;
    for (size_t index = 0; index < count; index++) {
        size = words[index].id < size ? size : words[index].id + 1;
    }
    Json *added = json_member(file->root, "added_tokens");
    if (!check_added(added, &size, error) || !vocabulary_reserve(tokenizer, size, error)) {
        return false;
    }
    for (size_t index = 0; index < count; index++) {
        if (tokenizer->tokens[words[index].id].length > 0) {
            return error_set(error, ERROR_INVALID, "two tokens have the id %d", words[index].id);
        }
        if (tokenizer->wordpiece.longest_word > 0) {
            wordpiece_set_piece(tokenizer, words[index].id, "", words[index].spelling);
        } else {
            vocabulary_set_word(tokenizer, words[index].id, words[index].spelling);
        }
    }
    for (size_t index = 0; index < json_length(added); index++) {
        Json *token = json_object_array_get_idx(added, index);
        Json *content = json_member(token, "content");
        Spelling text = {json_object_get_string(content), (size_t)json_object_get_string_len(content)};
        vocabulary_set_added(tokenizer, json_object_get_int(json_member(token, "id")), text,
                             added_flags(token));
    }
    return true;
}

bool tokenizer_read_merges(Tokenizer *tokenizer, const TokenizerFile *file, Error *error) {
    const ScannedMerge *merges = (const ScannedMerge *)file->merges.data;
    size_t count = file->merges.length / sizeof *merges;
    bool fine = vocabulary_index(tokenizer, count, error);
    Buffer scratch = {0};
    for (size_t index = 0; fine && index < count; index++) {
        ScannedMerge merge = merges[index];
        fine = merge.right.bytes != NULL
                   ? vocabulary_add_merge(tokenizer, merge.left, merge.right, &scratch, error)
                   : vocabulary_add_merge_line(tokenizer, merge.left, &scratch, error);
    }
    buffer_free(&scratch);
    return fine;
}

static bool read_wordpiece(Tokenizer *tokenizer, const TokenizerFile *file, Error *error) {
    const Json *model = json_member(file->root, "model");
    const Json *normalizer = json_member(file->root, "normalizer");
    const char *unknown = json_member_text(model, "unk_token");
    int longest_word = json_object_get_int(json_member(model, "max_input_chars_per_word"));
    if (!json_member_is(normalizer, "type", "BertNormalizer") ||
        !member_flag(normalizer, "clean_text", true) ||
        !json_member_is(json_member(file->root, "pre_tokenizer"), "type", "BertPreTokenizer") ||
        !json_member_is(model, "continuing_subword_prefix", "##") || unknown == NULL || longest_word < 1 ||
        longest_word > WORDPIECE_MAX_CHARACTERS) {
        return error_set(error, ERROR_UNSUPPORTED, "WordPiece is supported only as BERT sets it up");
    }
    bool lowers = member_flag(normalizer, "lowercase", true);
    tokenizer->wordpiece = (WordPiece){
        .longest_word = longest_word,
        .spaces_ideographs = member_flag(normalizer, "handle_chinese_chars", true),
        .strips_accents = member_flag(normalizer, "strip_accents", lowers),
        .lowers = lowers,
    };
    return tokenizer_read_tokens(tokenizer, file, error) && wordpiece_finish(tokenizer, unknown, error);
}

// Unigram cuts at all white space, so a step that only tidies spaces changes nothing.
static bool read_unigram_normalizer(Pipeline *pipeline, const Json *step) {
    const char *table = json_member_text(step, "precompiled_charsmap");
    if (table != NULL && pipeline->tokenizer->unigram.table.length == 0) {
        return base64_decode(table, strlen(table), &pipeline->tokenizer->unigram.table, pipeline->error);
    }
    return json_member_is(step, "type", "Strip") ||
           json_member_is(json_member(step, "pattern"), "Regex", " {2,}") ||
           refuse_step("normalizer", step, pipeline->error);
}

static bool read_unigram_pre_tokenizer(Pipeline *pipeline, const Json *step) {
    return json_member_is(step, "type", "WhitespaceSplit") || json_member_is(step, "type", "Metaspace") ||
           refuse_step("pre-tokenizer", step, pipeline->error);
}

// Its vocab is a list of [piece, score].
static bool read_unigram(Pipeline *pipeline, TokenizerFile *file, Error *error) {
    Tokenizer *tokenizer = pipeline->tokenizer;
    const Json *model = json_member(file->root, "model");
    const Json *pieces = json_member(model, "vocab");
    if (member_flag(model, "byte_fallback", false) || json_length(pieces) > TOKENIZER_MAX_SIZE) {
        return error_set(error, ERROR_UNSUPPORTED, "Unigram is supported only as T5 sets it up");
    }
    for (size_t id = 0; id < json_length(pieces); id++) {
        Json *pair = json_object_array_get_idx(pieces, id);
        Json *piece = json_length(pair) == 2 ? json_object_array_get_idx(pair, 0) : NULL;
        if (!json_object_is_type(piece, json_type_string) ||
            !json_is_number(json_object_array_get_idx(pair, 1))) {
            return error_set(error, ERROR_INVALID, "piece %zu is not a text with a score", id);
        }
        ScannedWord word = {{json_object_get_string(piece), (size_t)json_object_get_string_len(piece)},
                            (int32_t)id};
        buffer_append(&file->words, &word, sizeof word);
    }
    tokenizer->is_sentencepiece = true;
    if (!buffer_check(&file->words, error) || !tokenizer_read_tokens(tokenizer, file, error)) {
        return false;
    }
    float *scores = tokenizer->unigram.scores =
        memory_allocate((size_t)tokenizer->size, sizeof *scores, error);
    for (size_t id = 0; scores != NULL && id < json_length(pieces); id++) {
        scores[id] = (float)json_object_get_double(
            json_object_array_get_idx(json_object_array_get_idx(pieces, id), 1));
    }
    const Json *unknown = json_member(model, "unk_id");
    return scores != NULL &&
           read_steps(pipeline, json_member(file->root, "normalizer"), "normalizers",
                      read_unigram_normalizer) &&
           read_steps(pipeline, json_member(file->root, "pre_tokenizer"), "pretokenizers",
                      read_unigram_pre_tokenizer) &&
           unigram_finish(tokenizer, unknown != NULL ? json_object_get_int64(unknown) : TOKEN_NONE, error) &&
           read_steps(pipeline, json_member(file->root, "post_processor"), "processors", read_post_processor);
}

static bool read_definition(Tokenizer *tokenizer, TokenizerFile *file, Error *error) {
    const Json *root = file->root;
    Pipeline pipeline = {.tokenizer = tokenizer, .error = error};
    Json *model = json_member(root, "model");
    // Old files do not name their model's type.
    if (json_member_is(model, "type", "WordPiece") ||
        json_member(model, "max_input_chars_per_word") != NULL) {
        return read_wordpiece(tokenizer, file, error);
    }
    if (json_member_is(model, "type", "Unigram") || json_length(json_member(model, "vocab")) > 0) {
        return read_unigram(&pipeline, file, error);
    }
    if (!check_model(model, error) ||
        !read_steps(&pipeline, json_member(root, "normalizer"), "normalizers", read_normalizer) ||
        !read_steps(&pipeline, json_member(root, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer)) {
        return false;
    }
    if (!pipeline.byte_level &&
        !(tokenizer->is_sentencepiece && member_flag(model, "byte_fallback", false))) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "only BPE with a ByteLevel pre-tokenizer, or with Gemma's spaces and byte_fallback, "
                         "is supported");
    }
    tokenizer->prefers_whole_words = member_flag(model, "ignore_merges", false);
    return tokenizer_read_tokens(tokenizer, file, error) && tokenizer_read_merges(tokenizer, file, error) &&
           read_steps(&pipeline, json_member(root, "post_processor"), "processors", read_post_processor);
}

// tokenizer_config.json has them by their ids, and tokenizer.json as a list. The caller owns the result.
static Json *list_added_tokens(const Json *config) {
    Json *list = json_object_new_array();
    Json *added = json_member(config, "added_tokens_decoder");
    if (!json_object_is_type(added, json_type_object)) {
        return list;
    }
    json_object_iter member;
    json_object_object_foreachC(added, member) {
        if (json_object_is_type(member.val, json_type_object) &&
            (!json_adopt(member.val, "id", json_object_new_int64(strtoll(member.key, NULL, 10))) ||
             !json_adopt_item(list, json_object_get(member.val)))) {
            json_object_put(list);
            return NULL;
        }
    }
    return list;
}

// Qwen3-Omni comes without a tokenizer.json, and only the name of a class says how its text is cut into
// words.
static bool read_bare_definition(Tokenizer *tokenizer, TokenizerFile *file, const char *folder,
                                 Error *error) {
    char *path = text_format(error, "%s/tokenizer_config.json", folder);
    file->root = path != NULL ? json_read_object(path, error) : NULL;
    free(path);
    if (file->root == NULL) {
        return false;
    }
    const char *kind = json_member_text(file->root, "tokenizer_class");
    if (kind == NULL || !text_starts_with(kind, "Qwen2Tokenizer")) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s has no tokenizer.json, which only Qwen's tokenizer can do without", folder);
    }
    tokenizer->normalizer = NORMALIZER_NFC;
    return (json_adopt(file->root, "added_tokens", list_added_tokens(file->root)) ||
            error_out_of_memory(error)) &&
           tokenizer_add_pattern(tokenizer, WORD_PATTERN("\\p{L}", "\\p{N}"), false, error) &&
           tokenizer_read_tokens(tokenizer, file, error) && tokenizer_read_merges(tokenizer, file, error);
}

// ---- The special tokens' roles

// A model's or a generation's configuration gives one id or a list of them.
static void read_listed_ids(Tokenizer *tokenizer, const Json *config) {
    Json *bos = json_member(config, "bos_token_id");
    if (tokenizer->bos == TOKEN_NONE && json_is_number(bos)) {
        tokenizer->bos = tokenizer_checked_id(tokenizer, json_object_get_int64(bos));
    }
    Json *ends = json_member(config, "eos_token_id");
    size_t listed = json_length(ends);
    for (size_t index = 0; index < (listed > 0 ? listed : 1); index++) {
        Json *end = listed > 0 ? json_object_array_get_idx(ends, index) : ends;
        int32_t id = tokenizer_checked_id(tokenizer, json_is_number(end) ? json_object_get_int64(end) : -1);
        tokenizer_add_end(tokenizer, id);
        tokenizer->eos = tokenizer->eos != TOKEN_NONE ? tokenizer->eos : id;
    }
}

static void read_generation_config(Tokenizer *tokenizer, const Json *config) {
    read_listed_ids(tokenizer, config);
    Json *suppressed = json_member(config, "suppress_tokens");
    for (size_t index = 0; index < json_length(suppressed); index++) {
        Json *id = json_object_array_get_idx(suppressed, index);
        tokenizer_suppress(tokenizer, json_is_number(id) ? json_object_get_int64(id) : TOKEN_NONE);
    }
}

static void read_model_config(Tokenizer *tokenizer, const Json *config) {
    read_listed_ids(tokenizer, config);
    read_listed_ids(tokenizer, json_member(config, "text_config"));
}

// A role is a string, an object with a content, or null for "this model has none".
static void read_role(const Tokenizer *tokenizer, const Json *config, const char *key, int32_t *id) {
    Json *role = NULL;
    if (json_object_object_get_ex(config, key, &role)) {
        const char *text = json_member_text(config, key);
        text = text != NULL ? text : json_member_text(role, "content");
        *id = text != NULL ? tokenizer_find(tokenizer, text) : TOKEN_NONE;
    }
}

static void read_tokenizer_config(Tokenizer *tokenizer, const Json *config) {
    if (!tokenizer->wants_bos) {
        read_role(tokenizer, config, "bos_token", &tokenizer->bos);
        tokenizer->wants_bos = member_flag(config, "add_bos_token", false);
    }
    read_role(tokenizer, config, "eos_token", &tokenizer->eos);
}

static bool read_optional(Tokenizer *tokenizer, const char *folder, const char *name,
                          void (*read)(Tokenizer *tokenizer, const Json *config), Error *error) {
    char *path = text_format(error, "%s/%s", folder, name);
    bool absent = path != NULL && !path_exists(path);
    Json *config = path != NULL && !absent ? json_read_object(path, error) : NULL;
    bool found = config != NULL;
    if (found) {
        read(tokenizer, config);
    }
    json_object_put(config);
    free(path);
    return found || absent;
}

Tokenizer *tokenizer_load_folder(const char *folder, Error *error) {
    TokenizerFile file;
    Tokenizer *tokenizer = tokenizer_files_read(folder, &file, error) ? tokenizer_create(error) : NULL;
    bool loaded = tokenizer != NULL &&
                  (file.bare_words != NULL ? read_bare_definition(tokenizer, &file, folder, error)
                                           : read_definition(tokenizer, &file, error) ||
                                                 error_prefix(error, "%s/tokenizer.json", folder)) &&
                  read_optional(tokenizer, folder, "generation_config.json", read_generation_config, error) &&
                  read_optional(tokenizer, folder, "config.json", read_model_config, error) &&
                  read_optional(tokenizer, folder, "tokenizer_config.json", read_tokenizer_config, error);
    tokenizer_file_free(&file);
    if (!loaded) {
        tokenizer_free(tokenizer);
        return NULL;
    }
    tokenizer_add_usual_ends(tokenizer);
    return tokenizer;
}
