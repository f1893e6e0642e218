// Arithmetic and logic, whose results are defined to the bit. src/units/arithmetic.rs gives them.
#pragma once
#include "lanewise.cuh"

#if MODULE == 700
LANEWISE(fp32, u32, TERNARY_32("fma.rn.f32"), TERNARY_32("fma.rz.f32"), TERNARY_32("fma.rm.f32"),
         TERNARY_32("fma.rp.f32"), BINARY_32("add.rn.f32"), BINARY_32("add.rz.f32"), BINARY_32("mul.rn.f32"),
         BINARY_32("mul.rp.f32"), BINARY_32("min.f32"), BINARY_32("max.f32"))

LANEWISE(fp64, u64, TERNARY_64("fma.rn.f64"), TERNARY_64("fma.rz.f64"), TERNARY_64("fma.rp.f64"),
         BINARY_64("add.rn.f64"), BINARY_64("add.rm.f64"), BINARY_64("mul.rn.f64"), BINARY_64("max.f64"))

LANEWISE(fp16, u32, TERNARY_32("fma.rn.f16x2"), TERNARY_32("fma.rn.f16x2"), BINARY_32("add.rn.f16x2"),
         BINARY_32("sub.rn.f16x2"), BINARY_32("mul.rn.f16x2"), BINARY_32("mul.rn.f16x2"))

LANEWISE(int32, u32, TERNARY_32("mad.lo.u32"), TERNARY_32("mad.hi.u32"), BINARY_32("mul.hi.s32"),
         SPELT_32("add.u32 twice", "{ .reg .b32 sum; add.u32 sum, %1, %2; add.u32 %0, sum, %3; }"),
         BINARY_32("sub.u32"), TERNARY_32("dp4a.s32.s32"), TERNARY_32("sad.u32"), BINARY_32("min.s32"),
         BINARY_32("max.u32"))

LANEWISE(int64, u64, BINARY_64("add.u64"), BINARY_64("sub.u64"), BINARY_64("mul.lo.u64"), BINARY_64("mul.hi.u64"),
         SPELT_64("mad.wide.u32",
                  "{ .reg .b32 x, y; cvt.u32.u64 x, %1; cvt.u32.u64 y, %2; mad.wide.u32 %0, x, y, %3; }"))

LANEWISE(logic, u32, SPELT_32("lop3 xor", "lop3.b32 %0, %1, %2, %3, 0x96;"),
         SPELT_32("lop3 majority", "lop3.b32 %0, %1, %2, %3, 0xe8;"),
         SPELT_32("lop3 select", "lop3.b32 %0, %1, %2, %3, 0xca;"), TERNARY_32("shf.l.wrap.b32"),
         TERNARY_32("shf.r.wrap.b32"), TERNARY_32("prmt.b32"),
         SPELT_32("setp and selp", "{ .reg .pred less; setp.lt.s32 less, %1, %2; selp.b32 %0, %3, %1, less; }"),
         UNARY_32("brev.b32"), UNARY_32("popc.b32"), UNARY_32("clz.b32"))
#endif

#if MODULE == 800
LANEWISE(bf16, u32, TERNARY_32("fma.rn.bf16x2"), TERNARY_32("fma.rn.bf16x2"), TERNARY_32("fma.rn.bf16x2"),
         TERNARY_32("fma.rn.bf16x2"), BINARY_32("min.bf16x2"), BINARY_32("max.bf16x2"))
#endif
