/* The library's entry points: they choose the instruction set and share tasks among threads.
 * The library uses neither Python's nor torch's API. */

#include "calls.h"
#include "search.h"

#define EXPORT __attribute__((visibility("default")))

/* GOMP_parallel of the OpenMP runtime that torch has loaded; NULL runs on one thread. */
static void (*parallel)(void (*)(void *), void *, unsigned, unsigned);
static const Kernels *kernels = &baseline_kernels;

/* Takes the widest vectors that the CPU has, up to `most_lanes` floats. */
EXPORT void cbsum_configure(void *gomp_parallel, int most_lanes) {
    parallel = gomp_parallel;
    kernels = &baseline_kernels;
#ifdef __x86_64__
    if (most_lanes >= 8 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        kernels = &avx2_kernels;
    if (most_lanes >= 16 && __builtin_cpu_supports("avx512f")) kernels = &avx512_kernels;
#endif
}

EXPORT int cbsum_panel(void) { return kernels->panel; }

/* The sum of the kinds of numbers that the chosen kernels can multiply on this CPU. */
EXPORT int cbsum_kinds(void) {
#ifdef HAS_AVX512_DOTS
    if (kernels == &avx512_kernels)
        return FLOATS + HALVES * !!__builtin_cpu_supports("avx512bf16") +
               BYTES * !!__builtin_cpu_supports("avx512vnni");
#endif
    return kernels->panel == 16 ? FLOATS + BYTES : FLOATS;
}

typedef struct {
    Task task;
    const void *call;
    i64 count, next;
    int failed;
} Job;

static void work(void *shared) {
    Job *job = shared;
#ifdef __x86_64__
    /* Tiny probabilities make subnormal numbers, which many x86 CPUs handle very slowly. */
    const unsigned modes = _mm_getcsr();
    _mm_setcsr(modes | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
    for (i64 i; (i = __atomic_fetch_add(&job->next, 1, __ATOMIC_RELAXED)) < job->count;)
        if (job->task(job->call, i)) __atomic_store_n(&job->failed, 1, __ATOMIC_RELAXED);
#ifdef __x86_64__
    _mm_setcsr(modes);
    _mm_sfence(); /* for copy_to_memory */
#endif
}

static int run(Task task, const void *call, i64 count, int threads) {
    Job job = {task, call, count, 0, 0};
    if (parallel && threads > 1 && count > 1)
        parallel(work, &job, threads, 0);
    else
        work(&job);
    return job.failed;
}

#define ENTRY(name, Call, task, count) \
    EXPORT int cbsum_##name(const Call *call, int threads) { return run(task, call, count, threads); }

ENTRY(decoder, Decoder, kernels->decoder, call->recurrence.parts)
ENTRY(decoder_backward, DecoderBackward, kernels->decoder_backward, call->recurrence.parts)
ENTRY(logits, Logits, kernels->logits, blocks_of(call->vocabulary.words))
ENTRY(logits_backward, LogitsBackward, kernels->logits_backward, call->parts)
ENTRY(lstm, Lstm, kernels->lstm, call->sequences.directions * call->sequences.groups)
ENTRY(lstm_backward, LstmBackward, kernels->lstm_backward,
      call->sequences.directions * call->sequences.groups)
ENTRY(matmul, Matmul, kernels->matmul, call->parts)
ENTRY(quantize, Quantized, kernels->quantize, blocks_of(call->words))
ENTRY(mix, Mix, mix, call->p_attn.rows)
ENTRY(constrain, Constrain, constrain, 1)
ENTRY(top, Top, top, call->p_attn.rows)
ENTRY(select_beams, Select, select_beams, call->p_attn.rows / call->beam)

static int run_screen(const Screen *call, int threads) {
    return run(kernels->quantize_row, call, call->rows, 1) ||
           run(kernels->screen, call, blocks_of(call->layer.words), threads) ||
           (call->table && run(kernels->rescore, call, call->rows, threads));
}

EXPORT int cbsum_screen(const Screen *call, int threads) { return run_screen(call, threads); }

#include "beam.h"

EXPORT int cbsum_beam_search(const BeamSearch *call, int threads) { return beam_search(call, threads); }
