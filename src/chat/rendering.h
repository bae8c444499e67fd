// A prompt in the making: a template's variables, and the text that they give. Private to this folder.
#pragma once

#include "chat/prompt.h"
#include "chat/traits.h"

typedef struct Rendering {
    const ChatTemplate *chat;
    Json *variables; // owned
    time_t now;
    JinjaText output;
} Rendering;

// Appends the tokens of the bytes [start, end) of the output. No foreign byte joins a control token.
bool rendering_encode(const Rendering *rendering, size_t start, size_t end, TokenList *tokens, Error *error);

// Sets the marks of a prompt whose tokens are those of the whole output. Spoils `rendering->variables`.
bool rendering_find_marks(Rendering *rendering, Prompt *prompt, Error *error);
