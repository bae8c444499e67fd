#include "engine/cache/tree.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"

enum {
    WARM_SNAPSHOTS = 4, // as many as a turn takes
    WARMING_SLICE = 2 << 20,
};

// The page freed last is taken first, so that memory which was never needed is never touched.
static void free_page(Tree *tree, Page *page) {
    TAILQ_INSERT_HEAD(&tree->free, page, unused);
    tree->free_count++;
}

bool tree_init(Tree *tree, int page_count, int snapshot_count, size_t snapshot_size, Error *error) {
    TAILQ_INIT(&tree->free);
    TAILQ_INIT(&tree->idle);
    TAILQ_INIT(&tree->unsaved);
    tree->page_count = page_count;
    tree->snapshot_count = snapshot_count;
    tree->snapshot_size = snapshot_size;
    tree->pages = memory_allocate((size_t)page_count, sizeof(Page), error);
    tree->snapshots = memory_allocate((size_t)snapshot_count, sizeof(Snapshot), error);
    tree->snapshot_bytes = memory_map((size_t)snapshot_count * snapshot_size, error);
    if (tree->pages == NULL || tree->snapshots == NULL || tree->snapshot_bytes == NULL) {
        return false;
    }
    for (int index = page_count - 1; index >= 0; index--) {
        free_page(tree, &tree->pages[index]);
    }
    for (int index = 0; index < snapshot_count; index++) {
        tree->snapshots[index].bytes = tree->snapshot_bytes + (size_t)index * snapshot_size;
    }
    return true;
}

void tree_free(Tree *tree) {
    free(tree->pages);
    free(tree->snapshots);
    memory_unmap(tree->snapshot_bytes, (size_t)tree->snapshot_count * tree->snapshot_size);
}

Page *tree_child(const Page *parent, const int32_t *tokens) {
    Page *child = NULL;
    LIST_FOREACH (child, &parent->children, siblings) {
        if (memcmp(child->tokens, tokens, sizeof child->tokens) == 0) {
            break;
        }
    }
    return child;
}

void tree_set_copy(Tree *tree, Page *page, DiskCopy copy) {
    if (page->copy == COPY_WANTED) {
        TAILQ_REMOVE(&tree->unsaved, page, unsaved);
    }
    if (copy == COPY_WANTED) {
        TAILQ_INSERT_TAIL(&tree->unsaved, page, unsaved);
    }
    page->copy = copy;
}

// ---- Snapshots ----

static void drop_snapshot(Snapshot *snapshot) {
    LIST_REMOVE(snapshot, siblings);
    snapshot->page = NULL;
    snapshot->last_use = 0;
    snapshot->copy = COPY_NONE;
}

Snapshot *tree_snapshot(const Page *page, const int32_t *tail, int tail_count) {
    Snapshot *snapshot = NULL;
    LIST_FOREACH (snapshot, &page->snapshots, siblings) {
        if (snapshot->tail_count == tail_count &&
            memcmp(snapshot->tail, tail, (size_t)tail_count * sizeof *tail) == 0) {
            break;
        }
    }
    return snapshot;
}

Snapshot *tree_take_snapshot(Tree *tree) {
    Snapshot *oldest = &tree->snapshots[tree->snapshots[0].lent ? 1 : 0];
    for (int index = 1; index < tree->snapshot_count; index++) {
        Snapshot *snapshot = &tree->snapshots[index];
        if (!snapshot->lent && snapshot->last_use < oldest->last_use) {
            oldest = snapshot;
        }
    }
    if (oldest->page != NULL) {
        drop_snapshot(oldest);
    }
    tree->used_snapshots = max_int(tree->used_snapshots, (int)(oldest - tree->snapshots) + 1);
    return oldest;
}

void tree_hang_snapshot(Tree *tree, Snapshot *snapshot, Page *page, const int32_t *tail, int tail_count) {
    snapshot->page = page;
    snapshot->tail_count = tail_count;
    memcpy(snapshot->tail, tail, (size_t)tail_count * sizeof *tail);
    LIST_INSERT_HEAD(&page->snapshots, snapshot, siblings);
    tree_use_snapshot(tree, snapshot);
}

