#include "base/utf8.h"

#include <utf8proc.h>

enum {
    LONGEST_CHARACTER = 4,
    REPLACEMENT_CHARACTER = 0xfffd
};

size_t utf8_decode(const char *text, size_t length, int32_t *code_point) {
    size_t visible = length < LONGEST_CHARACTER ? length : LONGEST_CHARACTER;
    utf8proc_ssize_t size =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)visible, code_point);
    return size > 0 ? (size_t)size : 0;
}

bool utf8_is_valid(const char *text, size_t length) {
    size_t at = 0;
    while (at < length) {
        int32_t code_point = 0;
        size_t size = (unsigned char)text[at] < 0x80 ? 1 : utf8_decode(text + at, length - at, &code_point);
        if (size == 0) {
            return false;
        }
        at += size;
    }
    return true;
}

size_t utf8_unfinished_tail(const char *text, size_t length) {
    for (size_t tail = 1; tail < LONGEST_CHARACTER && tail <= length; tail++) {
        unsigned char byte = (unsigned char)text[length - tail];
        bool is_continuation = (byte & 0xc0) == 0x80;
        if (!is_continuation) {
            return (size_t)utf8proc_utf8class[byte] > tail ? tail : 0;
        }
    }
    return 0;
}

void utf8_append_repaired(Buffer *buffer, const char *text, size_t length) {
    size_t at = 0;
    while (at < length) {
        int32_t code_point = 0;
        size_t size = utf8_decode(text + at, length - at, &code_point);
        utf8_append_code_point(buffer, size > 0 ? code_point : REPLACEMENT_CHARACTER);
        at += size > 0 ? size : 1;
    }
}

void utf8_append_code_point(Buffer *buffer, int32_t code_point) {
    utf8proc_uint8_t bytes[LONGEST_CHARACTER];
    buffer_append(buffer, bytes, (size_t)utf8proc_encode_char(code_point, bytes));
}
