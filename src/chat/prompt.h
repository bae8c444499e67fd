// From a conversation to what the model reads.
#pragma once

#include "base/buffer.h"
#include "chat/conversation.h"
#include "chat/reply.h"
#include "chat/template.h"
#include "text/tokenizer.h"

typedef struct Prompt {
    Buffer text;
    TokenList tokens; // nothing that the conversation says becomes a special token; BOS is never doubled
    ReplyForm reply;  // for the reply parser
} Prompt;

// Fills `prompt`, which the caller frees whether or not this succeeds. A conversation that the template
// refuses gives ERROR_INVALID, with the template's reason.
//
// A conversation may be read by one thread at a time, because its Json values are counted.
bool prompt_build(const ChatTemplate *template, const Conversation *conversation, Prompt *prompt,
                  Error *error);

void prompt_free(Prompt *prompt);
