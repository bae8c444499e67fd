// Regular expressions in JSON Schema's dialect, which is ECMAScript's, and the formats written in them.
#pragma once

#include "text/grammar/term.h"

// The texts in which the pattern is found. Refuses what it does not know, and says what that is.
bool pattern_compile(Grammar *grammar, const char *pattern, size_t length, Term *term, Error *error);

// The strings of a `format`.
bool format_compile(Grammar *grammar, const char *name, Term *term, Error *error);
