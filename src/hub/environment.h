// The settings that all Hugging Face clients read from the environment.
#pragma once

#include "base/error.h"

// The variable's value, or NULL if it is unset or empty.
const char *environment_text(const char *variable);

// The cache's folder, which need not exist. The caller frees it.
char *environment_cache(Error *error);

// HF_TOKEN, or else the token that `hf auth login` stored, or else "". The caller frees it.
char *environment_token(Error *error);

bool environment_is_offline(void);
