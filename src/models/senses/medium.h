// A picture, a video or a sound in a prompt. It never changes once made, so any thread may hold and read it.
#pragma once

#include <stdatomic.h>

#include "base/buffer.h"
#include "media/picture.h"

typedef enum MediumKind {
    MEDIUM_PICTURE,
    MEDIUM_VIDEO,
    MEDIUM_SOUND,
    MEDIUM_KIND_COUNT,
} MediumKind;

enum {
    MEDIUM_DIGEST_SIZE = 32
};

// Owns all that it points to.
typedef struct Medium {
    MediumKind kind;
    int width; // of the picture, or of each frame
    int height;
    int frame_count; // 1 for a picture
    Picture *frames; // NULL while a picture is still in its file
    Buffer file;     // which is decoded only if no cache covers the picture
    double *times;   // of a video's frames, in seconds
    float *samples;  // a sound's: one channel, at the sense's rate
    int sample_count;
    uint8_t digest[MEDIUM_DIGEST_SIZE]; // SHA-256 of all the above
    atomic_int holders;
} Medium;

// The caller holds the result. Each takes over what it is given, even if it fails: a file or a picture is
// left empty, and the arrays, which come from malloc, are the medium's to free.
Medium *medium_from_file(Buffer *file, Error *error);
Medium *medium_from_picture(Picture *picture, Error *error);
Medium *medium_from_sound(float *samples, int count, Error *error);

// The same for frames that were all of this size, and have been resized as their layout asks. Laying out
// their new size instead could give another.
Medium *medium_from_resized_frames(Picture *frames, double *times, int count, int width, int height,
                                   Error *error);

// The last to release a medium frees it. Releasing takes NULL.
Medium *medium_hold(Medium *medium);
void medium_release(Medium *medium);

// A frame, or the picture, at another size. The caller frees it.
bool medium_resize(const Medium *medium, int frame, int width, int height, PictureFilter filter,
                   Picture *resized, Error *error);

// "pictures", "video" or "sound".
const char *medium_kind_name(MediumKind kind);
