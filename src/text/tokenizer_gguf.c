// The tokenizer in a GGUF file's metadata. The file names its split patterns and does not hold them.
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "text/tokenizer_internal.h"
#include "weights/checkpoint.h"

typedef struct PreTokenizer {
    const char *names[4]; // values of tokenizer.ggml.pre
    const char *patterns[2];
    Normalizer normalizer;
    bool prefers_whole_words;
    bool wants_bos; // unless the file says
} PreTokenizer;

static const PreTokenizer PRE_TOKENIZERS[] = {
    {.names = {"qwen35"}, .patterns = {WORD_PATTERN("\\p{L}\\p{M}", "\\p{N}")}, .normalizer = NORMALIZER_NFC},
    {.names = {"qwen2", "deepseek-r1-qwen"},
     .patterns = {WORD_PATTERN("\\p{L}", "\\p{N}")},
     .normalizer = NORMALIZER_NFC},
    {.names = {"llama-bpe", "llama3", "llama-v3"},
     .patterns = {WORD_PATTERN("\\p{L}", "\\p{N}{1,3}")},
     .prefers_whole_words = true,
     .wants_bos = true},
    {.names = {"smaug-bpe", "dbrx"}, .patterns = {WORD_PATTERN("\\p{L}", "\\p{N}{1,3}")}},
    {.names = {"smollm", "starcoder", "refact"}, .patterns = {"\\p{N}", GPT2_PATTERN}},
    {.names = {"gpt-2"}, .patterns = {GPT2_PATTERN}},
};

// Values of tokenizer.ggml.token_type.
enum {
    TYPE_NORMAL = 1,
    TYPE_UNKNOWN = 2,
    TYPE_CONTROL = 3,
    TYPE_USER_DEFINED = 4,
    TYPE_UNUSED = 5,
};

enum {
    T5_UNKNOWN = 2 // if the file does not say
};

static const PreTokenizer *find_pre_tokenizer(const Metadata *metadata, Error *error) {
    const char *model = metadata_text(metadata, "tokenizer.ggml.model", error);
    if (model != NULL && strcmp(model, "gpt2") != 0) {
        error_set(error, ERROR_UNSUPPORTED,
                  "the tokenizer is \"%s\"; only gpt2, llama, gemma4, bert and t5 are supported", model);
        return NULL;
    }
    const char *name = model != NULL ? metadata_text(metadata, "tokenizer.ggml.pre", error) : NULL;
    if (name == NULL) {
        return NULL;
    }
    for (const PreTokenizer *pre = PRE_TOKENIZERS; pre < PRE_TOKENIZERS + COUNT_OF(PRE_TOKENIZERS); pre++) {
        for (size_t index = 0; index < COUNT_OF(pre->names) && pre->names[index] != NULL; index++) {
            if (strcmp(pre->names[index], name) == 0) {
                return pre;
            }
        }
    }
    error_set(error, ERROR_UNSUPPORTED, "the pre-tokenizer \"%s\" is not supported", name);
    return NULL;
}

static bool adopt_pre_tokenizer(Tokenizer *tokenizer, const PreTokenizer *pre, Error *error) {
    tokenizer->normalizer = pre->normalizer;
    tokenizer->prefers_whole_words = pre->prefers_whole_words;
    tokenizer->wants_bos = pre->wants_bos;
    for (size_t index = 0; index < COUNT_OF(pre->patterns) && pre->patterns[index] != NULL; index++) {
        if (!tokenizer_add_pattern(tokenizer, pre->patterns[index], false, error)) {
            return false;
        }
    }
    return true;
}

// GGUF marks the pieces that begin a word, with U+2581, where BERT marks the others.
static void set_wordpiece(Tokenizer *tokenizer, int32_t id, Spelling spelling) {
    if (spelling.length > 3 && memcmp(spelling.bytes, SPACE_MARK, 3) == 0) {
        wordpiece_set_piece(tokenizer, id, "", (Spelling){spelling.bytes + 3, spelling.length - 3});
    } else {
        bool is_bracketed = spelling.length > 2 && spelling.bytes[0] == '[';
        wordpiece_set_piece(tokenizer, id, is_bracketed ? "" : "##", spelling);
    }
}

static void set_token(Tokenizer *tokenizer, int32_t id, Spelling spelling, int64_t type) {
    if (type == TYPE_CONTROL || type == TYPE_UNKNOWN) {
        vocabulary_set_added(tokenizer, id, spelling, TOKEN_SPECIAL);
    } else if (type == TYPE_USER_DEFINED) {
        vocabulary_set_added(tokenizer, id, spelling, 0);
    } else if (type != TYPE_UNUSED && tokenizer->wordpiece.longest_word > 0) {
        set_wordpiece(tokenizer, id, spelling);
    } else if (type != TYPE_UNUSED) {
        vocabulary_set_word(tokenizer, id, spelling);
    }
}