void tree_use_snapshot(Tree *tree, Snapshot *snapshot) {
    snapshot->last_use = ++tree->clock;
}

bool tree_warm_snapshots(Tree *tree) {
    size_t used = (size_t)tree->used_snapshots * tree->snapshot_size;
    size_t goal =
        (size_t)min_int(tree->used_snapshots + WARM_SNAPSHOTS, tree->snapshot_count) * tree->snapshot_size;
    size_t start = tree->warm_size > used ? tree->warm_size : used;
    tree->warm_size = goal - start > WARMING_SLICE ? start + WARMING_SLICE : goal;
    memset(tree->snapshot_bytes + start, 0, tree->warm_size - start);
    return tree->warm_size < goal;
}

// ---- Trails ----

static void evict_page(Tree *tree) {
    Page *page = TAILQ_FIRST(&tree->idle);
    assert(LIST_EMPTY(&page->children));
    while (!LIST_EMPTY(&page->snapshots)) {
        drop_snapshot(LIST_FIRST(&page->snapshots));
    }
    tree_set_copy(tree, page, COPY_NONE);
    LIST_REMOVE(page, siblings);
    TAILQ_REMOVE(&tree->idle, page, unused);
    tree->idle_count--;
    free_page(tree, page);
}

static void use_page(Tree *tree, Page *page) {
    if (page->users++ == 0) {
        TAILQ_REMOVE(&tree->idle, page, unused);
        tree->idle_count--;
        tree->taken_count++;
    }
}

int tree_spare_pages(const Tree *tree, const Page *tip, int length) {
    while (tip->end > 0 && tip->users == 0) {
        tip = tip->parent;
    }
    return tree->free_count + tree->idle_count - divide_up(length - tip->end, PAGE_TOKENS);
}

void trail_start(Tree *tree, Trail *trail, Page *tip) {
    trail->tip = tip;
    trail->count = tip->end / PAGE_TOKENS;
    for (Page *page = tip; page->end > 0; page = page->parent) {
        use_page(tree, page);
        trail->pages[page->end / PAGE_TOKENS - 1] = tree_page_number(tree, page);
    }
}

bool trail_extend(Tree *tree, Trail *trail, int length) {
    while (trail->count * PAGE_TOKENS < length) {
        if (tree->free_count + tree->idle_count == 0) {
            return false;
        }
        if (tree->free_count == 0) {
            evict_page(tree);
        }
        Page *page = TAILQ_FIRST(&tree->free);
        TAILQ_REMOVE(&tree->free, page, unused);
        tree->free_count--;
        tree->taken_count++;
        trail->pages[trail->count++] = tree_page_number(tree, page);
    }
    return true;
}

void trail_share(Tree *tree, Trail *trail, const int32_t *tokens) {
    Page *parent = trail->tip;
    int32_t *number = &trail->pages[parent->end / PAGE_TOKENS];
    Page *page = &tree->pages[*number];
    Page *twin = tree_child(parent, tokens);
    if (twin != NULL) {
        free_page(tree, page);
        tree->taken_count--;
        use_page(tree, twin);
        *number = tree_page_number(tree, twin);
        trail->tip = twin;
        return;
    }
    *page = (Page){
        .end = parent->end + PAGE_TOKENS,
        .key = prefix_key(parent->key, tokens, PAGE_TOKENS),
        .parent = parent,
        .users = 1,
    };
    memcpy(page->tokens, tokens, sizeof page->tokens);
    LIST_INSERT_HEAD(&parent->children, page, siblings);
    trail->tip = page;
}

void trail_end(Tree *tree, Trail *trail) {
    while (trail->count > trail->tip->end / PAGE_TOKENS) {
        free_page(tree, &tree->pages[trail->pages[--trail->count]]);
        tree->taken_count--;
    }
    for (Page *page = trail->tip; page->end > 0; page = page->parent) {
        if (--page->users == 0) {
            TAILQ_INSERT_TAIL(&tree->idle, page, unused);
            tree->idle_count++;
            tree->taken_count--;
        }
    }
    trail->count = 0;
    trail->tip = &tree->root;
}
