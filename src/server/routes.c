#include "server/routes.h"

#include <string.h>

#include "base/numbers.h"

static const Route ROUTES[] = {
    {"POST", "/v1/chat/completions", .dialect = &chat_completions_dialect},
    {"POST", "/v1/completions", .dialect = &completions_dialect},
    {"POST", "/v1/responses", .dialect = &responses_dialect},
    {"POST", "/v1/responses/input_tokens", .dialect = &responses_dialect, .query = query_response_tokens},
    {"POST", "/v1/messages", .dialect = &anthropic_dialect},
    {"POST", "/v1/messages/count_tokens", .dialect = &anthropic_dialect, .query = query_message_tokens},
    {"POST", "/v1/embeddings", .dialect = &chat_completions_dialect, .service = &embeddings_service},
    {"POST", "/v1/rerank", .dialect = &chat_completions_dialect, .service = &rerank_service},
    {"POST", "/v1/audio/transcriptions", .dialect = &chat_completions_dialect,
     .service = &transcriptions_service},
    {"POST", "/v1/audio/translations", .dialect = &chat_completions_dialect,
     .service = &translations_service},
    {"POST", "/v1/images/generations", .dialect = &chat_completions_dialect, .service = &images_service},
    {"POST", "/v1/images", .dialect = &chat_completions_dialect, .service = &images_service},
    {"POST", "/tokenize", .dialect = &chat_completions_dialect, .query = query_tokens, .any_purpose = true},
    {"POST", "/apply-template", .dialect = &chat_completions_dialect, .query = query_prompt},
    {"GET", "/v1/models", .dialect = &chat_completions_dialect, .report = report_models, .lists_disk = true},
    {"GET", "/v1/models/", .dialect = &chat_completions_dialect, .report = report_model, .lists_disk = true},
    {"GET", "/", .dialect = &chat_completions_dialect, .report = report_page, .open = true, .always = true},
    {"GET", "/page/", .dialect = &chat_completions_dialect, .report = report_page, .open = true,
     .always = true},
    {"GET", "/health", .dialect = &chat_completions_dialect, .report = report_health, .open = true},
    {"GET", "/status", .dialect = &chat_completions_dialect, .report = report_status, .always = true},
    {"GET", "/metrics", .dialect = &chat_completions_dialect, .report = report_metrics, .always = true,
     .content_type = "text/plain; version=0.0.4; charset=utf-8"},
};

const Route *route_find(const char *path) {
    for (const Route *route = ROUTES; route < ROUTES + COUNT_OF(ROUTES); route++) {
        if (text_ends_with(route->path + 1, "/") ? text_starts_with(path, route->path)
                                                 : strcmp(path, route->path) == 0) {
            return route;
        }
    }
    return NULL;
}

Purpose route_purpose(const Route *route) {
    return route->service != NULL ? route->service->purpose : PURPOSE_GENERATE;
}

bool route_check_model(const Route *route, const ServedModel *model, Error *error) {
    const PurposeWords *own = purpose_words(engine_facts(model->engine)->recipe.purpose);
    const PurposeWords *needed = purpose_words(route_purpose(route));
    return own == needed || (route->any_purpose && engine_tokenizer(model->engine) != NULL) ||
           error_set(error, ERROR_INVALID, "%.200s is %s, served at %s; this request needs %s", model->name,
                     own->model, own->path, needed->model);
}

bool route_check_request(const Route *route, const AccessRules *access, Exchange *exchange,
                         Refusal *refusal) {
    if (route == NULL) {
        return refusal_set(refusal, STATUS_NOT_FOUND, "unknown_url", "nothing is served at '%.200s'",
                           exchange_path(exchange));
    }
    if (strcmp(exchange_method(exchange), route->method) != 0) {
        exchange_add_header(exchange, "Allow", route->method);
        return refusal_set(refusal, STATUS_WRONG_METHOD, "method_not_allowed", "%s takes %s requests",
                           route->path, route->method);
    }
    return route->open || access_check_key(access, exchange, refusal);
}
