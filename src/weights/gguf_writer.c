#include "weights/gguf_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/numbers.h"

enum {
    PIECE_SIZE = 1 << 20, // stays in a core's cache between being filled and being written
    PREAMBLE_SIZE = 24,
};

static void put_unsigned(Buffer *buffer, uint64_t value, size_t size) {
    for (size_t at = 0; at < size; at++) {
        buffer_append_byte(buffer, (char)(value >> (8 * at)));
    }
}

static void put_string(Buffer *buffer, const char *text) {
    put_unsigned(buffer, strlen(text), 8);
    buffer_append_text(buffer, text);
}

static void put_key(GgufWriter *writer, const char *key, GgufKind kind) {
    put_string(&writer->keys, key);
    put_unsigned(&writer->keys, kind, 4);
    writer->key_count++;
}

void gguf_put_integer_item(GgufWriter *writer, GgufKind kind, int64_t value) {
    put_unsigned(&writer->keys, (uint64_t)value, gguf_kind_size(kind));
}

void gguf_put_text_item(GgufWriter *writer, const char *text) {
    put_string(&writer->keys, text);
}

void gguf_put_integer(GgufWriter *writer, const char *key, GgufKind kind, int64_t value) {
    put_key(writer, key, kind);
    gguf_put_integer_item(writer, kind, value);
}

void gguf_put_float(GgufWriter *writer, const char *key, float value) {
    put_key(writer, key, GGUF_F32);
    put_unsigned(&writer->keys, float_to_bits(value), 4);
}

void gguf_put_text(GgufWriter *writer, const char *key, const char *text) {
    put_key(writer, key, GGUF_STRING);
    gguf_put_text_item(writer, text);
}

void gguf_put_array(GgufWriter *writer, const char *key, GgufKind kind, int count) {
    put_key(writer, key, GGUF_ARRAY);
    put_unsigned(&writer->keys, kind, 4);
    put_unsigned(&writer->keys, (uint64_t)count, 8);
}

static void cut_pieces(GgufWriter *writer, int rows, size_t row_size) {
    int rows_a_piece = max_int((int)(PIECE_SIZE / row_size), 1);
    for (int first = 0; first < rows; first += rows_a_piece) {
        int count = min_int(rows_a_piece, rows - first);
        GgufPiece piece = {.tensor = writer->tensor_count,
                           .first_row = first,
                           .row_count = count,
                           .offset = writer->data_size + (size_t)first * row_size,
                           .size = (size_t)count * row_size};
        buffer_append(&writer->pieces, &piece, sizeof piece);
    }
}

void gguf_put_tensor(GgufWriter *writer, const char *name, WeightType type, int rank, const int *shape) {
    put_string(&writer->entries, name);
    put_unsigned(&writer->entries, (uint64_t)rank, 4);
    int rows = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        put_unsigned(&writer->entries, (uint64_t)shape[axis], 8);
        rows *= axis < rank - 1 ? shape[axis] : 1;
    }
    put_unsigned(&writer->entries, (uint64_t)weight_format(type)->gguf_id, 4);
    put_unsigned(&writer->entries, writer->data_size, 8);

    size_t row_size = weight_bytes(type, (size_t)shape[rank - 1]);
    cut_pieces(writer, rows, row_size);
    writer->data_size += round_up_size((size_t)rows * row_size, GGUF_ALIGNMENT);
    writer->tensor_count++;
}

void gguf_writer_free(GgufWriter *writer) {
    buffer_free(&writer->keys);
    buffer_free(&writer->entries);
    buffer_free(&writer->pieces);
    *writer = (GgufWriter){0};
}

// ---- Writing. The target starts as zeros, which are all the padding there is. ----

typedef struct Job {
    const GgufSource *source;
    const GgufPiece *pieces;
    size_t data_start;
    uint8_t *image; // the target, or NULL if that is `descriptor`
    int descriptor;
    const char *path;
    uint8_t *scratch; // `scratch_size` for each worker
    size_t scratch_size;
    atomic_bool failed;
    Error *error; // belongs to the first task that fails
} Job;

static size_t data_start(const GgufWriter *writer) {
    return round_up_size(PREAMBLE_SIZE + writer->keys.length + writer->entries.length, GGUF_ALIGNMENT);
}

static size_t file_size(const GgufWriter *writer) {
    return data_start(writer) + writer->data_size;
}

