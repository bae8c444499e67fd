// A conversation at the terminal, with line editing and history.
#pragma once

#include "cli/talk/talk.h"

// Goes on until the user leaves. The messages that `talk` has already outlast /clear.
bool chat_run(Talk *talk, Error *error);
