#include "text/grammar/index.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "text/grammar/term.h"

enum {
    LONGEST_TOKEN = 512 // bytes; the tree is walked by recursion, and a longer token can be spelt in parts
};

typedef struct Entry {
    const char *bytes;
    int length;
    int32_t token;
    bool odd;
} Entry;

typedef struct Builder {
    const TokenIndex *index;
    Entry *entries;
    Branch *branches;
    int branch_count;
} Builder;

TokenIndex *token_index_create(const Tokenizer *tokenizer, int width, Error *error) {
    TokenIndex *index = memory_allocate(1, sizeof *index, error);
    if (index != NULL) {
        index->tokenizer = tokenizer;
        index->width = width;
        index->words = (size_t)divide_up(width, 32);
        pthread_mutex_init(&index->lock, NULL);
    }
    return index;
}

static void free_arrays(TokenIndex *index) {
    free(index->sorted);
    free(index->characters);
    free(index->branches);
    free(index->holding);
    free(index->fitting);
}

void token_index_free(TokenIndex *index) {
    if (index != NULL) {
        free_arrays(index);
        pthread_mutex_destroy(&index->lock);
        free(index);
    }
}

bool token_is_text(const TokenIndex *index, int32_t token) {
    // Replies are parsed by these, and some vocabularies mark them as special.
    static const char *const TAGS[] = {"<think>",      "</think>",     "<tool_call>",
                                       "</tool_call>", "<|channel>",   "<channel|>",
                                       "<|tool_call>", "<tool_call|>", "<|\"|>"};
    size_t length = 0;
    const char *bytes = tokenizer_bytes(index->tokenizer, token, &length);
    bool is_text = !tokenizer_is_special(index->tokenizer, token);
    for (size_t i = 0; i < COUNT_OF(TAGS) && !is_text; i++) {
        is_text = strcmp(bytes, TAGS[i]) == 0;
    }
    return is_text && length > 0 && length <= LONGEST_TOKEN && !tokenizer_is_end(index->tokenizer, token);
}

static int compare_entries(const void *first_entry, const void *second_entry) {
    const Entry *first = first_entry;
    const Entry *second = second_entry;
    int order = memcmp(first->bytes, second->bytes, (size_t)min_int(first->length, second->length));
    return order != 0 ? order : first->length - second->length;
}

static void lay_out_symbols(int32_t *starts) {
    static const int32_t CONTROLS[] = {0, '\t', '\n', '\v', '\r', '\r' + 1};
    // Beside the scripts, the characters that `\s` takes and `.` does not are kept apart from their
    // neighbours.
    static const int32_t WIDE[] = {0x80,   0xa1,   0x250,  0x370,  0x400,  0x530,  0x600,  0x700,  0x1680,
                                   0x1681, 0x2000, 0x2060, 0x3000, 0x3001, 0x3040, 0x30a0, 0x3100, 0x4e00,
                                   0x9fa6, 0xa000, 0xac00, 0xd7a4, 0xfeff, 0xff00, 0x10000};
    _Static_assert(1 + COUNT_OF(CONTROLS) + (0x80 - ' ') + COUNT_OF(WIDE) == SYMBOL_COUNT,
                   "a symbol for each");
    memcpy(starts + 1, CONTROLS, sizeof CONTROLS);
    starts += 1 + COUNT_OF(CONTROLS);
    for (int32_t character = ' '; character < 0x80; character++) {
        *starts++ = character;
    }
    memcpy(starts, WIDE, sizeof WIDE);
    starts[COUNT_OF(WIDE)] = LAST_CHARACTER + 1;
}

// Of the character that ends with the byte at `last`.
static int symbol_ending_at(const TokenIndex *index, const char *bytes, int last) {
    int first = last;
    while (first > 0 && last - first < 3 && (bytes[first] & 0xc0) == 0x80) {
        first--;
    }
    size_t size = (size_t)(last - first) + 1;
    int32_t character = 0;
    if (utf8_decode(bytes + first, size, &character) != size) {
        return SYMBOL_ODD;
    }
    int symbol = 0;
    for (int stride = SYMBOL_COUNT / 2; stride > 0; stride /= 2) {
        symbol += index->starts[symbol + stride] <= character ? stride : 0;
    }
    return symbol;
}

static void record_entry(TokenIndex *index, Entry *entry, int place) {
    int characters = 0;
    Symbols seen = {0};
    for (int i = 0; i < entry->length; i++) {
        int symbol = symbol_ending_at(index, entry->bytes, i);
        if (symbol != SYMBOL_ODD) {
            characters++;
            index->weights[symbol] += !symbols_hold(seen, symbol);
            symbols_add(&seen, symbol);
            mask_allow(index->holding + index->words * (size_t)(SYMBOL_COUNT + symbol), entry->token);
        }
    }
    entry->odd = characters > LONGEST_RUN || !utf8_is_valid(entry->bytes, (size_t)entry->length);
    index->sorted[place] = entry->token;
    if (!entry->odd) {
        index->characters[place] = (uint8_t)characters;
        mask_allow(index->fitting + index->words * (size_t)characters, entry->token);
    }
}

