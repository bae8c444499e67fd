#include "engine/embedder/reading.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/numbers.h"

// Qwen3's rerankers answer this question, word for word.
#define JUDGE_OPENING                                                                                        \
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "      \
    "Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n<|im_start|>user\n"
#define JUDGE_CLOSING "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
#define JUDGE_INSTRUCTION "Given a web search query, retrieve relevant passages that answer the query"

// Borrowed tokens. Those of a text may be cut short, and marks may not.
typedef struct Span {
    const int32_t *ids;
    int count;
} Span;

static Span span_of(const TokenList *tokens) {
    return (Span){tokens->ids, tokens->count};
}

static Span mark(const int32_t *token) {
    return (Span){token, *token != TOKEN_NONE};
}

static bool check_length(const Reading *reading, const Engine *engine, int64_t count, Error *error) {
    int context = engine_facts(engine)->context;
    return count <= context || reading->truncates ||
           error_set(error, ERROR_TOO_LONG,
                     "it has %lld tokens, and this model's maximum context length is %d: shorten it, or send "
                     "\"truncate\": true",
                     (long long)count, context);
}

static bool check_passage(const Reading *reading, const Engine *engine, const Passage *passage,
                          Error *error) {
    if (passage->count == 0) {
        return error_set(error, ERROR_INVALID, "it has no tokens");
    }
    if (reading->token_count + passage->count > READING_MAX_TOKENS) {
        return error_set(error, ERROR_INVALID, "a request may have %d tokens in all", READING_MAX_TOKENS);
    }
    int vocabulary = engine_facts(engine)->vocabulary;
    for (int index = 0; index < passage->count; index++) {
        if (passage->tokens[index] < 0 || passage->tokens[index] >= vocabulary) {
            return error_set(error, ERROR_INVALID, "token %d is outside the model's vocabulary of %d",
                             passage->tokens[index], vocabulary);
        }
    }
    return true;
}

// Joins spans that fit the context. The pair's second text begins after `first_spans` of them.
static bool add_passage(Reading *reading, const Engine *engine, const Span *spans, size_t span_count,
                        size_t first_spans, Error *error) {
    if (reading->count == READING_MAX_PASSAGES) {
        return error_set(error, ERROR_INVALID, "a request may have %d inputs", READING_MAX_PASSAGES);
    }
    if (reading->passages == NULL) {
        reading->passages = memory_allocate(READING_MAX_PASSAGES, sizeof(Passage), error);
    }
    Passage passage = {0};
    for (size_t index = 0; index < span_count; index++) {
        passage.count += spans[index].count;
        passage.second += index < first_spans ? spans[index].count : 0;
    }
    passage.tokens = memory_allocate((size_t)passage.count, sizeof(int32_t), error);
    passage.result = memory_allocate((size_t)engine_facts(engine)->result_size, sizeof(float), error);
    int32_t *next = passage.tokens;
    for (const Span *span = spans; next != NULL && span < spans + span_count; span++) {
        for (int index = 0; index < span->count; index++) {
            *next++ = span->ids[index];
        }
    }
    if (reading->passages == NULL || passage.tokens == NULL || passage.result == NULL ||
        !check_passage(reading, engine, &passage, error)) {
        free(passage.tokens);
        free(passage.result);
        return false;
    }
    reading->passages[reading->count++] = passage;
    reading->token_count += passage.count;
    return true;
}

// One text between marks. Only the text is cut.
static bool add_between(Reading *reading, const Engine *engine, Span before, Span text, Span after,
                        Error *error) {
    int context = engine_facts(engine)->context;
    int room = context - before.count - after.count;
    if (!check_length(reading, engine, (int64_t)before.count + text.count + after.count, error)) {
        return false;
    }
    if (room < 1) {
        return error_set(error, ERROR_TOO_LONG,
                         "what goes with it fills this model's maximum context length of %d", context);
    }
    text.count = min_int(text.count, room);
    Span spans[] = {before, text, after};
    return add_passage(reading, engine, spans, COUNT_OF(spans), COUNT_OF(spans), error);
}

static bool encode(const Engine *engine, const char *text, size_t length, TokenList *tokens, Error *error) {
    return tokenizer_encode(engine_tokenizer(engine), text, length, (EncodeOptions){0}, tokens, error);
}

// ---- Embedding

bool reading_add_tokens(Reading *reading, const Engine *engine, const TokenList *tokens, Error *error) {
    return add_between(reading, engine, (Span){0}, span_of(tokens), (Span){0}, error);
}

