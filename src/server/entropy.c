#include "server/entropy.h"

#include <sys/random.h>

bool entropy_fill(void *bytes, size_t size, Error *error) {
    return getentropy(bytes, size) == 0 || error_from_errno(error, "cannot get random bytes");
}

bool entropy_fill_text(char *text, size_t size, Error *error) {
    if (!entropy_fill(text, size, error)) {
        return false;
    }
    for (size_t i = 0; i < size; i++) {
        text[i] = "0123456789abcdef"[text[i] & 15];
    }
    text[size - 1] = '\0';
    return true;
}
