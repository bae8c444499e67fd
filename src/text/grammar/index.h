// The inside of a TokenIndex: a tree of the tokens' bytes, and masks by what tokens hold. Private to this
// folder.
#pragma once

#include <pthread.h>

#include "text/grammar.h"

// A symbol is an ASCII character, but for the first two, which stand for more.
enum {
    SYMBOL_ODD = 0,  // those two characters, a part of a character, or being longer than LONGEST_RUN
    SYMBOL_WIDE = 1, // any character beyond ASCII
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
} Branch;

// Owns its arrays, which never change once it is prepared.
struct TokenIndex {
    const Tokenizer *tokenizer;
    int width;
    size_t words; // in a mask
    pthread_mutex_t lock;
    bool prepared;

    int32_t *sorted;     // the tokens that are text, by their bytes
    uint8_t *characters; // how many each of those has, unless it is odd
    Branch *branches;    // the root comes first
    uint32_t *holding;   // for each symbol, a mask of the tokens that hold it
    uint32_t *fitting;   // for each count up to LONGEST_RUN, a mask of the tokens of no more characters
};

bool token_index_prepare(TokenIndex *index, Error *error);

// Whether a token stands for its bytes. Control tokens do not, and no grammar allows them.
bool token_is_text(const TokenIndex *index, int32_t token);

static inline void mask_allow(uint32_t *mask, int32_t token) {
    mask[(uint32_t)token / 32] |= UINT32_C(1) << (uint32_t)token % 32;
}
