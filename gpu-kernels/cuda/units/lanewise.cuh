// Instructions that give each lane one result from up to three operands.
#pragma once
#include "exam.cuh"

constexpr u32 LANEWISE_THREADS = 512;

// In `text`, %0 is the result, and %1 to %3 are the operands.
#define INSTRUCTION(Word, constraint, mark, name, text)                                                    \
    [](Word a, Word b, Word c) {                                                                           \
        Word result;                                                                                       \
        asm volatile(text : "=" constraint(result) : constraint(a), constraint(b), constraint(c));         \
        mark(result, a, name);                                                                             \
        return result;                                                                                     \
    }
#define SPELT_32(name, text) INSTRUCTION(u32, "r", MARK_32, name, text)
#define SPELT_64(name, text) INSTRUCTION(u64, "l", MARK_64, name, text)
#define UNARY_32(name) SPELT_32(name, name " %0, %1;")
#define BINARY_32(name) SPELT_32(name, name " %0, %1, %2;")
#define TERNARY_32(name) SPELT_32(name, name " %0, %1, %2, %3;")
#define UNARY_64(name) SPELT_64(name, name " %0, %1;")
#define BINARY_64(name) SPELT_64(name, name " %0, %1, %2;")
#define TERNARY_64(name) SPELT_64(name, name " %0, %1, %2, %3;")

// Every lane of every warp does every case of every instruction. The instructions take turns, so a
// pipe's inputs change with each cycle. A warp always holds one whole group of 32 cases.
template <typename Word, typename... Instructions>
__device__ inline void lanewise(const Exam &exam, Instructions... instructions) {
    constexpr u32 COUNT = sizeof...(instructions);
    const u32 stride = exam.ballots ? WARP : 1;
#pragma unroll 1
    for (u32 step = 0; step < exam.count; step += stride) {
        const u32 own = step ^ lane_id();
        const auto operand = [&](u32 i, u32 which) { return exam.operands + (i * 3 + which) * exam.count + own; };
        Word a[COUNT], b[COUNT], c[COUNT], answers[COUNT];
#pragma unroll
        for (u32 i = 0; i < COUNT; i++) {
            a[i] = Word(__ldg(operand(i, 0)));
            b[i] = Word(__ldg(operand(i, 1)));
            c[i] = Word(__ldg(operand(i, 2)));
            answers[i] = Word(__ldg(exam.answers + i * exam.count + own));
        }
        await_pulse(exam);
#pragma unroll 1
        for (u32 repeat = 0; repeat < exam.repeats; repeat++) {
            Word results[COUNT], wrong = 0;
            u32 next = 0;
            ((results[next] = instructions(a[next], b[next], c[next]), next++), ...);
#pragma unroll
            for (u32 i = 0; i < COUNT; i++) {
                wrong |= results[i] ^ answers[i];
            }
            if (wrong != 0) {
#pragma unroll
                for (u32 i = 0; i < COUNT; i++) {
                    compare(exam, i * exam.count + own, answers[i], results[i]);
                    a[i] = read_afresh<Word>(operand(i, 0));
                }
            }
        }
    }
    finish(exam);
}

#define LANEWISE(name, Word, ...) \
    TEST(name, LANEWISE_THREADS) { lanewise<Word>(exam, __VA_ARGS__); }
