// How many threads and how much memory this machine gives the process.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "base/numbers.h"

#ifdef __APPLE__

#include <sys/sysctl.h>

int cpu_default_threads(void) {
    int cores = 0;
    size_t size = sizeof cores;
    if (sysctlbyname("hw.perflevel0.physicalcpu", &cores, &size, NULL, 0) != 0) {
        sysctlbyname("hw.physicalcpu", &cores, &size, NULL, 0);
    }
    return max_int(cores, 1);
}

size_t cpu_memory_size(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

#else

#include <limits.h>
#include <sched.h>

enum {
    LINE_SIZE = 1024
};

// The first line of a small file, or an empty string.
static void read_line(const char *folder, const char *name, char line[LINE_SIZE]) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file == NULL || fgets(line, LINE_SIZE, file) == NULL) {
        line[0] = '\0';
    }
    if (file != NULL) {
        fclose(file);
    }
}

// A file's positive number, over a second one if that follows. Anything else, like "max", is no limit.
static double read_limit(const char *folder, const char *name) {
    char line[LINE_SIZE];
    read_line(folder, name, line);
    char *rest = NULL;
    double limit = strtod(line, &rest);
    double period = strtod(rest, NULL);
    return limit <= 0 ? INFINITY : period > 0 ? limit / period : limit;
}

// The tightest limit of that name on the process's control group and those above it.
static double group_limit(const char *name) {
    static const char root[] = "/sys/fs/cgroup";
    char line[LINE_SIZE];
    read_line("/proc/self", "cgroup", line);
    line[strcspn(line, "\n")] = '\0';
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s", root, strncmp(line, "0::/", 4) == 0 ? line + 3 : "");
    double limit = read_limit(folder, name);
    for (char *slash = NULL; (slash = strrchr(folder + strlen(root), '/')) != NULL;) {
        *slash = '\0';
        limit = fmin(limit, read_limit(folder, name));
    }
    return limit;
}

// Reads a list such as "0-3,8".
static cpu_set_t read_cpu_list(const char *folder, const char *name) {
    char line[LINE_SIZE];
    read_line(folder, name, line);
    cpu_set_t set;
    CPU_ZERO(&set);
    for (char *next = line; *next >= '0' && *next <= '9'; next += *next == ',') {
        long first = strtol(next, &next, 10);
        long last = *next == '-' ? strtol(next + 1, &next, 10) : first;
        for (long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++) {
            CPU_SET((size_t)cpu, &set);
        }
    }
    return set;
}

static int count_cores(const cpu_set_t *usable) {
    cpu_set_t seen;
    CPU_ZERO(&seen);
    int cores = 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, usable) && !CPU_ISSET(cpu, &seen)) {
            char folder[64];
            snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%zu/topology", cpu);
            cpu_set_t siblings = read_cpu_list(folder, "thread_siblings_list");
            CPU_OR(&seen, &seen, &siblings);
            cores++;
        }
    }
    return cores;
}

int cpu_default_threads(void) {
    cpu_set_t usable;
    if (sched_getaffinity(0, sizeof usable, &usable) != 0) {
        return max_int((int)sysconf(_SC_NPROCESSORS_ONLN), 1);
    }
    cpu_set_t fast = read_cpu_list("/sys/devices/cpu_core", "cpus"); // exists where cores are of two kinds
    CPU_AND(&fast, &fast, &usable);
    double cores = count_cores(CPU_COUNT(&fast) > 0 ? &fast : &usable);
    double old_quota = read_limit("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us") /
                       fmin(read_limit("/sys/fs/cgroup/cpu", "cpu.cfs_period_us"), 1e6);
    return max_int((int)fmin(cores, fmin(group_limit("cpu.max"), old_quota)), 1);
}

size_t cpu_memory_size(void) {
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double old_limit = read_limit("/sys/fs/cgroup/memory", "memory.limit_in_bytes");
    return (size_t)fmin(installed, fmin(group_limit("memory.max"), old_limit));
}

#endif
