/* An LD_PRELOAD library that adds an offset to the wall clock. The monotonic clock is unchanged.
 *
 * CLOCK_OFFSET_FILE names a file that holds the offset in seconds, as one native int64.
 * It makes system calls directly: dlsym allocates, and jemalloc reads the clock while it starts.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *offset_seconds;

__attribute__((constructor)) static void map_offset_file(void) {
    int descriptor = open(getenv("CLOCK_OFFSET_FILE"), O_RDONLY);
    offset_seconds = mmap(NULL, sizeof *offset_seconds, PROT_READ, MAP_SHARED, descriptor, 0);
    if (offset_seconds == MAP_FAILED) abort();
    close(descriptor);
}

int clock_gettime(clockid_t clock_id, struct timespec *result) {
    int status = syscall(SYS_clock_gettime, clock_id, result);
    if (!status && offset_seconds && clock_id == CLOCK_REALTIME) result->tv_sec += *offset_seconds;
    return status;
}

int gettimeofday(struct timeval *result, void *timezone) {
    struct timespec now;
    int status = clock_gettime(CLOCK_REALTIME, &now);
    *result = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    return status;
}

time_t time(time_t *result) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (result) *result = now.tv_sec;
    return now.tv_sec;
}
