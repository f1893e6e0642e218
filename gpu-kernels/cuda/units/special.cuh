// The special-function units, which only approximate. src/units/special.rs bounds them.
#pragma once
#include "lanewise.cuh"

// The unit sees, and gives, only the upper half of a double.
#define UPPER_HALF(name) \
    SPELT_32(name, "{ .reg .b32 low; .reg .f64 x; mov.b64 x, {0, %1}; " name " x, x; mov.b64 {low, %0}, x; }")

#if MODULE == 700
LANEWISE(special, u32, UNARY_32("rcp.approx.ftz.f32"), UNARY_32("rsqrt.approx.ftz.f32"),
         UNARY_32("sqrt.approx.ftz.f32"), UNARY_32("ex2.approx.ftz.f32"), UNARY_32("lg2.approx.ftz.f32"),
         UNARY_32("sin.approx.ftz.f32"), UNARY_32("cos.approx.ftz.f32"), UPPER_HALF("rcp.approx.ftz.f64"),
         UPPER_HALF("rsqrt.approx.ftz.f64"))
#endif

#if MODULE == 800
LANEWISE(activations, u32, UNARY_32("tanh.approx.f32"), UNARY_32("tanh.approx.f16x2"), UNARY_32("ex2.approx.f16x2"))
#endif
