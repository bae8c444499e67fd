#include "server/queries.h"

#include "server/fields.h"
#include "server/openai.h"
#include "server/wire.h"

bool query_tokens(const Query *query, Buffer *out, Error *error) {
    static const UnmetField UNMET[] = {{"with_pieces", "false"}, {0}};
    bool add_special = false;
    bool parse_special = true;
    Json *content = field_required(query->body, "content", json_type_string, error);
    if (content == NULL || !fields_refuse_unmet(query->body, UNMET, error) ||
        !field_flag(query->body, "add_special", &add_special, error) ||
        !field_flag(query->body, "parse_special", &parse_special, error)) {
        return false;
    }
    TokenList tokens = {0};
    EncodeOptions options = {.add_bos = add_special, .all_plain = !parse_special};
    bool encoded = tokenizer_encode(engine_tokenizer(query->model->engine), json_object_get_string(content),
                                    (size_t)json_object_get_string_len(content), options, &tokens, error);
    int32_t closing = tokenizer_closing(engine_tokenizer(query->model->engine));
    encoded =
        encoded && (!add_special || closing == TOKEN_NONE || token_list_append(&tokens, closing, error));
    wire_open_object(out, NULL);
    wire_open_array(out, "tokens");
    for (int i = 0; i < tokens.count; i++) {
        wire_integer(out, NULL, tokens.ids[i]);
    }
    wire_close_array(out);
    wire_close_object(out);
    token_list_free(&tokens);
    return encoded;
}

bool query_prompt(const Query *query, Buffer *out, Error *error) {
    Order *order = query->order;
    bool rendered = openai_read_conversation(query->model, query->body, order, error);
    wire_open_object(out, NULL);
    wire_bytes(out, "prompt", buffer_text(&order->prompt.text), order->prompt.text.length);
    wire_close_object(out);
    return rendered;
}

// `object` is what the API calls such an answer, or NULL.
static bool count_tokens(const Query *query, const Dialect *dialect, const char *object, Buffer *out,
                         Error *error) {
    Order *order = query->order;
    bool rendered = dialect->read(query->model, query->body, order, error);
    wire_open_object(out, NULL);
    if (object != NULL) {
        wire_text(out, "object", object);
    }
    wire_integer(out, "input_tokens", order->prompt.tokens.count);
    wire_close_object(out);
    return rendered;
}

bool query_message_tokens(const Query *query, Buffer *out, Error *error) {
    return count_tokens(query, &anthropic_dialect, NULL, out, error);
}

bool query_response_tokens(const Query *query, Buffer *out, Error *error) {
    return count_tokens(query, &responses_dialect, "response.input_tokens", out, error);
}
