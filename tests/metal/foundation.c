// Strings, errors, arrays and the process.
#include <stdlib.h>
#include <string.h>

#include "metal/double.h"

// A string, or an error and its description.
typedef struct Text {
    Instance instance;
    char *text;
    long code;
} Text;

static void finish_text(Instance *self) {
    free(((Text *)self)->text);
}

static uintptr_t make_text(const Class *class, const char *text, long code) {
    Text *made = instance_create(class);
    made->text = strdup(text);
    made->code = code;
    return instance_autorelease(made);
}

METHOD(string_with_text) {
    return make_string(va_arg(arguments, const char *));
}

METHOD(own_text) {
    return (uintptr_t)((Text *)self)->text;
}

const Class STRING_CLASS = {"NSString", sizeof(Text),
                            METHODS({"+stringWithUTF8String:", string_with_text}, {"UTF8String", own_text}),
                            finish_text};

uintptr_t make_string(const char *text) {
    return make_text(&STRING_CLASS, text, 0);
}

const char *next_text(va_list arguments) {
    return ((Text *)next_instance(arguments, &STRING_CLASS))->text;
}

METHOD(description_of) {
    return make_string(((Text *)self)->text);
}

METHOD(code_of) {
    return (uintptr_t)((Text *)self)->code;
}

static const Class ERROR_CLASS = {"NSError", sizeof(Text),
                                  METHODS({"localizedDescription", description_of}, {"code", code_of}),
                                  finish_text};

uintptr_t make_error(long code, const char *description) {
    return make_text(&ERROR_CLASS, description, code);
}

uintptr_t fail_with(va_list arguments, const char *description) {
    *va_arg(arguments, uintptr_t *) = make_error(3, description);
    return 0;
}

typedef struct Array {
    Instance instance;
    Instance *item;
} Array;

METHOD(count_of) {
    return ((Array *)self)->item != NULL;
}

METHOD(item_at) {
    REQUIRE(va_arg(arguments, unsigned long) == 0 && ((Array *)self)->item != NULL,
            "an index is beyond an array");
    return (uintptr_t)((Array *)self)->item;
}

static void finish_array(Instance *self) {
    instance_release(((Array *)self)->item);
}

static const Class ARRAY_CLASS = {"NSArray", sizeof(Array),
                                  METHODS({"count", count_of}, {"objectAtIndex:", item_at}), finish_array};

Instance *make_array(Instance *item) {
    Array *array = instance_create(&ARRAY_CLASS);
    array->item = item;
    return &array->instance;
}

METHOD(process_info) {
    return instance_autorelease(instance_create(&PROCESS_CLASS));
}

METHOD(version_string) {
    if (has_fault("old-system", NULL)) {
        return make_string("Version 14.7 (Build 23H124)");
    }
    return make_string(has_fault("new-system", NULL) ? "Version 15.1 (Build 24B83)"
                                                     : "Version 15.0 (Build 24A335)");
}

METHOD(is_at_least) {
    typedef struct {
        long parts[3];
    } Version;
    Version wanted = va_arg(arguments, Version);
    long major = has_fault("old-system", NULL) ? 14 : 15;
    return wanted.parts[0] < major ||
           (wanted.parts[0] == major && wanted.parts[1] == 0 && wanted.parts[2] == 0);
}

const Class PROCESS_CLASS = {"NSProcessInfo", sizeof(Instance),
                             METHODS({"+processInfo", process_info},
                                     {"operatingSystemVersionString", version_string},
                                     {"isOperatingSystemAtLeastVersion:", is_at_least}),
                             NULL};
