// Unicode's normal forms. utf8proc decomposes and composes; the marks are sorted here, because its own sort
// is quadratic in a long run of them.
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "text/tokenizer_internal.h"

enum {
    LONGEST_DECOMPOSITION = 18,
    // It combines with nothing, yet utf8proc 2.8 lets a Hangul syllable swallow it.
    JUNGSEONG_O_YAE = 0x11a7,
};

static int combining_class(int32_t code_point) {
    return utf8proc_get_property(code_point)->combining_class;
}

// A counting sort, which keeps marks of one class in their order.
static bool sort_marks(int32_t *marks, size_t count, Error *error) {
    int32_t *sorted = memory_allocate(count, sizeof *sorted, error);
    if (sorted == NULL) {
        return false;
    }
    size_t starts[257] = {0};
    for (size_t index = 0; index < count; index++) {
        starts[combining_class(marks[index]) + 1]++;
    }
    for (int index = 1; index < 256; index++) {
        starts[index] += starts[index - 1];
    }
    for (size_t index = 0; index < count; index++) {
        sorted[starts[combining_class(marks[index])]++] = marks[index];
    }
    memcpy(marks, sorted, count * sizeof *marks);
    free(sorted);
    return true;
}

static bool order_marks(int32_t *points, size_t count, Error *error) {
    for (size_t start = 0; start < count;) {
        size_t end = start;
        bool ordered = true;
        for (; end < count && combining_class(points[end]) != 0; end++) {
            ordered &= end == start || combining_class(points[end - 1]) <= combining_class(points[end]);
        }
        if (!ordered && !sort_marks(points + start, end - start, error)) {
            return false;
        }
        start = end + 1;
    }
    return true;
}

// Orders, composes and appends the decomposed code points in `pending`, and empties it.
static bool flush(Buffer *pending, utf8proc_option_t options, Buffer *normal, Error *error) {
    int32_t *points = (int32_t *)pending->data;
    size_t count = pending->length / sizeof *points;
    if (count == 0) {
        return buffer_check(pending, error);
    }
    if (!buffer_check(pending, error) || !order_marks(points, count, error)) {
        return false;
    }
    utf8proc_ssize_t kept = utf8proc_normalize_utf32(points, (utf8proc_ssize_t)count, options);
    for (utf8proc_ssize_t index = 0; index < kept; index++) {
        utf8_append_code_point(normal, points[index]);
    }
    buffer_truncate(pending, 0);
    return true;
}

// The ASCII at the start of `text` that nothing can change: all but a character that a mark may follow.
static size_t settled_prefix(const char *text, size_t length) {
    size_t count = 0;
    while (count < length && (uint8_t)text[count] < 0x80) {
        count++;
    }
    return count > 0 && count < length ? count - 1 : count;
}

bool normalize_text(Normalizer normalizer, const char *text, size_t length, Buffer *normal, Error *error) {
    bool composes = normalizer == NORMALIZER_NFC || normalizer == NORMALIZER_NFKC;
    bool folds = normalizer == NORMALIZER_NFKC || normalizer == NORMALIZER_NFKD;
    utf8proc_option_t options =
        UTF8PROC_STABLE | (composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (folds ? UTF8PROC_COMPAT : 0);
    Buffer pending = {0};
    bool fine = true;
    for (size_t at = 0; fine && at < length;) {
        size_t settled = settled_prefix(text + at, length - at);
        if (settled > 0) {
            fine = flush(&pending, options, normal, error);
            buffer_append(normal, text + at, settled);
            at += settled;
            continue;
        }
        int32_t code_point = 0;
        at += utf8_decode(text + at, length - at, &code_point);
        fine = code_point != JUNGSEONG_O_YAE || flush(&pending, options, normal, error);
        int32_t parts[LONGEST_DECOMPOSITION];
        int boundary = 0;
        utf8proc_ssize_t count =
            utf8proc_decompose_char(code_point, parts, LONGEST_DECOMPOSITION, options, &boundary);
        buffer_append(&pending, parts, (size_t)count * sizeof *parts);
    }
    fine = fine && flush(&pending, options, normal, error) && buffer_check(normal, error);
    buffer_free(&pending);
    return fine;
}
