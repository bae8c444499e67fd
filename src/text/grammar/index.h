// The inside of a TokenIndex: a tree of the tokens' bytes, and masks by what tokens hold. Private to this
// folder.
#pragma once

#include <pthread.h>

#include "text/grammar.h"

// A symbol is a range of characters that schemas seldom tell apart: a printable ASCII character, a few
// control characters, or a script. But for the first, they ascend and leave none out.
enum {
    SYMBOL_ODD = 0, // a part of a character, or being longer than LONGEST_RUN
    SYMBOL_COUNT = 128,
    LONGEST_RUN = 32, // characters
};

typedef struct Symbols {
    uint64_t bits[2];
} Symbols;

static inline void symbols_add(Symbols *symbols, int symbol) {
    symbols->bits[symbol / 64] |= UINT64_C(1) << symbol % 64;
}

static inline bool symbols_hold(Symbols symbols, int symbol) {
    return symbols.bits[symbol / 64] >> symbol % 64 & 1;
}

static inline bool symbols_within(Symbols some, Symbols all) {
    return ((some.bits[0] & ~all.bits[0]) | (some.bits[1] & ~all.bits[1])) == 0;
}

// One byte of the tokens [first, end) in the sorted order, which agree up to and including it.
typedef struct Branch {
    Symbols symbols; // of those tokens, from the character that holds this byte on
    int32_t first;
    int32_t end;
    int32_t children; // they are neighbours, and ascend
    uint16_t child_count;
    uint8_t byte;
    uint8_t symbol; // of the character that this byte ends, or SYMBOL_ODD
} Branch;

// Owns its arrays, which never change once it is prepared.
struct TokenIndex {
    const Tokenizer *tokenizer;
    int width;
    size_t words; // in a mask
    pthread_mutex_t lock;
    bool prepared;

    int32_t starts[SYMBOL_COUNT + 1]; // each symbol's first character
    int weights[SYMBOL_COUNT];        // of a thousand tokens, how many hold it; at least 1
    int32_t *sorted;                  // the tokens that are text, by their bytes
    uint8_t *characters;              // how many each of those has, unless it is odd
    Branch *branches;                 // the root comes first
    // A tree of masks. At SYMBOL_COUNT + s, the tokens that hold symbol s; at any lower n, those of 2n and 2n
    // + 1.
    uint32_t *holding;
    uint32_t *fitting; // for each count up to LONGEST_RUN, a mask of the tokens of no more characters
};

bool token_index_prepare(TokenIndex *index, Error *error);

// Whether a token stands for its bytes. Control tokens do not, and no grammar allows them.
bool token_is_text(const TokenIndex *index, int32_t token);

static inline void mask_allow(uint32_t *mask, int32_t token) {
    mask[(uint32_t)token / 32] |= UINT32_C(1) << (uint32_t)token % 32;
}

static inline void mask_unite(uint32_t *restrict mask, const uint32_t *restrict other, size_t words) {
    size_t word = 0;
    // A fixed count is what makes compilers use vectors at -O2.
    for (; word + 8 <= words; word += 8) {
        for (size_t i = 0; i < 8; i++) {
            mask[word + i] |= other[word + i];
        }
    }
    for (; word < words; word++) {
        mask[word] |= other[word];
    }
}
