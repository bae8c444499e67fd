#include "server/access.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    HOST_CAPACITY = 256
};

static bool is_listed(const NameList *list, const char *name) {
    for (int i = 0; i < list->count; i++) {
        if (strcasecmp(list->names[i], name) == 0) {
            return true;
        }
    }
    return false;
}

bool access_is_loopback(const char *host) {
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, host, &four) == 1) {
        return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
    }
    if (inet_pton(AF_INET6, host, &six) == 1) {
        return IN6_IS_ADDR_LOOPBACK(&six);
    }
    return strcasecmp(host, "localhost") == 0;
}

bool access_is_address(const char *host) {
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

// From "name", "name:port", "[address]" or "[address]:port".
static bool split_host(const char *header, char host[HOST_CAPACITY]) {
    bool bracketed = header[0] == '[';
    const char *start = header + bracketed;
    size_t size = strcspn(start, bracketed ? "]" : ":");
    if (size >= HOST_CAPACITY || (bracketed && start[size] != ']')) {
        return false;
    }
    (void)snprintf(host, HOST_CAPACITY, "%.*s", (int)size, start);
    const char *port = start + size + bracketed;
    return port[0] == '\0' || (port[0] == ':' && port[1 + strspn(port + 1, "0123456789")] == '\0');
}

static bool host_passes(const AccessRules *rules, const char *header) {
    char host[HOST_CAPACITY];
    return split_host(header, host) && (access_is_loopback(host) || is_listed(&rules->hosts, host) ||
                                        (rules->networked && access_is_address(host)));
}

static bool is_own_page(const char *origin, const char *host) {
    const char *separator = strstr(origin, "://");
    return host != NULL && separator != NULL && strcasecmp(separator + strlen("://"), host) == 0;
}

bool access_check_source(const AccessRules *rules, Exchange *exchange, Refusal *refusal) {
    // Browsers always send Host, so a request without one comes from no page.
    const char *host = exchange_header(exchange, "Host");
    if (host != NULL && !host_passes(rules, host)) {
        return refusal_set(refusal, STATUS_FORBIDDEN, "host_not_allowed",
                           "the host '%.200s' is not allowed: see --allowed-host", host);
    }
    const char *origin = exchange_header(exchange, "Origin");
    if (origin == NULL) {
        return true;
    }
    if (!is_own_page(origin, host) && !is_listed(&rules->origins, origin)) {
        return refusal_set(refusal, STATUS_FORBIDDEN, "origin_not_allowed",
                           "the origin '%.200s' is not allowed: see --allowed-origin", origin);
    }
    exchange_add_header(exchange, "Access-Control-Allow-Origin", origin);
    exchange_add_header(exchange, "Vary", "Origin");
    return true;
}

// The time that this takes does not tell how much of a guess was right.
static bool is_key(const char *key, const char *guess) {
    if (guess == NULL) {
        return false;
    }
    size_t key_size = strlen(key);
    size_t guess_size = strlen(guess);
    volatile unsigned difference = key_size != guess_size;
    for (size_t i = 0; i < guess_size; i++) {
        difference |= (unsigned char)(guess[i] ^ key[i % key_size]);
    }
    return difference == 0;
}

static const char *bearer_token(const char *header) {
    static const char SCHEME[] = "Bearer ";
    if (header == NULL || strncasecmp(header, SCHEME, strlen(SCHEME)) != 0) {
        return NULL;
    }
    header += strlen(SCHEME);
    return header + strspn(header, " ");
}

bool access_check_key(const AccessRules *rules, Exchange *exchange, Refusal *refusal) {
    const char *bearer = bearer_token(exchange_header(exchange, "Authorization"));
    const char *plain = exchange_header(exchange, "x-api-key");
    if (is_key(rules->key, bearer) || is_key(rules->key, plain)) {
        return true;
    }
    exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
    return refusal_set(refusal, STATUS_UNAUTHORIZED, "invalid_api_key",
                       "the API key is %s: send 'Authorization: Bearer KEY'. Unless --api-key or "
                       "DUNLIN_API_KEY set another, KEY is in the file 'key' in DUNLIN_HOME (~/.dunlin)",
                       bearer == NULL && plain == NULL ? "missing" : "wrong");
}

void access_answer_preflight(Exchange *exchange) {
    const char *headers = exchange_header(exchange, "Access-Control-Request-Headers");
    if (headers != NULL) {
        exchange_add_header(exchange, "Access-Control-Allow-Headers", headers);
    }
    exchange_add_header(exchange, "Access-Control-Allow-Methods", "GET, POST");
    exchange_reply(exchange, STATUS_NO_CONTENT, &(Buffer){0});
}
