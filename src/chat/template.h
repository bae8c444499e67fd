// A model's chat template: where it is found, and what it turns out to accept.
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "text/tokenizer.h"
#include "weights/checkpoint.h"

// Never changes once made, so any number of threads may build prompts from it at once.
typedef struct ChatTemplate ChatTemplate;

// From a GGUF's metadata, or from the files in a safetensors checkpoint's folder. A model without a
// template, which can still complete raw text, gives ERROR_NOT_FOUND.
//
// Each of these three borrows `tokenizer` for the template's life. The caller owns the result.
ChatTemplate *chat_template_load(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Error *error);

// From chat_template.jinja, chat_template.json or tokenizer_config.json: the first that has a template.
ChatTemplate *chat_template_load_folder(const char *folder, const Tokenizer *tokenizer, Error *error);

ChatTemplate *chat_template_parse(const char *source, size_t length, const Tokenizer *tokenizer,
                                  Error *error);

// Takes NULL.
void chat_template_free(ChatTemplate *chat);
