#include "chat/template.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/saved_text.h"
#include "chat/traits.h"

#define GGUF_TEMPLATE_KEY "tokenizer.chat_template"

static bool mentions(const char *source, size_t length, const char *word) {
    return memmem(source, length, word, strlen(word)) != NULL;
}

// Qwen's templates refuse a system message that is not the first, and coding agents send one after most tool
// results. Moving it to the top would void the cache, and so would making it a user's turn, which drops the
// thinking before it. So the refusal is replaced by the turn itself; every other prompt stays as it was.
static void allow_late_system(const char *source, size_t length, Buffer *patched) {
    static const char REFUSAL[] = "raise_exception('System message must be at the beginning.')";
    static const char TURN[] = "'<|im_start|>system\\n' ~ (message.content | trim) ~ '<|im_end|>\\n'";
    const char *found = memmem(source, length, REFUSAL, strlen(REFUSAL));
    if (found == NULL || !mentions(source, length, "<|im_start|>system")) {
        buffer_append(patched, source, length);
        return;
    }
    size_t end = (size_t)(found - source) + strlen(REFUSAL);
    buffer_append(patched, source, (size_t)(found - source));
    buffer_append_text(patched, TURN);
    buffer_append(patched, source + end, length - end);
}

ChatTemplate *chat_template_parse(const char *source, size_t length, const Tokenizer *tokenizer,
                                  Error *error) {
    ChatTemplate *chat = memory_allocate(1, sizeof *chat, error);
    if (chat == NULL) {
        return NULL;
    }
    Buffer patched = {0};
    allow_late_system(source, length, &patched);
    chat->tokenizer = tokenizer;
    chat->traits.style = mentions(source, length, "<channel|>") ? STYLE_CHANNEL : STYLE_THINK;
    chat->traits.thinks = chat->traits.style == STYLE_CHANNEL || mentions(source, length, "think>");
    chat->jinja = buffer_check(&patched, error) ? jinja_parse(patched.data, patched.length, error) : NULL;
    buffer_free(&patched);
    if (chat->jinja == NULL || !traits_discover(chat, error)) {
        error_prefix(error, "the chat template");
        chat_template_free(chat);
        return NULL;
    }
    return chat;
}

void chat_template_free(ChatTemplate *chat) {
    if (chat != NULL) {
        jinja_free(chat->jinja);
        free(chat);
    }
}

// Older files hold a list of named templates.
static const char *default_template(const Json *settings) {
    const Json *named = json_member(settings, "chat_template");
    for (size_t i = 0; i < json_length(named); i++) {
        const Json *entry = json_object_array_get_idx(named, i);
        if (json_member_is(entry, "name", "default")) {
            return json_member_text(entry, "template");
        }
    }
    return json_member_text(settings, "chat_template");
}

// Leaves `source` empty if the file is absent or holds no template.
static bool read_source(const char *path, Buffer *source, Error *error) {
    if (!path_exists(path)) {
        return true;
    }
    if (!text_ends_with(path, ".json")) {
        return saved_text_read(path, source, error);
    }
    Json *settings = json_read_object(path, error);
    if (settings == NULL) {
        return false;
    }
    const char *text = default_template(settings);
    buffer_append_text(source, text != NULL ? text : "");
    json_object_put(settings);
    return buffer_check(source, error);
}

static ChatTemplate *parse_from(const char *path, const char *source, size_t length,
                                const Tokenizer *tokenizer, Error *error) {
    if (length == 0) {
        error_set(error, ERROR_NOT_FOUND, "%s: the model has no chat template", path);
        return NULL;
    }
    ChatTemplate *chat = chat_template_parse(source, length, tokenizer, error);
    if (chat == NULL) {
        error_prefix(error, "%s", path);
    }
    return chat;
}

ChatTemplate *chat_template_load_folder(const char *folder, const Tokenizer *tokenizer, Error *error) {
    static const char *const FILES[] = {"chat_template.jinja", "chat_template.json", "tokenizer_config.json"};
    Buffer source = {0};
    char *path = NULL;
    bool readable = true;
    for (size_t i = 0; i < COUNT_OF(FILES) && readable && source.length == 0; i++) {
        free(path);
        path = text_format(error, "%s/%s", folder, FILES[i]);
        readable = path != NULL && read_source(path, &source, error);
    }
    ChatTemplate *chat = NULL;
    if (readable) {
        chat = parse_from(source.length > 0 ? path : folder, source.data, source.length, tokenizer, error);
    }
    free(path);
    buffer_free(&source);
    return chat;
}

ChatTemplate *chat_template_load(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Error *error) {
    const Metadata *metadata = checkpoint_metadata(checkpoint);
    if (metadata == NULL) {
        return chat_template_load_folder(checkpoint_folder(checkpoint), tokenizer, error);
    }
    const char *path = checkpoint_path(checkpoint);
    const char *source =
        metadata_has(metadata, GGUF_TEMPLATE_KEY) ? metadata_text(metadata, GGUF_TEMPLATE_KEY, error) : "";
    if (source == NULL) {
        error_prefix(error, "%s", path);
        return NULL;
    }
    return parse_from(path, source, strlen(source), tokenizer, error);
}
