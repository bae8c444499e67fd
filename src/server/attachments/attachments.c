#include "server/attachments/unpacking.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/saved_text.h"
#include "base/utf8.h"
#include "media/pdf.h"
#include "media/sound.h"
#include "server/attachments/download.h"

#define FILE_RULE "a file must be a PDF, a picture, or text in UTF-8"

enum {
    MAX_SOUND_SECONDS = 1800
};

typedef bool Unpacker(const Unpacking *unpacking, const Part *attached, Message *parts, Error *error);

bool unpacking_goes_on(const Unpacking *unpacking, size_t size, Error *error) {
    if (atomic_load(&unpacking->leeway->is_abandoned)) {
        return error_set(error, ERROR_BUSY, "the request was cancelled");
    }
    if (clock_seconds() > unpacking->deadline) {
        return error_set(error, ERROR_INVALID,
                         "the attachments take more than the limit of %d seconds to read",
                         ATTACHMENTS_MAX_SECONDS);
    }
    return unpacking->size + size <= ATTACHMENTS_MAX_SIZE ||
           error_set(error, ERROR_INVALID, "the attachments take more than the limit of %d MiB when unpacked",
                     ATTACHMENTS_MAX_SIZE >> 20);
}

ChildInput unpacking_input(const Unpacking *unpacking, const Part *attached) {
    return (ChildInput){attached->bytes.data, attached->bytes.length, &unpacking->leeway->is_abandoned};
}

bool unpacking_add_medium(const Unpacking *unpacking, Medium *medium, Message *parts, Error *error) {
    const Sense *sense = medium != NULL ? senses_find(unpacking->senses, medium->kind, error) : NULL;
    MediumLayout layout = {0};
    bool added = sense != NULL && senses_lay_out(unpacking->senses, medium, &layout, error);
    if (added) {
        Part part = {PART_MEDIUM, layout.text, .medium = medium,
                     .placeholder = sense->placeholders[medium->kind]};
        added = message_add_parts(parts, &part, 1, error);
    }
    layout_free(&layout);
    medium_release(medium);
    return added;
}

bool unpacking_takes(const Unpacking *unpacking, MediumKind kind) {
    return senses_find(unpacking->senses, kind, &(Error){0}) != NULL;
}

// So that nothing is fetched or decoded in vain. A video can be shown as pictures, and a document as text.
static bool check_sense(const Unpacking *unpacking, AttachmentKind kind, Error *error) {
    if (kind == ATTACHMENT_DOCUMENT ||
        (kind == ATTACHMENT_VIDEO && unpacking_takes(unpacking, MEDIUM_PICTURE))) {
        return true;
    }
    static const MediumKind KINDS[] = {[ATTACHMENT_PICTURE] = MEDIUM_PICTURE,
                                       [ATTACHMENT_VIDEO] = MEDIUM_VIDEO,
                                       [ATTACHMENT_SOUND] = MEDIUM_SOUND};
    return senses_find(unpacking->senses, KINDS[kind], error) != NULL;
}

static bool take_time(const Unpacking *unpacking, Error *error) {
    Leeway *leeway = unpacking->leeway;
    leeway->needs_time = leeway->is_hurried;
    return !leeway->needs_time || error_set(error, ERROR_BUSY, "it cannot be read in a hurry");
}

static bool fetch(const Unpacking *unpacking, Part *attached, Error *error) {
    if (!unpacking->leeway->fetches_urls) {
        return error_set(
            error, ERROR_UNSUPPORTED,
            "URLs are not fetched: send the content inline, or start the server with --fetch-urls");
    }
    Buffer url = attached->bytes;
    attached->bytes = (Buffer){0};
    bool fetched =
        take_time(unpacking, error) &&
        download(url.data, address_is_public, &unpacking->leeway->is_abandoned, &attached->bytes, error);
    buffer_free(&url);
    return fetched;
}

static bool unpack_sound(const Unpacking *unpacking, const Part *attached, Message *parts, Error *error) {
    Sound sound = {0};
    return sound_decode(unpacking_input(unpacking, attached), MAX_SOUND_SECONDS, &sound, error) &&
           unpacking_add_medium(unpacking, medium_from_sound(sound.samples, sound.count, error), parts,
                                error);
}

static bool unpack_once(const Unpacking *unpacking, Unpacker *unpack, const Part *attached, Message *parts,
                        Error *error) {
    AttachmentKey key;
    if (!recents_key(attached, &key, error) || !recents_find(unpacking->recents, &key, parts, error)) {
        return false;
    }
    if (parts->part_count > 0) {
        return true;
    }
    Message fresh = {0};
    bool unpacked = take_time(unpacking, error) && unpack(unpacking, attached, &fresh, error) &&
                    message_add_parts(parts, fresh.parts, fresh.part_count, error) &&
                    recents_add(unpacking->recents, &key, &fresh, error);
    message_clear_parts(&fresh);
    return unpacked;
}

static bool is_text(const Buffer *file) {
    return strlen(buffer_text(file)) == file->length && utf8_is_valid(buffer_text(file), file->length);
}