bool reading_add_text(Reading *reading, const Engine *engine, const char *text, size_t length, Error *error) {
    const Tokenizer *tokenizer = engine_tokenizer(engine);
    int32_t first = tokenizer_wants_bos(tokenizer) ? tokenizer_bos(tokenizer) : TOKEN_NONE;
    int32_t last = tokenizer_closing(tokenizer);
    // The first copies of Qwen3's embedding models do not ask for the token that they are pooled on.
    last = last != TOKEN_NONE ? last : tokenizer_find(tokenizer, "<|endoftext|>");
    TokenList tokens = {0};
    bool added = encode(engine, text, length, &tokens, error) &&
                 add_between(reading, engine, mark(&first), span_of(&tokens), mark(&last), error);
    token_list_free(&tokens);
    return added;
}

// ---- Reranking

// Encodes the text so that none of it can pass for a part of the question, and frees it.
static bool encode_plain(const Engine *engine, Buffer *text, TokenList *tokens, Error *error) {
    TextRange whole = {0, text->length};
    bool encoded = buffer_check(text, error) &&
                   tokenizer_encode(engine_tokenizer(engine), buffer_text(text), text->length,
                                    (EncodeOptions){.plain = &whole, .plain_count = 1}, tokens, error);
    buffer_free(text);
    return encoded;
}

bool reading_set_query(Reading *reading, const Engine *engine, const char *instruction, const char *text,
                       size_t length, Error *error) {
    if (engine_facts(engine)->recipe.is_bert) {
        return instruction == NULL ? encode(engine, text, length, &reading->opening, error)
                                   : error_set(error, ERROR_UNSUPPORTED, "this model takes no 'instruction'");
    }
    if (!encode(engine, JUDGE_OPENING, strlen(JUDGE_OPENING), &reading->opening, error) ||
        !encode(engine, JUDGE_CLOSING, strlen(JUDGE_CLOSING), &reading->closing, error)) {
        return false;
    }
    // The space after the last colon goes with the document, as it would if the two were encoded together.
    Buffer question = {0};
    buffer_printf(&question,
                  "<Instruct>: %s\n<Query>: ", instruction != NULL ? instruction : JUDGE_INSTRUCTION);
    buffer_append(&question, text, length);
    buffer_append_text(&question, "\n<Document>:");
    return encode_plain(engine, &question, &reading->opening, error);
}

// [CLS] query [SEP] document [SEP]. The longer of the two is cut first, as `tokenizers` does it.
static bool add_pair(Reading *reading, const Engine *engine, Span query, Span document, Error *error) {
    if (!check_length(reading, engine, (int64_t)query.count + document.count + 3, error)) {
        return false;
    }
    int room = engine_facts(engine)->context - 3;
    Span *shorter = query.count <= document.count ? &query : &document;
    Span *longer = shorter == &query ? &document : &query;
    shorter->count = min_int(shorter->count, room / 2);
    longer->count = min_int(longer->count, room - shorter->count);
    int32_t first = tokenizer_bos(engine_tokenizer(engine));
    int32_t last = tokenizer_closing(engine_tokenizer(engine));
    Span spans[] = {mark(&first), query, mark(&last), document, mark(&last)};
    return add_passage(reading, engine, spans, COUNT_OF(spans), 3, error);
}

bool reading_add_document(Reading *reading, const Engine *engine, const char *text, size_t length,
                          Error *error) {
    TokenList tokens = {0};
    bool added = false;
    if (engine_facts(engine)->recipe.is_bert) {
        added = encode(engine, text, length, &tokens, error) &&
                add_pair(reading, engine, span_of(&reading->opening), span_of(&tokens), error);
    } else {
        Buffer spaced = {0};
        buffer_append_byte(&spaced, ' ');
        buffer_append(&spaced, text, length);
        added = encode_plain(engine, &spaced, &tokens, error) &&
                add_between(reading, engine, span_of(&reading->opening), span_of(&tokens),
                            span_of(&reading->closing), error);
    }
    token_list_free(&tokens);
    return added;
}

void reading_free(Reading *reading) {
    for (int index = 0; index < reading->count; index++) {
        free(reading->passages[index].tokens);
        free(reading->passages[index].result);
    }
    free(reading->passages);
    token_list_free(&reading->opening);
    token_list_free(&reading->closing);
}
