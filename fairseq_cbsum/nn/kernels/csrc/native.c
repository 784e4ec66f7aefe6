/* The library's entry points: each kernel, compiled for each instruction set, run on threads.
 * It uses neither Python's nor torch's API. */

#include "common.h"

#include "attention.h"
#include "softmax.h"

#define EXPORT __attribute__((visibility("default")))

/* GOMP_parallel of the OpenMP runtime that torch has loaded; NULL runs on one thread. */
static void (*parallel)(void (*)(void *), void *, unsigned, unsigned);
static int instruction_set; /* 0: the platform's baseline, 1: AVX2, 2: AVX-512 */

EXPORT void cbsum_configure(void *gomp_parallel, int most) {
    int best = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        best = __builtin_cpu_supports("avx512f") ? 2 : 1;
#endif
    parallel = gomp_parallel;
    instruction_set = best < most ? best : most;
}

EXPORT int cbsum_instruction_set(void) { return instruction_set; }

typedef struct {
    Task task;
    const void *arguments;
    i64 count, next;
    int failed;
} Job;

static void work(void *shared) {
    Job *job = shared;
#ifdef __x86_64__
    /* Tiny attention weights make subnormal numbers, which many CPUs handle very slowly. */
    const unsigned modes = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(modes | 0x8040);
#endif
    for (i64 i; (i = __atomic_fetch_add(&job->next, 1, __ATOMIC_RELAXED)) < job->count;)
        if (job->task(job->arguments, i)) __atomic_store_n(&job->failed, 1, __ATOMIC_RELAXED);
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(modes);
#endif
}

static int run(Task task, const void *arguments, i64 count, int threads) {
    Job job = {task, arguments, count, 0, 0};
    if (parallel && threads > 1 && count > 1)
        parallel(work, &job, threads, 0);
    else
        work(&job);
    return job.failed;
}

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,fma")))
#define AVX512 __attribute__((target("avx512f,avx2,fma")))
#else
#define AVX2
#define AVX512
#endif

#define KERNEL(name, Arguments, count)                                                   \
    static int name##_0(const void *call, i64 i) { return name(call, i); }               \
    AVX2 static int name##_1(const void *call, i64 i) { return name(call, i); }          \
    AVX512 static int name##_2(const void *call, i64 i) { return name(call, i); }        \
    EXPORT int cbsum_##name(const Arguments *call, int threads) {                        \
        const Task variants[] = {name##_0, name##_1, name##_2};                          \
        return run(variants[instruction_set], call, count, threads);                     \
    }

KERNEL(attend, Attend, call->look.rows)
KERNEL(attend_backward, AttendBackward, call->look.memory.articles)
KERNEL(log_sum_exp, LogSumExp, call->rows)
