// Who holds which page: the bookkeeping of the cache in memory. It touches no device and no disk.
//
// A full page never changes again, and joins a tree in which each path from the root spells a prefix:
//
//     root -- [system] -- [system] -+- [turn 1] -- [turn 2] *
//                           *       +- [another conversation] *        * a snapshot
//
// A snapshot holds what pages cannot: the recurrent states and windows at one token, and the page that was
// being filled. It hangs from the last full page before that token.
//
// A page is free, or private to one sequence, or in the tree. A sequence uses a whole path and lets go of it
// from the tip, so the page that has been idle longest is always a leaf.
#pragma once

#include <stddef.h>
#include <sys/queue.h>

#include "backend/step.h"
#include "base/error.h"
#include "engine/cache/key.h"

typedef struct Page Page;
typedef struct Snapshot Snapshot;
typedef TAILQ_HEAD(PageQueue, Page) PageQueue;

typedef enum DiskCopy {
    COPY_NONE,
    COPY_WANTED,
    COPY_MADE, // or on its way; the disk may have dropped it since
} DiskCopy;

struct Page {
    int32_t tokens[PAGE_TOKENS];
    int end; // the length of the prefix that ends with this page; 0 for the root
    PrefixKey key;
    Page *parent;
    LIST_HEAD(, Page) children;
    LIST_ENTRY(Page) siblings;
    LIST_HEAD(, Snapshot) snapshots;
    int users;
    TAILQ_ENTRY(Page) unused; // among the free or the idle, if it has no users

    DiskCopy copy;
    int64_t stamp;             // when a request last used it, for the disk's order of eviction
    TAILQ_ENTRY(Page) unsaved; // while its copy is wanted
};

struct Snapshot {
    Page *page; // NULL if it is not in the tree
    int32_t tail[PAGE_TOKENS];
    int tail_count; // below PAGE_TOKENS
    LIST_ENTRY(Snapshot) siblings;
    uint64_t last_use;
    uint8_t *bytes; // the state, then the tail's page if there is a tail

    DiskCopy copy;
    int64_t stamp;
    bool lent; // the disk's thread is reading the bytes
};

// Owns its arrays, and must not be moved.
typedef struct Tree {
    Page root;
    Page *pages; // a page's index is its number in the model's stores
    int page_count;
    PageQueue free;
    int free_count;
    PageQueue idle; // in the tree and without users, the longest idle first
    int idle_count;
    int taken_count; // private, or in the tree and used
    PageQueue unsaved;

    Snapshot *snapshots;
    int snapshot_count;
    uint8_t *snapshot_bytes;
    size_t snapshot_size;
    int used_snapshots; // those from here on have never been taken
    size_t warm_size;   // of snapshot_bytes: what the system has given memory for
    uint64_t clock;
} Tree;

// The pages of one sequence: a path of the tree, then some private ones.
typedef struct Trail {
    int32_t *pages; // borrowed from the sequence, with room for all of it
    int count;
    Page *tip; // the last page of the path; the root if there is none
} Trail;

// The caller frees the zeroed `tree` whether or not this succeeds.
bool tree_init(Tree *tree, int page_count, int snapshot_count, size_t snapshot_size, Error *error);
void tree_free(Tree *tree);

static inline int tree_page_number(const Tree *tree, const Page *page) {
    return (int)(page - tree->pages);
}

// The child that holds exactly these PAGE_TOKENS tokens, or NULL.
Page *tree_child(const Page *parent, const int32_t *tokens);

// How many pages would be left to take if a trail of `length` tokens were started at `tip`. May be negative.
int tree_spare_pages(const Tree *tree, const Page *tip, int length);

void trail_start(Tree *tree, Trail *trail, Page *tip);

// Takes pages, free ones before idle ones, until the trail holds `length` tokens. False if they run out.
bool trail_extend(Tree *tree, Trail *trail, int length);

// Moves the first private page, now filled with these tokens, into the tree, where it is the trail's new tip.
// If the tree has such a page already, the trail takes that one and frees its own.
void trail_share(Tree *tree, Trail *trail, const int32_t *tokens);

void trail_end(Tree *tree, Trail *trail);

// Keeps the queue of unsaved pages in step.
void tree_set_copy(Tree *tree, Page *page, DiskCopy copy);

// The snapshot with exactly this tail, or NULL.
Snapshot *tree_snapshot(const Page *page, const int32_t *tail, int tail_count);

// A snapshot to fill: an empty one, or else the one unused for longest. At most one may be lent meanwhile.
Snapshot *tree_take_snapshot(Tree *tree);
void tree_hang_snapshot(Tree *tree, Snapshot *snapshot, Page *page, const int32_t *tail, int tail_count);
void tree_use_snapshot(Tree *tree, Snapshot *snapshot);

// For idle moments: touches a little more of the memory of the next few snapshots. False if none is left to.
bool tree_warm_snapshots(Tree *tree);
