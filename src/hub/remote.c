// Asking the hub what a repository holds. Nothing it says is trusted: names and hashes become paths.
#include "hub/remote.h"

#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_DOCUMENT = 64 << 20,
    MOST_PAGES = 100,
    MOST_FILES = 100000,
};

static const int64_t LARGEST_FILE = INT64_C(1) << 44; // keeps every total within 64 bits

static bool collect(void *context, uint64_t position, const char *bytes, size_t count, Error *error) {
    Buffer *body = context;
    (void)position;
    if (body->length + count > LARGEST_DOCUMENT) {
        return error_set(error, ERROR_INVALID, "the hub's answer is larger than %d MB",
                         LARGEST_DOCUMENT >> 20);
    }
    buffer_append(body, bytes, count);
    return buffer_check(body, error);
}

// Takes over `url`, which may be NULL after a failure. The caller owns the result.
static Json *get_json(const Remote *remote, char *url, json_type type, Error *error) {
    Buffer body = {0};
    HttpRequest request = {.url = url, .context = &body, .on_bytes = collect};
    HttpOutcome outcome = url != NULL ? http_get(remote->http, &request, error) : HTTP_FAILED;
    for (int failures = 1;
         outcome == HTTP_INTERRUPTED && http_wait_to_retry(remote->options, failures, error); failures++) {
        buffer_truncate(&body, 0);
        outcome = http_get(remote->http, &request, error);
    }
    Json *value = NULL;
    if (outcome == HTTP_DONE &&
        (!json_parse(buffer_text(&body), body.length, &value, error) || !json_object_is_type(value, type))) {
        error_set(error, ERROR_INVALID, "%.300s did not answer with a JSON %s", url, json_type_to_name(type));
        json_object_put(value);
        value = NULL;
    }
    buffer_free(&body);
    free(url);
    return value;
}

static bool read_commit(const Remote *remote, Revision *revision, Error *error) {
    char *url =
        text_format(error, "%s/api/models/%s/revision/main", http_endpoint(remote->http), remote->repository);
    Json *model = get_json(remote, url, json_type_object, error);
    const char *commit = json_member_text(model, "sha");
    bool found = is_hex(commit, COMMIT_DIGITS);
    if (found) {
        memcpy(revision->commit, commit, sizeof revision->commit);
    } else if (model != NULL) {
        error_set(error, ERROR_INVALID, "the hub names no valid commit");
    }
    json_object_put(model);
    return found;
}

static bool read_file(Revision *revision, const Json *entry, Error *error) {
    const char *type = json_member_text(entry, "type");
    if (type != NULL && strcmp(type, "file") != 0) {
        return true;
    }
    const char *path = json_member_text(entry, "path");
    Json *large = json_member(entry, "lfs");
    Json *size = json_member(large != NULL ? large : entry, "size");
    int64_t bytes = json_object_is_type(size, json_type_int) ? json_object_get_int64(size) : -1;
    if (path == NULL || bytes < 0 || bytes > LARGEST_FILE) {
        return error_set(error, ERROR_INVALID, "the hub lists a file without a valid name and size");
    }
    RevisionFile *file = revision_add(revision, path, (uint64_t)bytes, error);
    if (file == NULL) {
        return false;
    }
    const char *hash = json_member_text(large != NULL ? large : entry, "oid");
    if (is_hex(hash, large != NULL ? SHA256_DIGITS : SHA1_DIGITS)) {
        memcpy(file->hash, hash, strlen(hash) + 1);
        return true;
    }
    // The hub stars out the hashes of a gated repository.
    return (hash != NULL && hash[0] == '*') ||
           error_set(error, ERROR_INVALID, "the hub lists %.200s without a valid hash", path);
}

static bool read_files(const Remote *remote, Revision *revision, Error *error) {
    char *url = text_format(error, "%s/api/models/%s/tree/%s?recursive=true", http_endpoint(remote->http),
                            remote->repository, revision->commit);
    for (int pages = 1;; pages++) {
        Json *page = get_json(remote, url, json_type_array, error);
        bool fine = page != NULL;
        for (size_t index = 0; fine && index < json_length(page) && revision->count < MOST_FILES; index++) {
            fine = read_file(revision, json_object_array_get_idx(page, index), error);
        }
        json_object_put(page);
        bool has_more = http_next_page(remote->http)[0] != '\0';
        if (fine && (revision->count == MOST_FILES || (has_more && pages == MOST_PAGES))) {
            return error_set(error, ERROR_UNSUPPORTED, "the repository has too many files");
        }
        if (!fine || !has_more) {
            return fine;
        }
        url = text_format(error, "%s", http_next_page(remote->http));
    }
}

char *remote_file_url(const Remote *remote, const char *commit, const char *path, Error *error) {
    Buffer url = {0};
    buffer_printf(&url, "%s/%s/resolve/%s/", http_endpoint(remote->http), remote->repository, commit);
    url_append_path(&url, path);
    return buffer_release(&url, error);
}

bool remote_read_revision(const Remote *remote, Revision *revision, Error *error) {
    if (!read_commit(remote, revision, error) || !read_files(remote, revision, error)) {
        return false;
    }
    if (revision_find(revision, SHARD_INDEX) == NULL) {
        return true;
    }
    char *url = remote_file_url(remote, revision->commit, SHARD_INDEX, error);
    revision->shard_index = get_json(remote, url, json_type_object, error);
    return revision->shard_index != NULL;
}
