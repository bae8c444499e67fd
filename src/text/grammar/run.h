// Runs: what lets a mask judge most tokens without reading them. Private to this folder.
#pragma once

#include "text/grammar/index.h"
#include "text/grammar/term.h"

// A text of these symbols alone may follow `term` if it has at most `length` characters, and else may not. Of
// texts beyond LONGEST_RUN it says nothing.
typedef struct Run {
    Term term;
    int length;
    Symbols symbols;
} Run;

// It has no symbols if there is none worth having.
Run run_find(Grammar *grammar, Term term);
