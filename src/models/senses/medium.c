#include "models/senses/medium.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "base/memory.h"

static void free_contents(Medium *medium) {
    for (int frame = 0; medium->frames != NULL && frame < medium->frame_count; frame++) {
        picture_free(&medium->frames[frame]);
    }
    free(medium->frames);
    buffer_free(&medium->file);
    free(medium->times);
    free(medium->samples);
}

static bool absorb(EVP_MD_CTX *state, const void *bytes, size_t size) {
    return bytes == NULL || EVP_DigestUpdate(state, bytes, size) == 1;
}

static bool find_digest(Medium *medium, Error *error) {
    int sizes[] = {(int)medium->kind, medium->width, medium->height, medium->frame_count,
                   medium->frames != NULL};
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool sound = state != NULL && EVP_DigestInit_ex(state, EVP_sha256(), NULL) == 1 &&
                 absorb(state, sizes, sizeof sizes) &&
                 absorb(state, medium->file.data, medium->file.length) &&
                 absorb(state, medium->times, (size_t)medium->frame_count * sizeof(double)) &&
                 absorb(state, medium->samples, (size_t)medium->sample_count * sizeof(float));
    for (int frame = 0; medium->frames != NULL && frame < medium->frame_count; frame++) {
        sound = sound && absorb(state, medium->frames[frame].pixels, picture_size(&medium->frames[frame]));
    }
    sound = sound && EVP_DigestFinal_ex(state, medium->digest, NULL) == 1;
    EVP_MD_CTX_free(state);
    return sound || error_out_of_memory(error);
}

static Medium *adopt(Medium *contents, bool is_valid, Error *error) {
    Medium *medium =
        is_valid && find_digest(contents, error) ? memory_allocate(1, sizeof *medium, error) : NULL;
    if (medium == NULL) {
        free_contents(contents);
        return NULL;
    }
    *medium = *contents;
    return medium_hold(medium);
}

Medium *medium_from_file(Buffer *file, Error *error) {
    Medium medium = {.kind = MEDIUM_PICTURE, .frame_count = 1, .file = *file};
    *file = (Buffer){0};
    bool measured =
        buffer_check(&medium.file, error) &&
        picture_measure(medium.file.data, medium.file.length, &medium.width, &medium.height, error);
    return adopt(&medium, measured, error);
}

Medium *medium_from_picture(Picture *picture, Error *error) {
    Medium medium = {
        .kind = MEDIUM_PICTURE, .width = picture->width, .height = picture->height, .frame_count = 1};
    medium.frames = memory_allocate(1, sizeof(Picture), error);
    if (medium.frames == NULL) {
        picture_free(picture);
        return NULL;
    }
    medium.frames[0] = *picture;
    *picture = (Picture){0};
    return adopt(&medium, true, error);
}

static bool measure_frames(Medium *medium, Error *error) {
    if (medium->frame_count < 1) {
        return error_set(error, ERROR_INVALID, "the video has no frames");
    }
    medium->width = medium->frames[0].width;
    medium->height = medium->frames[0].height;
    for (const Picture *frame = medium->frames; frame < medium->frames + medium->frame_count; frame++) {
        if (frame->width != medium->width || frame->height != medium->height) {
            return error_set(error, ERROR_INVALID, "the video's frames differ in size");
        }
    }
    return true;
}

Medium *medium_from_resized_frames(Picture *frames, double *times, int count, int width, int height,
                                   Error *error) {
    Medium medium = {.kind = MEDIUM_VIDEO, .frame_count = count, .frames = frames};
    medium.times = times;
    bool is_valid = measure_frames(&medium, error);
    medium.width = width;
    medium.height = height;
    return adopt(&medium, is_valid, error);
}

Medium *medium_from_sound(float *samples, int count, Error *error) {
    Medium medium = {.kind = MEDIUM_SOUND, .sample_count = count};
    medium.samples = samples;
    return adopt(&medium, count > 0 || error_set(error, ERROR_INVALID, "the sound is empty"), error);
}

Medium *medium_hold(Medium *medium) {
    atomic_fetch_add(&medium->holders, 1);
    return medium;
}

void medium_release(Medium *medium) {
    if (medium != NULL && atomic_fetch_sub(&medium->holders, 1) == 1) {
        free_contents(medium);
        free(medium);
    }
}

bool medium_resize(const Medium *medium, int frame, int width, int height, PictureFilter filter,
                   Picture *resized, Error *error) {
    if (medium->frames != NULL) {
        return picture_resize(&medium->frames[frame], width, height, filter, resized, error);
    }
    Picture decoded = {0};
    bool done = picture_decode(medium->file.data, medium->file.length, &decoded, error) &&
                picture_resize(&decoded, width, height, filter, resized, error);
    picture_free(&decoded);
    return done;
}

const char *medium_kind_name(MediumKind kind) {
    static const char *const names[] = {
        [MEDIUM_PICTURE] = "pictures", [MEDIUM_VIDEO] = "video", [MEDIUM_SOUND] = "sound"};
    return names[kind];
}
