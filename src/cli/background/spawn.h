// Starting a server that outlives the command that needed it, and the terminal too.
#pragma once

#include <sys/types.h>

#include "cli/words.h"

// Runs the program `words` names, in a session of its own. Repeats what it says on stderr until it closes
// that, as a server does once it is ready. If its last words were a failure, they become the error.
bool spawn_server(const Words *words, pid_t *pid, Error *error);
