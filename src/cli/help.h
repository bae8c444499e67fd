// The verbs' tables, for people: on the terminal, and as a man page.
#pragma once

#include "cli/verbs.h"

void help_print_verbs(void);
void help_print_verb(const Verb *verb);

// dunlin(1), in roff.
void help_print_manual(void);

// What `dunlin` alone shows: this machine, the models that fit it, and what to type next.
bool help_print_welcome(Error *error);

// A line that opens a section, bold where that is allowed.
void help_print_heading(const char *heading);
