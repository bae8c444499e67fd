// Leading a browser to a server's chat page.
#pragma once

#include "base/buffer.h"

// The key is in the link's fragment, which a browser never sends.
void page_append_link(const char *url, const char *key, Buffer *link);

// Prints the link on stdout, and becomes the program that opens it, if this machine has one.
bool page_open(const char *url, const char *key, Error *error);
