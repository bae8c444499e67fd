// Where later prompts will part from this one. Each place is found by rendering such a prompt and comparing.
#include "chat/rendering.h"

#include <string.h>

#include "chat/messages.h"

// No real message begins with it.
#define OTHER_TEXT "\x01"

// How many bytes the present variables' output shares with the prompt; 0 if the template refuses them.
static size_t shared_bytes(const Rendering *rendering) {
    JinjaText other = {0};
    Error refusal;
    const Buffer *text = &rendering->output.text;
    size_t count = 0;
    if (jinja_render(rendering->chat->jinja, rendering->variables, rendering->now, &other, &refusal) &&
        rendering_expand(rendering, &other, &(Expansion){0}, &refusal)) {
        while (count < text->length && count < other.text.length &&
               text->data[count] == other.text.data[count]) {
            count++;
        }
    }
    jinja_text_free(&other);
    return count;
}

// Tokenizes the shorter side of `offset` again, since normalizing keeps bytes from being counted off.
static bool count_tokens_before(const Rendering *rendering, const TokenList *all, size_t offset, int *count,
                                Error *error) {
    size_t length = rendering->output.text.length;
    bool from_front = offset <= length / 2;
    TokenList side = {0};
    bool encoded =
        rendering_encode(rendering, from_front ? 0 : offset, from_front ? offset : length, &side, error);
    int same = 0;
    while (same < side.count && same < all->count &&
           (from_front ? side.ids[same] == all->ids[same]
                       : side.ids[side.count - 1 - same] == all->ids[all->count - 1 - same])) {
        same++;
    }
    // A token that lies across the offset is not shared.
    *count = from_front ? same : all->count - side.count - (same < side.count);
    token_list_free(&side);
    return encoded;
}

// Marks are found from the last to the first.
static bool add_mark_at(const Rendering *rendering, size_t offset, Prompt *prompt, Error *error) {
    int count = 0;
    if (offset > 0 && !count_tokens_before(rendering, &prompt->tokens, offset, &count, error)) {
        return false;
    }
    if (count > 0 && count < (prompt->mark_count > 0 ? prompt->marks[0] : prompt->tokens.count)) {
        memmove(prompt->marks + 1, prompt->marks, (size_t)prompt->mark_count++ * sizeof *prompt->marks);
        prompt->marks[0] = count;
    }
    return true;
}

static bool add_mark(const Rendering *rendering, Prompt *prompt, Error *error) {
    return add_mark_at(rendering, shared_bytes(rendering), prompt, error);
}

// For another question about the same picture.
static bool mark_last_media(const Rendering *rendering, Prompt *prompt, Error *error) {
    const Conversation *conversation = rendering->conversation;
    return !message_has_part(&conversation->messages[conversation->message_count - 1], PART_MEDIUM) ||
           add_mark_at(rendering, rendering->media_end, prompt, error);
}

static bool has_role(const Json *messages, size_t index, Role role) {
    return json_member_is(json_object_array_get_idx(messages, index), "role", role_name(role));
}

static bool replace_content(const Json *messages, size_t index, Error *error) {
    Json *message = json_object_array_get_idx(messages, index);
    return json_adopt(message, "content", json_object_new_string(OTHER_TEXT)) || error_out_of_memory(error);
}

// Leaves the first `kept` messages and another question.
static bool ask_anew(Json *messages, size_t kept, Error *error) {
    if (kept < json_length(messages)) {
        json_object_array_del_idx(messages, kept, json_length(messages) - kept);
    }
    return messages_append(messages, ROLE_USER, OTHER_TEXT, strlen(OTHER_TEXT)) != NULL ||
           error_out_of_memory(error);
}

bool rendering_find_marks(Rendering *rendering, Prompt *prompt, Error *error) {
    Json *messages = json_member(rendering->variables, "messages");
    size_t system_count = 0;
    while (has_role(messages, system_count, ROLE_SYSTEM)) {
        system_count++;
    }
    if (!json_adopt(rendering->variables, "add_generation_prompt", json_object_new_boolean(false))) {
        return error_out_of_memory(error);
    }
    if (!add_mark(rendering, prompt, error) || !mark_last_media(rendering, prompt, error)) {
        return false;
    }
    if (json_length(messages) > system_count + 1 &&
        !(replace_content(messages, json_length(messages) - 1, error) &&
          add_mark(rendering, prompt, error))) {
        return false;
    }
    bool has_tools = json_member(rendering->variables, "tools") != NULL;
    if ((system_count > 0 || has_tools) &&
        !(ask_anew(messages, system_count, error) && add_mark(rendering, prompt, error))) {
        return false;
    }
    return system_count == 0 || !has_tools ||
           (replace_content(messages, 0, error) && add_mark(rendering, prompt, error));
}