static bool store(const Job *job, size_t offset, const void *bytes, size_t size, Error *error) {
    if (job->image != NULL) {
        memcpy(job->image + offset, bytes, size);
        return true;
    }
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(job->descriptor, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR) {
            return error_from_errno(error, "cannot write %s", job->path);
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

static bool store_header(const GgufWriter *writer, const Job *job) {
    Buffer header = {0};
    buffer_append_text(&header, GGUF_MAGIC);
    put_unsigned(&header, GGUF_VERSION, 4);
    put_unsigned(&header, (uint64_t)writer->tensor_count, 8);
    put_unsigned(&header, (uint64_t)writer->key_count, 8);
    buffer_append(&header, buffer_text(&writer->keys), writer->keys.length);
    buffer_append(&header, buffer_text(&writer->entries), writer->entries.length);
    bool stored = buffer_check(&writer->keys, job->error) && buffer_check(&writer->entries, job->error) &&
                  buffer_check(&header, job->error) && store(job, 0, header.data, header.length, job->error);
    buffer_free(&header);
    return stored;
}

static void store_piece(void *context, int task, int worker) {
    Job *job = context;
    const GgufPiece *piece = &job->pieces[task];
    uint8_t *bytes = job->scratch + (size_t)worker * job->scratch_size;
    Error error;
    if (atomic_load(&job->failed)) {
        return;
    }
    bool stored = job->source->fill(job->source->context, piece, worker, bytes, &error) &&
                  store(job, job->data_start + piece->offset, bytes, piece->size, &error);
    if (!stored && !atomic_exchange(&job->failed, true)) {
        *job->error = error;
    }
}

static bool store_all(const GgufWriter *writer, Job *job) {
    if (!buffer_check(&writer->pieces, job->error) || !store_header(writer, job)) {
        return false;
    }
    Pool *pool = job->source->pool;
    int count = (int)(writer->pieces.length / sizeof(GgufPiece));
    job->pieces = (const void *)writer->pieces.data;
    job->data_start = data_start(writer);
    job->scratch_size = PIECE_SIZE;
    for (int task = 0; task < count; task++) {
        if (job->pieces[task].size > job->scratch_size) {
            job->scratch_size = job->pieces[task].size;
        }
    }
    job->scratch = memory_allocate(pool != NULL ? (size_t)pool_size(pool) : 1, job->scratch_size, job->error);
    if (job->scratch == NULL) {
        return false;
    }
    if (pool != NULL) {
        pool_run(pool, count, store_piece, job);
    } else {
        for (int task = 0; task < count; task++) {
            store_piece(job, task, 0);
        }
    }
    free(job->scratch);
    return !atomic_load(&job->failed);
}

bool gguf_write_image(const GgufWriter *writer, const GgufSource *source, MappedFile *image, Error *error) {
    Job job = {.source = source, .image = memory_map(file_size(writer), error), .error = error};
    if (job.image == NULL || !store_all(writer, &job)) {
        memory_unmap(job.image, file_size(writer));
        return false;
    }
    *image = (MappedFile){.bytes = job.image, .size = file_size(writer)};
    return true;
}

// The name is fixed so that what an interrupted run leaves behind is taken over by the next. The lock tells
// such a leftover from a file that is being written; if its holder has just renamed it, the names differ.
static bool claim(int descriptor, const char *partial, Error *error) {
    struct stat held;
    struct stat named;
    bool locked_by_other = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (locked_by_other || fstat(descriptor, &held) != 0 || stat(partial, &named) != 0 ||
        held.st_ino != named.st_ino) {
        return error_set(error, ERROR_BUSY, "another process is writing %s", partial);
    }
    return true;
}

static bool make_room(const Job *job, size_t size) {
    if (ftruncate(job->descriptor, 0) != 0) {
        return error_from_errno(job->error, "cannot write %s", job->path);
    }
    struct statvfs disk;
    if (fstatvfs(job->descriptor, &disk) == 0 && disk.f_blocks > 0) {
        double room = (double)disk.f_bavail * (double)disk.f_frsize;
        if (room < (double)size) {
            return error_set(job->error, ERROR_SYSTEM,
                             "cannot write %s: it needs %.2f GB, and %.2f GB is free", job->path,
                             (double)size / 1e9, room / 1e9);
        }
    }
    return ftruncate(job->descriptor, (off_t)size) == 0 ||
           error_from_errno(job->error, "cannot write %s", job->path);
}

static bool write_partial(const GgufWriter *writer, Job *job, const char *partial, bool durable) {
    if (!claim(job->descriptor, partial, job->error)) {
        return false;
    }
    bool written = make_room(job, file_size(writer)) && store_all(writer, job);
    if (written && ((durable && fsync(job->descriptor) != 0) || rename(partial, job->path) != 0)) {
        written = error_from_errno(job->error, "cannot write %s", job->path);
    }
    if (!written) {
        unlink(partial);
    }
    return written;
}

bool gguf_write_file(const GgufWriter *writer, const GgufSource *source, const char *path, bool durable,
                     Error *error) {
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        return error_set(error, ERROR_INVALID, "cannot write %s: not a regular file", path);
    }
    char *partial = text_format(error, "%s.partial", path);
    if (partial == NULL) {
        return false;
    }
    Job job = {.source = source, .path = path, .error = error};
    job.descriptor = open(partial, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    bool written = job.descriptor >= 0 ? write_partial(writer, &job, partial, durable)
                                       : error_from_errno(error, "cannot write %s", path);
    if (job.descriptor >= 0) {
        close(job.descriptor);
    }
    free(partial);
    return written;
}
