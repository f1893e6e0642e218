// Conversions between types. src/units/conversions.rs gives their results.
#pragma once
#include "lanewise.cuh"

// PTX lets a conversion's registers be wider than its types, but not a half's or a byte's.
#define FROM_16(name) SPELT_32(name, "{ .reg .b16 low, high; mov.b32 {low, high}, %1; " name " %0, low; }")
#define TO_16(name, first, second) \
    SPELT_32(name, "{ .reg .b16 low, high; " name " low, " first "; " name " high, " second "; mov.b32 %0, {low, high}; }")
#define FROM_32(name) SPELT_64(name, "{ .reg .b32 x; cvt.u32.u64 x, %1; " name " %0, x; }")
#define TO_32(name) SPELT_64(name, "{ .reg .b32 x, y; " name " x, %1; " name " y, %2; mov.b64 %0, {x, y}; }")

#if MODULE == 700
LANEWISE(convert32, u32, TO_16("cvt.rn.f16.f32", "%1", "%2"), FROM_16("cvt.f32.f16"), UNARY_32("cvt.rni.s32.f32"),
         UNARY_32("cvt.rzi.u32.f32"), UNARY_32("cvt.rn.f32.s32"), UNARY_32("cvt.rz.f32.s32"),
         UNARY_32("cvt.rmi.f32.f32"))

LANEWISE(convert64, u64, FROM_32("cvt.f64.f32"), TO_32("cvt.rn.f32.f64"), UNARY_64("cvt.rn.f64.s64"),
         UNARY_64("cvt.rzi.s64.f64"), UNARY_64("cvt.rni.f64.f64"))
#endif

#if MODULE == 800
LANEWISE(convert16, u32, BINARY_32("cvt.rn.bf16x2.f32"), BINARY_32("cvt.rz.bf16x2.f32"),
         BINARY_32("cvt.rn.f16x2.f32"), BINARY_32("cvt.rz.f16x2.f32"))
#endif

// Ada's module needs a later driver than Hopper's, so both have it.
#if MODULE == 890 || MODULE == 900
LANEWISE(convert8, u32, TO_16("cvt.rn.satfinite.e4m3x2.f32", "%1, %2", "%3, %1"),
         TO_16("cvt.rn.satfinite.e5m2x2.f32", "%1, %2", "%3, %1"), FROM_16("cvt.rn.f16x2.e4m3x2"),
         FROM_16("cvt.rn.f16x2.e5m2x2"))
#endif
