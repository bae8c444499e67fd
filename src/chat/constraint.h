// What a request demands of its reply, as a grammar of all that the model writes: thoughts, text and calls.
#pragma once

#include "chat/conversation.h"
#include "chat/reply.h"
#include "text/grammar.h"

// A request that wants no calls leaves the tools out of its conversation.
typedef enum CallDemand {
    CALLS_OPTIONAL,
    CALLS_REQUIRED,
} CallDemand;

typedef enum AnswerDemand {
    ANSWER_FREE,
    ANSWER_OBJECT, // any JSON object
    ANSWER_SCHEMA,
} AnswerDemand;

// Zeroed, it demands only that calls of tools marked `strict` fit their schemas. The pointers are borrowed.
typedef struct Demands {
    AnswerDemand answer;
    const Json *schema;
    CallDemand calls;
    const char *tool;    // if calls are required: NULL, or the one tool, which is then called once
    const Json *allowed; // NULL, or an array that names the only tools to call, each as `tool_choice` would
} Demands;

// The name in OpenAI's reference to a tool, in either of its forms; or NULL.
const char *tool_reference_name(const Json *reference);

// Sets `*grammar`, which the caller owns, or leaves it NULL if the reply is free.
bool constraint_build(const Demands *demands, const Conversation *conversation, ReplyForm form,
                      TokenIndex *index, Grammar **grammar, Error *error);
