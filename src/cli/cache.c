// `dunlin cache`: what is kept on disk. It may run beside servers that use the same folder.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/home.h"
#include "cli/verbs.h"
#include "engine/cache/shelf.h"
#include "engine/plan.h"

static int compare_spaces(const void *first, const void *second) {
    uint64_t one = ((const ShelfItem *)first)->space;
    uint64_t other = ((const ShelfItem *)second)->space;
    return (one > other) - (one < other);
}

static void print_age(int64_t stamp) {
    long long minutes = (clock_wall_nanoseconds() - stamp) / 60000000000;
    if (minutes < 1) {
        printf("just now\n");
    } else if (minutes < 120) {
        printf("%lld min ago\n", minutes);
    } else if (minutes < (long long)48 * 60) {
        printf("%lld hours ago\n", minutes / 60);
    } else {
        printf("%lld days ago\n", minutes / 60 / 24);
    }
}

// One row for the items of one space. Returns their size.
static size_t print_space(const Shelf *shelf, const ShelfItem *items, size_t count) {
    char label[ENTRY_LABEL_SIZE] = "(unreadable)";
    bool labelled = false;
    size_t counts[ENTRY_KIND_COUNT] = {0};
    size_t size = 0;
    int64_t newest = 0;
    for (const ShelfItem *item = items; item < items + count; item++) {
        labelled = labelled || shelf_read_label(shelf, &item->name, label);
        counts[item->kind]++;
        size += item->size;
        newest = item->stamp > newest ? item->stamp : newest;
    }
    if (counts[ENTRY_WEIGHTS] < count) {
        printf("%-40s %10zu %7zu %8s  ", label, counts[ENTRY_PAGE] * PAGE_TOKENS, counts[ENTRY_STATE],
               spell_size(size).text);
        print_age(newest);
    }
    return size;
}

static bool print_prompts(const Shelf *shelf, Error *error) {
    Buffer list = {0};
    bool listed = shelf_list(shelf, &list, error);
    ShelfItem *items = (ShelfItem *)list.data;
    size_t count = listed ? list.length / sizeof *items : 0;
    size_t total = 0;
    if (count > 0) {
        qsort(items, count, sizeof *items, compare_spaces);
        printf("%-40s %10s %7s %8s  %s\n", "MODEL", "TOKENS", "STATES", "SIZE", "USED");
    }
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && items[end].space == items[first].space) {
            end++;
        }
        total += print_space(shelf, items + first, end - first);
    }
    if (listed) {
        printf("%sPrompts: %s in %s\n", count > 0 ? "\n" : "", spell_size(total).text, shelf->path);
    }
    buffer_free(&list);
    return listed;
}

// Sums up, and perhaps removes, the copies that --quant keeps. A running model goes on with its mapping.
static bool visit_copies(const char *folder, bool removes, Error *error) {
    DIR *listing = opendir(folder);
    if (listing == NULL) {
        return errno == ENOENT || error_from_errno(error, "%s", folder);
    }
    bool sound = true;
    int count = 0;
    size_t size = 0;
    for (const struct dirent *file = readdir(listing); sound && file != NULL; file = readdir(listing)) {
        struct stat status;
        if ((text_ends_with(file->d_name, "-q8.gguf") || text_ends_with(file->d_name, "-q4.gguf")) &&
            fstatat(dirfd(listing), file->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
            count++;
            size += (size_t)status.st_size;
            sound = !removes || unlinkat(dirfd(listing), file->d_name, 0) == 0 ||
                    error_from_errno(error, "%s/%s", folder, file->d_name);
        }
    }
    closedir(listing);
    if (count > 0 && !removes) {
        printf("Quantized weights: %s for %d %s\n", spell_size(size).text, count,
               count == 1 ? "model" : "models");
    }
    return sound;
}

static bool run_cache(void *options, Operands *operands, Error *error) {
    (void)options;
    const char *action = operands_take(operands);
    if (action != NULL && strcmp(action, "clear") != 0) {
        return error_set(error, ERROR_INVALID, "'%s' is not something to do to the cache: try 'clear'",
                         action);
    }
    char *folder = operands_end(operands, error) ? home_path("cache", error) : NULL;
    Shelf shelf = {0};
    bool sound = folder != NULL && shelf_init(&shelf, folder, 0, error) &&
                 (action == NULL || (shelf_clear(&shelf, error) && visit_copies(folder, true, error))) &&
                 print_prompts(&shelf, error) && visit_copies(folder, false, error);
    shelf_free(&shelf);
    free(folder);
    return sound;
}

const Verb cache_verb = {
    .name = "cache",
    .operands = "[clear]",
    .summary = "Show the prompts and quantized weights kept on disk, or remove them.",
    .groups = (const FlagGroup[]){{0}},
    .options_size = 1,
    .run = run_cache,
};