// Fills the empty `parts`. A document may turn out to be a picture, or plain text.
static bool unpack_file(const Unpacking *unpacking, Part *attached, Message *parts, Error *error) {
    Buffer *file = &attached->bytes;
    AttachmentKind kind = attached->attachment.kind;
    if (kind == ATTACHMENT_VIDEO || kind == ATTACHMENT_SOUND) {
        return unpack_once(unpacking, kind == ATTACHMENT_VIDEO ? unpack_video : unpack_sound, attached, parts,
                           error);
    }
    if (kind == ATTACHMENT_PICTURE || picture_media_type(file->data, file->length) != NULL) {
        return unpacking_add_medium(unpacking, medium_from_file(file, error), parts, error);
    }
    if (text_starts_with(buffer_text(file), "%PDF-") ||
        (!is_text(file) && pdf_is_one(file->data, file->length))) {
        return unpack_once(unpacking, unpack_pdf, attached, parts, error);
    }
    if (!saved_text_clean(file, error)) {
        return error_prefix(error, FILE_RULE);
    }
    if (!is_text(file)) {
        return error_set(error, ERROR_UNSUPPORTED, FILE_RULE);
    }
    buffer_append_text(file, "\n\n");
    return buffer_check(file, error) && message_add_text(parts, file->data, file->length, error);
}

// Agents keep a refused message in their history, so a refusal for its sake would meet every later turn. A
// file that cannot be read is refused while it is new. A sense that is lacking is told only to a caller who
// has just asked about the file, and is no agent.
static bool is_excused(const Unpacking *unpacking, Role role, bool has_sense, const Error *fault) {
    if (!has_sense) {
        return unpacking->offers_tools || unpacking->is_answered || role == ROLE_TOOL;
    }
    return (fault->kind == ERROR_INVALID || fault->kind == ERROR_UNSUPPORTED) && !unpacking->is_last &&
           (unpacking->offers_tools || role == ROLE_TOOL);
}

// Fills the empty `parts` with what the file holds, or with a note that tells the model why it is left out.
static bool unpack_or_excuse(const Unpacking *unpacking, Part *attached, Role role, Message *parts,
                             Error *error) {
    Error fault = {0};
    bool has_sense = check_sense(unpacking, attached->attachment.kind, &fault);
    if (has_sense && (!attached->attachment.is_url || fetch(unpacking, attached, &fault)) &&
        unpack_file(unpacking, attached, parts, &fault)) {
        return true;
    }
    if (!is_excused(unpacking, role, has_sense, &fault)) {
        *error = fault;
        return false;
    }
    message_clear_parts(parts);
    char note[sizeof fault.message + 64];
    (void)snprintf(note, sizeof note, "[An attachment is left out here: %s. Tell the user.]\n",
                   fault.message);
    return message_add_text(parts, note, strlen(note), error);
}

static bool unpack(Unpacking *unpacking, Part *attached, Message *target, Error *error) {
    if (++unpacking->count > ATTACHMENTS_MAX_COUNT) {
        return error_set(error, ERROR_INVALID, "a request may have at most %d attachments",
                         ATTACHMENTS_MAX_COUNT);
    }
    Message parts = {0};
    bool unpacked = (target->role == ROLE_USER || target->role == ROLE_TOOL ||
                     error_set(error, ERROR_INVALID, "it must be in a user's message or a tool's result")) &&
                    unpack_or_excuse(unpacking, attached, target->role, &parts, error) &&
                    message_add_parts(target, parts.parts, parts.part_count, error);
    unpacking->size += recents_measure(&parts);
    message_clear_parts(&parts);
    return unpacked ? unpacking_goes_on(unpacking, 0, error)
                    : error_prefix(error, "attachment %d", unpacking->count);
}

static bool unpack_message(Unpacking *unpacking, Message *message, Error *error) {
    Message sent = {.parts = message->parts, .part_count = message->part_count};
    message->parts = NULL;
    message->part_count = 0;
    bool unpacked = true;
    for (Part *part = sent.parts; unpacked && part < sent.parts + sent.part_count; part++) {
        unpacked = part->kind == PART_ATTACHMENT ? unpack(unpacking, part, message, error)
                                                 : message_add_parts(message, part, 1, error);
    }
    message_clear_parts(&sent);
    return unpacked;
}

// -1 if no message has the role.
static int find_last(const Conversation *conversation, Role role) {
    int index = conversation->message_count - 1;
    while (index >= 0 && conversation->messages[index].role != role) {
        index--;
    }
    return index;
}

bool attachments_unpack(Conversation *conversation, const Senses *senses, Recents *recents, Leeway *leeway,
                        Error *error) {
    Unpacking unpacking = {senses, recents, leeway, .deadline = clock_seconds() + ATTACHMENTS_MAX_SECONDS};
    unpacking.offers_tools = json_length(conversation->tools) > 0;
    int last_reply = find_last(conversation, ROLE_ASSISTANT);
    int last = max_int(find_last(conversation, ROLE_USER), find_last(conversation, ROLE_TOOL));
    for (int i = 0; i < conversation->message_count; i++) {
        Message *message = &conversation->messages[i];
        unpacking.is_answered = i < last_reply && i < last;
        unpacking.is_last = i == last;
        if (message_has_part(message, PART_ATTACHMENT) && !unpack_message(&unpacking, message, error)) {
            return false;
        }
    }
    return true;
}
