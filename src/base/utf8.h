// UTF-8, for text that may be malformed or cut in the middle of a character.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

// Returns the size of the character at the start of `text`, or 0 if no whole, valid one is there.
size_t utf8_decode(const char *text, size_t length, int32_t *code_point);

bool utf8_is_valid(const char *text, size_t length);

// How many bytes at the end of `text` begin a character that more bytes could complete: 0 to 3.
size_t utf8_unfinished_tail(const char *text, size_t length);

// Appends `text` with U+FFFD in place of each byte that belongs to no valid character.
void utf8_append_repaired(Buffer *buffer, const char *text, size_t length);

void utf8_append_code_point(Buffer *buffer, int32_t code_point);
