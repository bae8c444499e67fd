// Prompt lookup: what followed the last tokens the last time that they came, anywhere in the sequence.
#pragma once

#include "engine/draft/drafter.h"

// Up to `most` guesses at what follows the `length` tokens.
Draft lookup_guesses(const int32_t *tokens, int length, int most);

// The same as a drafter. It keeps nothing and owns nothing.
Drafter lookup_drafter(void);