static bool read_tokens(Tokenizer *tokenizer, const Metadata *metadata, Error *error) {
    const char *types_key = "tokenizer.ggml.token_type";
    int count = 0;
    Spelling *spellings = metadata_strings(metadata, "tokenizer.ggml.tokens", &count, error);
    bool fine = spellings != NULL && vocabulary_reserve(tokenizer, count, error);
    int64_t *types = NULL;
    if (fine && metadata_has(metadata, types_key)) {
        int type_count = 0;
        types = metadata_integers(metadata, types_key, &type_count, error);
        fine = types != NULL &&
               (type_count == count || error_set(error, ERROR_INVALID, "%s has %d items for %d tokens",
                                                 types_key, type_count, count));
    }
    for (int32_t id = 0; fine && id < count; id++) {
        set_token(tokenizer, id, spellings[id], types != NULL ? types[id] : TYPE_NORMAL);
    }
    free(types);
    free(spellings);
    return fine;
}

static bool read_merges(Tokenizer *tokenizer, const Metadata *metadata, Error *error) {
    int count = 0;
    Spelling *lines = metadata_strings(metadata, "tokenizer.ggml.merges", &count, error);
    bool fine = lines != NULL && vocabulary_index(tokenizer, (size_t)count, error);
    Buffer scratch = {0};
    for (int index = 0; fine && index < count; index++) {
        fine = vocabulary_add_merge_line(tokenizer, lines[index], &scratch, error);
    }
    buffer_free(&scratch);
    free(lines);
    return fine;
}

static bool read_id(const Tokenizer *tokenizer, const Metadata *metadata, const char *key, int32_t *id,
                    Error *error) {
    int64_t value = TOKEN_NONE;
    bool fine = !metadata_has(metadata, key) || metadata_integer(metadata, key, &value, error);
    *id = tokenizer_checked_id(tokenizer, value);
    return fine;
}

// An absent flag keeps its value.
static bool read_flag(const Metadata *metadata, const char *key, bool *flag, Error *error) {
    return !metadata_has(metadata, key) || metadata_flag(metadata, key, flag, error);
}

// Like the makers' other advice, a malformed list is no reason to refuse a model.
static void read_suppressed(Tokenizer *tokenizer, const Metadata *metadata) {
    int count = 0;
    int64_t *ids = metadata_integers(metadata, "tokenizer.ggml.suppress_tokens", &count, &(Error){0});
    for (int index = 0; ids != NULL && index < count; index++) {
        tokenizer_suppress(tokenizer, ids[index]);
    }
    free(ids);
}

static bool read_roles(Tokenizer *tokenizer, const Metadata *metadata, Error *error) {
    int32_t end_of_turn = TOKEN_NONE;
    int32_t end_of_message = TOKEN_NONE;
    if (!read_id(tokenizer, metadata, "tokenizer.ggml.bos_token_id", &tokenizer->bos, error) ||
        !read_id(tokenizer, metadata, "tokenizer.ggml.eos_token_id", &tokenizer->eos, error) ||
        !read_id(tokenizer, metadata, "tokenizer.ggml.eot_token_id", &end_of_turn, error) ||
        !read_id(tokenizer, metadata, "tokenizer.ggml.eom_token_id", &end_of_message, error)) {
        return false;
    }
    tokenizer_add_usual_ends(tokenizer);
    tokenizer_add_end(tokenizer, end_of_turn);
    tokenizer_add_end(tokenizer, end_of_message);
    read_suppressed(tokenizer, metadata);
    bool wants_eos = false;
    bool fine = read_flag(metadata, "tokenizer.ggml.add_bos_token", &tokenizer->wants_bos, error) &&
                read_flag(metadata, "tokenizer.ggml.add_eos_token", &wants_eos, error);
    tokenizer->closing = wants_eos ? tokenizer->eos : TOKEN_NONE;
    return fine;
}

static bool read_wordpiece(Tokenizer *tokenizer, const Metadata *metadata, Error *error) {
    WordPiece *rules = &tokenizer->wordpiece;
    *rules = (WordPiece){.longest_word = 100, .spaces_ideographs = true, .lowers = true};
    bool fine = read_flag(metadata, "tokenizer.ggml.normalizer.lowercase", &rules->lowers, error);
    rules->strips_accents = rules->lowers;
    return fine &&
           read_flag(metadata, "tokenizer.ggml.normalizer.strip_accents", &rules->strips_accents, error) &&
           read_tokens(tokenizer, metadata, error) && wordpiece_finish(tokenizer, "[UNK]", error);
}

