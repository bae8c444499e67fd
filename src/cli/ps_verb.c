// `dunlin ps`: the running servers, their models, and what those are doing.
#include <inttypes.h>
#include <unistd.h>

#include "cli/background/client.h"
#include "cli/background/instance.h"
#include "cli/key.h"
#include "cli/output.h"
#include "cli/page.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "engine/plan.h"
#include "server/wire.h"

static const char *text_in(const Json *object, const char *key) {
    const char *text = json_member_text(object, key);
    return text != NULL ? text : "?";
}

static void describe_request(const Json *request, Buffer *out) {
    int64_t prompt = status_number(request, "prompt_tokens");
    int64_t read = status_number(request, "read_tokens");
    int64_t reused = status_number(request, "reused_tokens");
    buffer_printf(out, "\n    %s: ", text_in(request, "state"));
    if (json_member_is(request, "state", "reading") && prompt > 0) {
        buffer_printf(out, "%" PRId64 " of %" PRId64 " tokens (%" PRId64 "%%, %" PRId64 " reused)", read,
                      prompt, read * 100 / prompt, reused);
    } else if (json_member_is(request, "state", "writing")) {
        buffer_printf(out, "%" PRId64 " tokens, after a prompt of %" PRId64 " (%" PRId64 " reused)",
                      status_number(request, "reply_tokens"), prompt, reused);
    } else {
        buffer_printf(out, "a prompt of %" PRId64 " tokens", prompt);
    }
    buffer_printf(out, ", %s so far",
                  duration_text(json_object_get_double(json_member(request, "elapsed_s"))).text);
    const Json *left = json_member(request, "prompt_left_s");
    if (left != NULL) {
        buffer_printf(out, ", %s left", duration_text(json_object_get_double(left)).text);
    }
}

static void describe_model(const Json *model, Buffer *out) {
    buffer_printf(out, "\n  %s: ", text_in(model, "name"));
    if (!json_member_is(model, "state", "ready")) {
        buffer_append_text(out, text_in(model, "state"));
        return;
    }
    buffer_printf(out, "%s of memory on %s, with a context of %" PRId64 " tokens",
                  spell_size((size_t)status_number(model, "memory_bytes")).text, text_in(model, "backend"),
                  status_number(model, "context"));
    const Json *request = NULL;
    for (size_t index = 0; (request = status_item(model, "requests", index)) != NULL; index++) {
        describe_request(request, out);
    }
}

// `status` is NULL if the server did not answer, for the reason in `fault`.
static void describe(const Instance *instance, const Json *status, const Error *fault, Buffer *out) {
    static const char *const KEEPERS[] = {
        [MANAGER_USER] = "in the foreground",
        [MANAGER_DUNLIN] = "in the background",
        [MANAGER_SYSTEMD] = "under systemd",
        [MANAGER_LAUNCHD] = "under launchd",
    };
    buffer_printf(out, "%s%s: version %s, process %ld, %s%s%s", out->length > 0 ? "\n" : "", instance->url,
                  instance->version, (long)instance->pid, KEEPERS[instance->manager],
                  instance_is_held(instance) ? ", in use" : "",
                  json_member_is(status, "state", "stopping") ? ", stopping" : "");
    if (status == NULL) {
        buffer_printf(out, "\n  %s", fault->message);
    }
    const Json *model = NULL;
    for (size_t index = 0; (model = status_item(status, "models", index)) != NULL; index++) {
        describe_model(model, out);
    }
}

static void write_json(const Instance *instance, Json *status, const Error *fault, Buffer *out) {
    wire_open_object(out, NULL);
    wire_text(out, "url", instance->url);
    wire_integer(out, "pid", instance->pid);
    wire_text(out, "version", instance->version);
    wire_text(out, "manager", manager_name(instance->manager));
    wire_flag(out, "in_use", instance_is_held(instance));
    size_t length = 0;
    const char *text = status != NULL ? json_text(status, &length) : NULL;
    if (text != NULL) {
        wire_json(out, "status", text, length);
    } else {
        wire_text(out, "error", fault->message);
    }
    wire_close_object(out);
}

static bool print_instances(const Instances *instances, const char *key, bool json, Error *error) {
    Buffer out = {0};
    if (json) {
        wire_open_array(&out, NULL);
    }
    for (const Instance *instance = instances->items; instance < instances->items + instances->count;
         instance++) {
        Error fault = {0};
        Json *status = client_status(&(Client){.url = instance->url, .key = key}, &fault);
        if (json) {
            write_json(instance, status, &fault, &out);
        } else {
            describe(instance, status, &fault, &out);
        }
        // The link holds the key, so it stays out of files and pipes.
        if (!json && status != NULL && isatty(STDOUT_FILENO)) {
            buffer_append_text(&out, "\n  Chat at ");
            page_append_link(instance->url, key, &out);
        }
        json_object_put(status);
    }
    if (json) {
        wire_close_array(&out);
    }
    bool printed = output_print(&out, error);
    buffer_free(&out);
    return printed;
}

static bool show_servers(void *context, Operands *operands, Error *error) {
    const OutputOptions *options = context;
    Instances instances = {0};
    ApiKey key = {0};
    bool sound = operands_end(operands, error) && instances_list(&instances, error) &&
                 (instances.count == 0 || key_find(NULL, &key, error));
    if (sound && instances.count == 0 && !options->json) {
        terminal_say("No server is running.");
    } else if (sound) {
        sound = print_instances(&instances, key.text, options->json, error);
    }
    key_free(&key);
    instances_free(&instances);
    return sound;
}

const Verb ps_verb = {
    .name = "ps",
    .operands = "",
    .summary = "Show the running servers, their models and their requests.",
    .examples = "  dunlin ps\n  dunlin ps --json\n",
    .groups = (const FlagGroup[]){{"Output", output_flags, 0}, {0}},
    .options_size = sizeof(OutputOptions),
    .run = show_servers,
};