// Gives a branch, whose tokens agree in `depth` bytes, its children and their symbols.
static void grow(Builder *builder, Branch *branch, int depth) {
    const Entry *entries = builder->entries;
    int at = branch->first;
    for (; at < branch->end && entries[at].length == depth; at++) {
        branch->symbols.bits[0] |= (uint64_t)entries[at].odd << SYMBOL_ODD;
    }
    branch->children = builder->branch_count;
    while (at < branch->end) {
        Branch *child = &builder->branches[builder->branch_count++];
        *child = (Branch){.first = at, .byte = (uint8_t)entries[at].bytes[depth]};
        while (at < branch->end && (uint8_t)entries[at].bytes[depth] == child->byte) {
            at++;
        }
        child->end = at;
        child->symbol = (uint8_t)symbol_ending_at(builder->index, entries[child->first].bytes, depth);
        if (child->symbol != SYMBOL_ODD) {
            symbols_add(&child->symbols, child->symbol);
        }
        branch->child_count++;
    }
    for (int i = 0; i < branch->child_count; i++) {
        Branch *child = &builder->branches[branch->children + i];
        grow(builder, child, depth + 1);
        branch->symbols.bits[0] |= child->symbols.bits[0];
        branch->symbols.bits[1] |= child->symbols.bits[1];
    }
}

static size_t count_branches(const Entry *entries, int count) {
    size_t branches = 1;
    for (int i = 0; i < count; i++) {
        int shared = 0;
        while (i > 0 && shared < entries[i - 1].length &&
               entries[i - 1].bytes[shared] == entries[i].bytes[shared]) {
            shared++;
        }
        branches += (size_t)(entries[i].length - shared);
    }
    return branches;
}

// Once all `count` entries have been recorded.
static void sum_up(TokenIndex *index, int count) {
    size_t words = index->words;
    for (int symbol = 0; symbol < SYMBOL_COUNT; symbol++) {
        index->weights[symbol] = 1 + (int)((int64_t)index->weights[symbol] * 1000 / max_int(count, 1));
    }
    for (size_t node = 2 * SYMBOL_COUNT - 1; node > 1; node--) {
        mask_unite(index->holding + node / 2 * words, index->holding + node * words, words);
    }
    for (size_t length = 1; length <= LONGEST_RUN; length++) {
        mask_unite(index->fitting + length * words, index->fitting + (length - 1) * words, words);
    }
}

static bool arrange(TokenIndex *index, Entry *entries, Error *error) {
    int count = 0;
    for (int32_t token = 0; token < min_int(index->width, tokenizer_size(index->tokenizer)); token++) {
        size_t length = 0;
        const char *bytes = tokenizer_bytes(index->tokenizer, token, &length);
        if (token_is_text(index, token)) {
            entries[count++] = (Entry){.bytes = bytes, .length = (int)length, .token = token};
        }
    }
    qsort(entries, (size_t)count, sizeof *entries, compare_entries);
    free_arrays(index); // of an attempt that ran out of memory
    index->sorted = memory_allocate((size_t)count, sizeof(int32_t), error);
    index->characters = memory_allocate((size_t)count, sizeof(uint8_t), error);
    index->branches = memory_allocate(count_branches(entries, count), sizeof(Branch), error);
    index->holding = memory_allocate(index->words * 2 * SYMBOL_COUNT, sizeof(uint32_t), error);
    index->fitting = memory_allocate((LONGEST_RUN + 1) * index->words, sizeof(uint32_t), error);
    if (index->sorted == NULL || index->characters == NULL || index->branches == NULL ||
        index->holding == NULL || index->fitting == NULL) {
        return false;
    }
    lay_out_symbols(index->starts);
    for (int place = 0; place < count; place++) {
        record_entry(index, &entries[place], place);
    }
    sum_up(index, count);
    index->branches[0].end = count;
    grow(&(Builder){index, entries, index->branches, 1}, index->branches, 0);
    return true;
}

bool token_index_prepare(TokenIndex *index, Error *error) {
    pthread_mutex_lock(&index->lock);
    if (!index->prepared) {
        Entry *entries = memory_allocate((size_t)index->width, sizeof *entries, error);
        index->prepared = entries != NULL && arrange(index, entries, error);
        free(entries);
    }
    bool prepared = index->prepared;
    pthread_mutex_unlock(&index->lock);
    return prepared;
}
