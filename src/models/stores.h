// What layers remember of a sequence, how much memory that takes, and how it is copied to the host and back.
//
// Pages belong to prefixes, which sequences share. All else belongs to a slot, and together makes its state:
// what must be saved, beside the pages, to go on from one token later.
#pragma once

#include "backend/ops.h"

typedef enum StoreKind {
    STORE_PAGES,    // keys and values: a unit is a page, and page n of every such store holds the same tokens
    STORE_STATES,   // a recurrent state: a unit is a slot
    STORE_RING,     // keys and values within a window: each slot has ring_page_count units to itself
    STORE_BORROWED, // nothing: the layer reads an earlier one's store
} StoreKind;

// What one layer keeps of a sequence.
typedef struct LayerMemory {
    StoreKind kind;
    AttentionShape attention; // for all but STORE_STATES
    int window;               // likewise: tokens further back are never read; 0 if there is no limit
    int lender;               // for STORE_BORROWED: the earlier layer
    DeltaShape delta;         // for STORE_STATES
} LayerMemory;

// For AttentionOp.ring_pages. A window of 0 gives 0.
int ring_page_count(const Backend *backend, int window);

// The layers of a model or of a draft. All is borrowed.
typedef struct StoreSet {
    Backend *backend;
    const LayerMemory *layers;
    int layer_count;
    Store **stores; // [layer]; may be NULL for measuring
} StoreSet;

// In bytes, over all layers.
typedef struct StoreSizes {
    size_t page;
    size_t slot;  // on the device: recurrent states, their tapes, and rings
    size_t state; // the most of a slot that is saved
} StoreSizes;

StoreSizes stores_measure(const StoreSet *set);

// The bytes of the state after `length` tokens: of a ring, only the pages that its window still needs.
size_t stores_state_size(const StoreSet *set, int length);

// The most rows that one run may have: a ring must hold it beside the window.
int stores_longest_run(const StoreSet *set);

// Fills `stores`, which the back end owns. Both counts are at least 1.
bool stores_create(const StoreSet *set, int page_count, int slot_count, Error *error);

// Host memory that is being filled from the device, or else copied to it. `bytes` moves on with each copy.
typedef struct Transfer {
    uint8_t *bytes;
    bool saves;
} Transfer;

// Between steps. A state's tape must be empty.
bool stores_copy_page(const StoreSet *set, int page, Transfer *transfer, Error *error);
bool stores_copy_state(const StoreSet *set, int slot, int length, Transfer *transfer, Error *error);
