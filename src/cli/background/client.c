#include "cli/background/client.h"

#include <curl/curl.h>
#include <stdlib.h>

#include "server/refusal.h"

enum {
    WAKE_MILLISECONDS = 200,
    STATUS_PATIENCE_SECONDS = 30,
};

typedef struct Transfer {
    const ClientCall *call;
    CURL *easy;
    Buffer *reply;
    Buffer refusal;
} Transfer;

static long status_of(const Transfer *transfer) {
    long status = 0;
    curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t receive(char *bytes, size_t size, size_t count, void *context) {
    Transfer *transfer = context;
    Buffer *target = status_of(transfer) == STATUS_OK ? transfer->reply : &transfer->refusal;
    buffer_append(target, bytes, size * count);
    return target->failed ? 0 : size * count;
}

static void configure(Transfer *transfer, const char *url, const char *key, struct curl_slist *headers) {
    CURL *easy = transfer->easy;
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT, (long)transfer->call->patience);
    curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, key);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    if (transfer->call->body != NULL) {
        curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)transfer->call->body->length);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, transfer->call->body->data);
    }
}

static CURLcode drive(Transfer *transfer, CURLM *multi) {
    const ClientCall *call = transfer->call;
    for (int running = 1; running > 0;) {
        if (curl_multi_poll(multi, NULL, 0, WAKE_MILLISECONDS, NULL) != CURLM_OK ||
            curl_multi_perform(multi, &running) != CURLM_OK) {
            return CURLE_OUT_OF_MEMORY;
        }
        if (call->on_wake != NULL && !call->on_wake(call->context, transfer->reply)) {
            return CURLE_ABORTED_BY_CALLBACK;
        }
    }
    const CURLMsg *message = curl_multi_info_read(multi, &(int){0});
    return message != NULL ? message->data.result : CURLE_RECV_ERROR;
}

static bool report_refusal(const Client *client, const Transfer *transfer, Error *error) {
    long status = status_of(transfer);
    Json *body = NULL;
    (void)json_parse(buffer_text(&transfer->refusal), transfer->refusal.length, &body, error);
    const Json *cause = json_member(body, "error");
    const char *message = json_member_text(cause, "message");
    ErrorKind kind = status < STATUS_SERVER_ERROR ? ERROR_INVALID : ERROR_SYSTEM;
    kind = status == STATUS_UNAVAILABLE ? ERROR_BUSY : kind;
    kind = json_member_is(cause, "code", "context_length_exceeded") ? ERROR_TOO_LONG : kind;
    if (status == STATUS_UNAUTHORIZED) {
        error_write(error, ERROR_SYSTEM, "it has another API key, which %s can give",
                    client->key_flag != NULL ? client->key_flag : "DUNLIN_API_KEY");
    } else if (message != NULL) {
        error_write(error, kind, "%s", message);
    } else {
        error_write(error, kind, "the server at %s answered with status %ld", client->url, status);
    }
    json_object_put(body);
    return false;
}

static bool conclude(const Client *client, const Transfer *transfer, CURLcode outcome, Error *error) {
    if (outcome == CURLE_ABORTED_BY_CALLBACK) {
        return true;
    }
    if (outcome != CURLE_OK) {
        return error_set(error, ERROR_SYSTEM, "lost the server at %s%s: %s", client->url,
                         client->key_flag == NULL ? " (see 'dunlin logs')" : "", curl_easy_strerror(outcome));
    }
    return status_of(transfer) == STATUS_OK || report_refusal(client, transfer, error);
}

bool client_call(const Client *client, const ClientCall *call, Buffer *reply, Error *error) {
    Transfer transfer = {.call = call, .easy = curl_easy_init(), .reply = reply};
    CURLM *multi = curl_multi_init();
    char header[256];
    (void)snprintf(header, sizeof header, "Content-Type: %s",
                   call->content_type != NULL ? call->content_type : "application/json");
    struct curl_slist *headers = curl_slist_append(NULL, header);
    char *url = text_format(error, "%s%s", client->url, call->path);
    CURLcode outcome = CURLE_OUT_OF_MEMORY;
    if (transfer.easy != NULL && multi != NULL && headers != NULL && url != NULL) {
        configure(&transfer, url, client->key, headers);
        curl_multi_add_handle(multi, transfer.easy);
        outcome = drive(&transfer, multi);
        curl_multi_remove_handle(multi, transfer.easy);
    }
    bool called = conclude(client, &transfer, outcome, error);
    free(url);
    curl_easy_cleanup(transfer.easy);
    curl_multi_cleanup(multi);
    curl_slist_free_all(headers);
    buffer_free(&transfer.refusal);
    return called;
}

Json *client_status(const Client *client, Error *error) {
    Buffer reply = {0};
    Json *status = NULL;
    ClientCall call = {.path = "/status", .patience = STATUS_PATIENCE_SECONDS};
    if (client_call(client, &call, &reply, error) &&
        json_parse(buffer_text(&reply), reply.length, &status, error) && status == NULL) {
        error_write(error, ERROR_INVALID, "the server at %s has no status", client->url);
    }
    buffer_free(&reply);
    return status;
}

Json *status_item(const Json *object, const char *key, size_t index) {
    const Json *array = json_member(object, key);
    return index < json_length(array) ? json_object_array_get_idx(array, index) : NULL;
}

int64_t status_number(const Json *object, const char *key) {
    return json_object_get_int64(json_member(object, key));
}
