#include "base/lru.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

typedef struct Entry {
    size_t cost;
    size_t key_size;
    max_align_t item[]; // and then the key
} Entry;

struct Lru {
    pthread_mutex_t lock;
    LruRules rules;
    size_t cost;
    int count;
    Entry *entries[]; // the one that was used last comes last
};

Lru *lru_create(LruRules rules, Error *error) {
    Lru *lru = memory_allocate(1, sizeof *lru + (size_t)rules.max_count * sizeof(Entry *), error);
    if (lru != NULL) {
        pthread_mutex_init(&lru->lock, NULL);
        lru->rules = rules;
    }
    return lru;
}

static char *key_of(const Lru *lru, Entry *entry) {
    return (char *)entry->item + lru->rules.item_size;
}

// -1 if there is none.
static int index_of(const Lru *lru, const void *key, size_t key_size) {
    for (int index = lru->count - 1; index >= 0; index--) {
        Entry *entry = lru->entries[index];
        if (entry->key_size == key_size && memcmp(key_of(lru, entry), key, key_size) == 0) {
            return index;
        }
    }
    return -1;
}

static Entry *take_out(Lru *lru, int index) {
    Entry *entry = lru->entries[index];
    lru->count--;
    lru->cost -= entry->cost;
    memmove(lru->entries + index, lru->entries + index + 1, (size_t)(lru->count - index) * sizeof(Entry *));
    return entry;
}

static void put_last(Lru *lru, Entry *entry) {
    lru->entries[lru->count++] = entry;
    lru->cost += entry->cost;
}

static void discard(const Lru *lru, Entry *entry) {
    lru->rules.clear(entry->item);
    free(entry);
}

void lru_free(Lru *lru) {
    if (lru == NULL) {
        return;
    }
    for (int index = 0; index < lru->count; index++) {
        discard(lru, lru->entries[index]);
    }
    pthread_mutex_destroy(&lru->lock);
    free(lru);
}

static void admit(Lru *lru, Entry *entry) {
    if (entry->cost > lru->rules.budget || index_of(lru, key_of(lru, entry), entry->key_size) >= 0) {
        discard(lru, entry);
        return;
    }
    while (lru->count == lru->rules.max_count || lru->cost + entry->cost > lru->rules.budget) {
        discard(lru, take_out(lru, 0));
    }
    put_last(lru, entry);
}

bool lru_put(Lru *lru, const void *key, size_t key_size, void *item, size_t cost, Error *error) {
    Entry *entry = memory_allocate(1, sizeof *entry + lru->rules.item_size + key_size, error);
    if (entry == NULL) {
        lru->rules.clear(item);
        memset(item, 0, lru->rules.item_size);
        return false;
    }
    entry->cost = cost;
    entry->key_size = key_size;
    memcpy(key_of(lru, entry), key, key_size);
    memcpy(entry->item, item, lru->rules.item_size);
    memset(item, 0, lru->rules.item_size);
    pthread_mutex_lock(&lru->lock);
    admit(lru, entry);
    pthread_mutex_unlock(&lru->lock);
    return true;
}

const void *lru_borrow(Lru *lru, const void *key, size_t key_size) {
    pthread_mutex_lock(&lru->lock);
    int index = index_of(lru, key, key_size);
    if (index < 0) {
        pthread_mutex_unlock(&lru->lock);
        return NULL;
    }
    Entry *entry = take_out(lru, index);
    put_last(lru, entry);
    return entry->item;
}

void lru_give_back(Lru *lru) {
    pthread_mutex_unlock(&lru->lock);
}
