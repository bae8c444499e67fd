// Prompt lookup: what followed the last tokens the last time that they came, anywhere in the sequence.
#pragma once

#include "engine/draft/drafter.h"

// It keeps nothing and owns nothing.
Drafter lookup_drafter(void);
