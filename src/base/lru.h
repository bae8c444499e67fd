// Items kept in memory under keys, within a budget: those that were used longest ago make way. A search is
// linear, so this suits a thousand items and not a million. Any thread may use it.
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct Lru Lru;

typedef struct LruRules {
    size_t budget; // for the items' costs together
    int max_count;
    size_t item_size;
    void (*clear)(void *item); // frees what an item owns
} LruRules;

// The caller owns the result.
Lru *lru_create(LruRules rules, Error *error);

// Takes NULL.
void lru_free(Lru *lru);

// Takes over the item and leaves it zeroed, after a failure too. One whose key is there already, or that
// costs more than the whole budget, is forgotten at once.
bool lru_put(Lru *lru, const void *key, size_t key_size, void *item, size_t cost, Error *error);

// The item, or NULL. After a result that is not NULL, other threads wait for lru_give_back.
const void *lru_borrow(Lru *lru, const void *key, size_t key_size);
void lru_give_back(Lru *lru);