// One for each token. The caller frees them.
static float *take_scores(const Tokenizer *tokenizer, const Metadata *metadata, Error *error) {
    const char *key = "tokenizer.ggml.scores";
    int count = 0;
    float *scores = metadata_floats(metadata, key, &count, error);
    if (scores != NULL && count != tokenizer->size) {
        error_write(error, ERROR_INVALID, "%s has %d items for %d tokens", key, count, tokenizer->size);
        free(scores);
        return NULL;
    }
    return scores;
}

static bool read_scores(Tokenizer *tokenizer, const Metadata *metadata, Error *error) {
    float *scores = take_scores(tokenizer, metadata, error);
    if (scores != NULL) {
        tokenizer->ranks = memory_allocate((size_t)tokenizer->size, sizeof *tokenizer->ranks, error);
        for (int id = 0; tokenizer->ranks != NULL && id < tokenizer->size; id++) {
            tokenizer->ranks[id] = sentencepiece_rank(scores[id]);
        }
    }
    free(scores);
    return tokenizer->ranks != NULL && vocabulary_index(tokenizer, 0, error);
}

// A file made from SentencePiece's own has its scores, and one made from tokenizer.json has merges.
static bool read_sentencepiece(Tokenizer *tokenizer, const Metadata *metadata, bool has_scores,
                               Error *error) {
    bool adds_space = has_scores;
    if (!read_flag(metadata, "tokenizer.ggml.add_space_prefix", &adds_space, error)) {
        return false;
    }
    if (adds_space) {
        return error_set(
            error, ERROR_UNSUPPORTED,
            "a tokenizer that puts a space before the text, as Llama 2's does, is not supported");
    }
    tokenizer->is_sentencepiece = true;
    bool fine = read_tokens(tokenizer, metadata, error) &&
                (has_scores ? read_scores : read_merges)(tokenizer, metadata, error);
    tokenizer->wants_bos = true;
    fine = fine && read_roles(tokenizer, metadata, error);
    // Gemma 4's first files say that it wants no BOS, and without one it writes nonsense.
    tokenizer->wants_bos |= !has_scores;
    return fine;
}

static bool read_unigram(Tokenizer *tokenizer, const Metadata *metadata, Error *error) {
    const char *table_key = "tokenizer.ggml.precompiled_charsmap";
    int count = 0;
    int64_t *table =
        metadata_has(metadata, table_key) ? metadata_integers(metadata, table_key, &count, error) : NULL;
    bool fine = table != NULL || !metadata_has(metadata, table_key);
    for (int index = 0; table != NULL && index < count; index++) {
        buffer_append_byte(&tokenizer->unigram.table, (char)table[index]);
    }
    free(table);
    tokenizer->is_sentencepiece = true;
    tokenizer->unigram.scores =
        fine && read_tokens(tokenizer, metadata, error) ? take_scores(tokenizer, metadata, error) : NULL;
    int32_t unknown = TOKEN_NONE;
    fine = tokenizer->unigram.scores != NULL &&
           read_id(tokenizer, metadata, "tokenizer.ggml.unknown_token_id", &unknown, error) &&
           unigram_finish(tokenizer, unknown != TOKEN_NONE ? unknown : T5_UNKNOWN, error) &&
           read_roles(tokenizer, metadata, error);
    tokenizer->closing = tokenizer->eos;
    return fine;
}

static bool read_definition(Tokenizer *tokenizer, const Metadata *metadata, Error *error) {
    const char *model = metadata_text(metadata, "tokenizer.ggml.model", error);
    if (model != NULL && strcmp(model, "t5") == 0) {
        return read_unigram(tokenizer, metadata, error);
    }
    if (model != NULL && strcmp(model, "bert") == 0) {
        return read_wordpiece(tokenizer, metadata, error);
    }
    if (model != NULL && (strcmp(model, "llama") == 0 || strcmp(model, "gemma4") == 0)) {
        return read_sentencepiece(tokenizer, metadata, strcmp(model, "llama") == 0, error);
    }
    const PreTokenizer *pre = find_pre_tokenizer(metadata, error);
    return pre != NULL && adopt_pre_tokenizer(tokenizer, pre, error) &&
           read_tokens(tokenizer, metadata, error) && read_merges(tokenizer, metadata, error) &&
           read_roles(tokenizer, metadata, error);
}

Tokenizer *tokenizer_load(const Checkpoint *checkpoint, Error *error) {
    const Metadata *metadata = checkpoint_metadata(checkpoint);
    if (metadata == NULL) {
        return tokenizer_load_folder(checkpoint_folder(checkpoint), error);
    }
    Tokenizer *tokenizer = tokenizer_create(error);
    if (tokenizer == NULL || !read_definition(tokenizer, metadata, error)) {
        error_prefix(error, "%s", checkpoint_path(checkpoint));
        tokenizer_free(tokenizer);
        return NULL;
    }
    return tokenizer;
}
