#include "text/grammar/index.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "base/utf8.h"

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

static int symbol_of(uint8_t byte) {
    return byte >= 0x80 ? SYMBOL_WIDE : byte == SYMBOL_WIDE ? SYMBOL_ODD : byte;
}

static void record_entry(TokenIndex *index, Entry *entry, int place) {
    int characters = 0;
    for (int i = 0; i < entry->length; i++) {
        characters += (entry->bytes[i] & 0xc0) != 0x80;
        mask_allow(index->holding + index->words * (size_t)symbol_of((uint8_t)entry->bytes[i]), entry->token);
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
        symbols_add(&child->symbols, symbol_of(child->byte));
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
    index->holding = memory_allocate(SYMBOL_COUNT * index->words, sizeof(uint32_t), error);
    index->fitting = memory_allocate((LONGEST_RUN + 1) * index->words, sizeof(uint32_t), error);
    if (index->sorted == NULL || index->characters == NULL || index->branches == NULL ||
        index->holding == NULL || index->fitting == NULL) {
        return false;
    }
    for (int place = 0; place < count; place++) {
        record_entry(index, &entries[place], place);
    }
    for (size_t word = 0; word < LONGEST_RUN * index->words; word++) {
        index->fitting[word + index->words] |= index->fitting[word];
    }
    index->branches[0].end = count;
    grow(&(Builder){entries, index->branches, 1}, index->branches, 0);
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
