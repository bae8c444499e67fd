// One file's way from the hub to a blob. The hash runs along with the bytes, so each is read only once.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hub/preview.h"
#include "hub/remote.h"

enum {
    FIRST_LOOK = 1 << 20
};

typedef struct Download {
    const Remote *remote;
    const RevisionFile *file;
    HubProgress *progress;
    char *url;          // owned
    char *partial_path; // owned
    int descriptor;
    EVP_MD_CTX *digest; // owned
    uint64_t size;      // of the partial file, all of which the digest has seen
    uint64_t next_look; // if only the header is wanted: the size at which to see if it is whole; else 0
    bool has_header;
} Download;

static void report(const Download *download) {
    const HubOptions *options = download->remote->options;
    if (options->on_progress != NULL) {
        HubProgress progress = *download->progress;
        progress.done += download->size;
        options->on_progress(options->context, &progress);
    }
}

static bool start_digest(Download *download, Error *error) {
    bool is_large = strlen(download->file->hash) == SHA256_DIGITS;
    // Git's id of a file is the SHA-1 of this header, with its NUL, and the contents.
    char header[32];
    int length = snprintf(header, sizeof header, "blob %" PRIu64, download->file->size);
    download->size = 0;
    return (download->digest != NULL &&
            EVP_DigestInit_ex(download->digest, is_large ? EVP_sha256() : EVP_sha1(), NULL) == 1 &&
            (is_large || EVP_DigestUpdate(download->digest, header, (size_t)length + 1) == 1)) ||
           error_set(error, ERROR_SYSTEM, "cannot compute a hash");
}

static bool digest_matches(Download *download) {
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    char text[2 * EVP_MAX_MD_SIZE + 1] = "";
    EVP_DigestFinal_ex(download->digest, sum, &length);
    for (size_t index = 0; index < length; index++) {
        (void)snprintf(text + 2 * index, 3, "%02x", sum[index]);
    }
    return strcmp(text, download->file->hash) == 0;
}

static bool start_over(Download *download, Error *error) {
    if (ftruncate(download->descriptor, 0) != 0) {
        return error_from_errno(error, "cannot write %s", download->partial_path);
    }
    return start_digest(download, error);
}

static bool read_earlier_bytes(Download *download, Error *error) {
    char bytes[65536];
    for (;;) {
        ssize_t count = read(download->descriptor, bytes, sizeof bytes);
        if (count == 0) {
            return download->size <= download->file->size || start_over(download, error);
        }
        if (count < 0 && errno != EINTR) {
            return error_from_errno(error, "%s", download->partial_path);
        }
        if (count > 0) {
            EVP_DigestUpdate(download->digest, bytes, (size_t)count);
            download->size += (uint64_t)count;
            report(download);
        }
    }
}

static bool holds_header(const Download *download) {
    return preview_header_size(download->partial_path, text_ends_with(download->file->path, ".gguf")) > 0;
}

static bool store(void *context, uint64_t position, const char *bytes, size_t count, Error *error) {
    Download *download = context;
    // A server that knows no ranges sends the whole file again.
    if (position == 0 && download->size > 0 && !start_over(download, error)) {
        return false;
    }
    if (position != download->size || count > download->file->size - position) {
        return error_set(error, ERROR_INVALID, "the server sent other bytes than were asked for");
    }
    while (count > 0) {
        ssize_t written = write(download->descriptor, bytes, count);
        if (written < 0 && errno != EINTR) {
            return error_from_errno(error, "cannot write %s", download->partial_path);
        }
        size_t taken = written > 0 ? (size_t)written : 0;
        EVP_DigestUpdate(download->digest, bytes, taken);
        download->size += taken;
        download->progress->received += taken;
        bytes += taken;
        count -= taken;
    }
    report(download);
    if (download->next_look > 0 && download->size >= download->next_look &&
        download->size < download->file->size) {
        download->next_look = download->size + download->size / 4;
        download->has_header = holds_header(download);
    }
    return !download->has_header;
}

// A try that gets further than any before it does not count as a failure.
static bool fetch_rest(Download *download, Error *error) {
    uint64_t furthest = download->size;
    int failures = 0;
    while (download->size < download->file->size) {
        HttpRequest request = {
            .url = download->url, .offset = download->size, .context = download, .on_bytes = store};
        HttpOutcome outcome = http_get(download->remote->http, &request, error);
        if (outcome == HTTP_FAILED || download->size == download->file->size) {
            return outcome != HTTP_FAILED;
        }
        if (outcome == HTTP_DONE) {
            error_set(error, ERROR_SYSTEM, "the file ended early");
        }
        failures = download->size > furthest ? 0 : failures + 1;
        furthest = download->size > furthest ? download->size : furthest;
        if (!http_wait_to_retry(download->remote->options, failures, error)) {
            return error_prefix(error, "gave up for now; the same command goes on from here");
        }
    }
    return true;
}

static bool fetch_and_verify(Download *download, Error *error) {
    if (!start_digest(download, error) || !read_earlier_bytes(download, error)) {
        return false;
    }
    // What an earlier run left may have been damaged by a crash, so it earns a second try from the start.
    for (int tries = download->size > 0 ? 2 : 1; tries > 0; tries--) {
        if (!fetch_rest(download, error)) {
            return false;
        }
        if (digest_matches(download)) {
            return true;
        }
        if (!start_over(download, error)) {
            return false;
        }
    }
    return error_set(error, ERROR_INVALID,
                     "its %s is not the one that the hub lists, so it was discarded; try again",
                     strlen(download->file->hash) == SHA256_DIGITS ? "SHA-256" : "Git hash");
}

static bool download_blob(Download *download, const char *blob, Error *error) {
    download->descriptor =
        open(download->partial_path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (download->descriptor < 0) {
        return error_from_errno(error, "cannot write %s", download->partial_path);
    }
    bool whole = fetch_and_verify(download, error) &&
                 ((fsync(download->descriptor) == 0 && rename(download->partial_path, blob) == 0) ||
                  error_from_errno(error, "cannot write %s", blob));
    if (!whole && lseek(download->descriptor, 0, SEEK_END) == 0) {
        unlink(download->partial_path);
    }
    close(download->descriptor);
    return whole;
}

bool remote_download(const Remote *remote, const char *commit, const RevisionFile *file, const char *blob,
                     bool header_only, HubProgress *progress, Error *error) {
    Download download = {
        .remote = remote,
        .file = file,
        .progress = progress,
        .url = remote_file_url(remote, commit, file->path, error),
        .partial_path = text_format(error, "%s.incomplete", blob),
        .digest = EVP_MD_CTX_new(),
        .next_look = header_only ? FIRST_LOOK : 0,
    };
    progress->file = file->path;
    bool ready = download.url != NULL && download.partial_path != NULL;
    download.has_header = ready && header_only && holds_header(&download);
    bool whole = ready && !download.has_header && download_blob(&download, blob, error);
    // The call that fetches the rest counts these bytes again.
    progress->done += download.has_header ? 0 : download.size;
    EVP_MD_CTX_free(download.digest);
    free(download.partial_path);
    free(download.url);
    return whole || download.has_header;
}
