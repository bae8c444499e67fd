// What the system says of swapping, and of a server that someone else started.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/compare/contest.h"

#ifdef __APPLE__

#include <arpa/inet.h>
#include <libproc.h>
#include <mach/mach.h>

enum {
    MOST_LISTED = 4096
};

uint64_t machine_swap_count(void) {
    vm_statistics64_data_t statistics = {0};
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    host_statistics64(mach_host_self(), HOST_VM_INFO64, (host_info64_t)&statistics, &count);
    return statistics.swapouts;
}

static bool listens_on(pid_t process, int port) {
    static struct proc_fdinfo files[MOST_LISTED];
    int count = proc_pidinfo(process, PROC_PIDLISTFDS, 0, files, sizeof files) / (int)sizeof *files;
    for (int index = 0; index < count; index++) {
        struct socket_fdinfo socket;
        const struct tcp_sockinfo *tcp = &socket.psi.soi_proto.pri_tcp;
        if (files[index].proc_fdtype == PROX_FDTYPE_SOCKET &&
            proc_pidfdinfo(process, files[index].proc_fd, PROC_PIDFDSOCKETINFO, &socket, sizeof socket) > 0 &&
            socket.psi.soi_kind == SOCKINFO_TCP && tcp->tcpsi_state == TSI_S_LISTEN &&
            ntohs((uint16_t)tcp->tcpsi_ini.insi_lport) == port) {
            return true;
        }
    }
    return false;
}

static uint64_t process_peak(pid_t process) {
    struct rusage_info_v4 usage = {0};
    proc_pid_rusage(process, RUSAGE_INFO_V4, (rusage_info_t *)&usage);
    return usage.ri_lifetime_max_phys_footprint;
}

uint64_t machine_listener_peak(int port) {
    static pid_t processes[MOST_LISTED];
    int count = proc_listallpids(processes, sizeof processes);
    for (int index = 0; index < count; index++) {
        pid_t listener = processes[index];
        if (listens_on(listener, port)) {
            uint64_t peak = process_peak(listener);
            for (int left = proc_listchildpids(listener, processes, sizeof processes); left > 0; left--) {
                peak += process_peak(processes[left - 1]);
            }
            return peak;
        }
    }
    return 0;
}

#else

#include <glob.h>
#include <unistd.h>

// The number after `label` on the first line that starts with it, or 0.
static uint64_t read_labelled(const char *path, const char *label) {
    FILE *file = fopen(path, "r");
    char line[256];
    uint64_t number = 0;
    while (file != NULL && number == 0 && fgets(line, sizeof line, file) != NULL) {
        number = text_starts_with(line, label) ? strtoull(line + strlen(label), NULL, 10) : 0;
    }
    if (file != NULL) {
        (void)fclose(file);
    }
    return number;
}

uint64_t machine_swap_count(void) {
    return read_labelled("/proc/vmstat", "pswpout ");
}

// Writes what a descriptor of the listening socket links to, if the table has one.
static void find_socket(const char *table, int port, char *link, size_t size) {
    FILE *file = fopen(table, "r");
    char line[512];
    while (file != NULL && fgets(line, sizeof line, file) != NULL) {
        char own_port[8];
        char inode[24];
        if (sscanf(line, "%*s %*[^:]:%7s %*s 0A %*s %*s %*s %*s %*s %23s", own_port, inode) == 2 &&
            strtol(own_port, NULL, 16) == port) {
            (void)snprintf(link, size, "socket:[%s]", inode);
        }
    }
    if (file != NULL) {
        (void)fclose(file);
    }
}

static uint64_t find_listener(int port) {
    char wanted[48] = "";
    find_socket("/proc/net/tcp", port, wanted, sizeof wanted);
    find_socket("/proc/net/tcp6", port, wanted, sizeof wanted);
    glob_t files = {0};
    uint64_t listener = 0;
    if (wanted[0] != '\0' && glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &files) == 0) {
        for (size_t index = 0; index < files.gl_pathc && listener == 0; index++) {
            char link[sizeof wanted] = "";
            if (readlink(files.gl_pathv[index], link, sizeof link - 1) > 0 && strcmp(link, wanted) == 0) {
                listener = strtoull(files.gl_pathv[index] + strlen("/proc/"), NULL, 10);
            }
        }
    }
    globfree(&files);
    return listener;
}

uint64_t machine_listener_peak(int port) {
    uint64_t listener = find_listener(port);
    glob_t files = {0};
    uint64_t kibibytes = 0;
    if (listener != 0 && glob("/proc/[0-9]*/status", GLOB_NOSORT, NULL, &files) == 0) {
        for (char **path = files.gl_pathv; *path != NULL; path++) {
            if (read_labelled(*path, "Pid:") == listener || read_labelled(*path, "PPid:") == listener) {
                kibibytes += read_labelled(*path, "VmHWM:");
            }
        }
    }
    globfree(&files);
    return kibibytes * 1024;
}

#endif
