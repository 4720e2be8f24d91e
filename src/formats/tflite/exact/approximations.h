// The approximations of exp, log and others that TFLite's integer kernels are built on. Each
// rounds where TFLite does. "Qm" is a 32-bit fixed-point number with m integer bits and 31 - m
// fractional ones. In Q0, the largest number stands for 1.
#pragma once

#include "src/formats/tflite/exact/fixed_point.h"

namespace quantplan::tflite::exact {

// e^x in Q0, for x <= 0 with at most 5 integer bits.
int32_t ExpOfNegative(int32_t x, int integer_bits);

// 1 / (1 + x) for 0 <= x <= 1, both in Q0.
int32_t ReciprocalOfOnePlus(int32_t x);

// From Q4 to Q0.
int32_t FixedLogistic(int32_t x);
int32_t FixedTanh(int32_t x);

// The natural logarithm of x >= 1, from Q12 to Q5.
int32_t FixedLog(int32_t x);

// 1 / sqrt(n) for an integer n. It is 1 if n < 1.
Multiplier InverseSqrt(int32_t n);

// The 16-bit kernels interpolate in tables. These two take and give 16-bit codes, and their
// results have 15 fractional bits. The codes stand for -10 <= x <= 0 and for 0 <= x <= 1.
int32_t TabulatedExp(int32_t code);
int32_t TabulatedReciprocalOfOnePlus(int32_t code);

// The logistic function of position / (24 * 2^bits) >= 0, with 16 + bits fractional bits. Past the
// end of its table it is `limit`.
int32_t TabulatedLogistic(int64_t position, int bits, int32_t limit);

}  // namespace quantplan::tflite::exact
