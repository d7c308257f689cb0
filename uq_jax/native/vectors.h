// Vectors of floats, in the notation that GCC and Clang share on every processor.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#endif

// A call would send every vector through memory.
#define UQ_INLINE __attribute__((always_inline)) inline

#if defined(__AVX512F__)
#define UQ_LANES 16
#define UQ_X86(operation) _mm512_##operation
#elif defined(__AVX2__)
#define UQ_LANES 8
#define UQ_X86(operation) _mm256_##operation
#elif defined(__SSE2__)
#define UQ_LANES 4
#define UQ_X86(operation) _mm_##operation
#else
#define UQ_LANES 4  // as in Arm's NEON
#endif

namespace uq {

constexpr int kLanes = UQ_LANES;

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));  // also the result of a comparison
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef uint16_t Shorts __attribute__((vector_size(2 * kLanes)));

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kLn2 = 0.69314718f;
constexpr float kUnderflow = -88;  // Exp gives exactly 0 here.

UQ_INLINE Floats Splat(float x) { return x - Floats{}; }
UQ_INLINE Floats ToFloats(Ints x) { return __builtin_convertvector(x, Floats); }

// Both give b if either is NaN. x86 has an instruction for that, which GCC does not find itself.
#ifdef UQ_X86
UQ_INLINE Floats Max(Floats a, Floats b) { return UQ_X86(max_ps)(a, b); }
UQ_INLINE Floats Min(Floats a, Floats b) { return UQ_X86(min_ps)(a, b); }
#else
UQ_INLINE Floats Max(Floats a, Floats b) { return a > b ? a : b; }
UQ_INLINE Floats Min(Floats a, Floats b) { return a < b ? a : b; }
#endif

UQ_INLINE bool Any(Ints mask) {
  int32_t any = 0;
  for (int lane = 0; lane < kLanes; ++lane) any |= mask[lane];
  return any;
}

// Exp needs this first. A clamped exponent can also be multiplied by its weight of 0.
UQ_INLINE Floats Clamp(Floats x) { return Max(x, Splat(kUnderflow)); }

// exp(x) for kUnderflow <= x <= 0, as 2^n exp(r) with |r| <= ln(2) / 2.
UQ_INLINE Floats Exp(Floats x) {
  // Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
  constexpr float kRound = (3 << 22) + 127;
  Floats rounded = x * (1 / kLn2) + kRound;
  Floats r = x - (rounded - kRound) * kLn2;
  Floats series = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720));
  series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * series)));
  return series * (Floats)((Bits)rounded << 23);
}

// log(x) for x >= 0, as n ln(2) + 2 atanh((m - 1) / (m + 1)) with sqrt(1/2) <= m < sqrt(2).
UQ_INLINE Floats Log(Floats x) {
  Ints n = (Ints)((Bits)x - (Bits)Splat(0.70710678f)) >> 23;
  Floats m = (Floats)((Bits)x - ((Bits)n << 23));
  Floats s = (m - 1) / (m + 1), z = s * s;
  Floats series = 2 + z * (2.f / 3 + z * (2.f / 5 + z * (2.f / 7 + z * (2.f / 9))));
  return x > 0 ? ToFloats(n) * kLn2 + s * series : Splat(-kInf);
}

UQ_INLINE Floats LogAddExp(Floats a, Floats b) {
  // Two impossible classes differ by NaN, which Clamp turns into an underflow.
  return Max(a, b) + Log(1 + Exp(Clamp(Min(a, b) - Max(a, b))));
}

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class Vector>
UQ_INLINE Vector Unaligned(const void* source) {
  Vector x;
  std::memcpy(&x, source, sizeof x);
  return x;
}

UQ_INLINE Floats Widen(const float* source) { return Unaligned<Floats>(source); }

UQ_INLINE Floats Widen(const BFloat16* source) {
  return (Floats)(__builtin_convertvector(Unaligned<Shorts>(source), Bits) << 16);
}

UQ_INLINE Floats Widen(const Float16* source) {
  Bits half = __builtin_convertvector(Unaligned<Shorts>(source), Bits);
  Bits magnitude = half & 0x7fff;
  Bits normal = (magnitude << 13) + ((127 - 15) << 23);
  Bits subnormal = (Bits)(ToFloats((Ints)magnitude) * 0x1p-24f);
  Bits finite = magnitude < 0x400 ? subnormal : normal;
  return (Floats)((magnitude < 0x7c00 ? finite : normal | 0x7f800000) | (half >> 15 << 31));
}

// Alternates the lanes of a and b, from lane kFirst on.
template <int kFirst, int... kLane>
UQ_INLINE Floats Interleave(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Ints{(kFirst + kLane / 2 + kLane % 2 * kLanes)...});
#endif
}

// Transposes kLanes vectors in place, by log2(kLanes) perfect shuffles.
UQ_INLINE void Transpose(Floats* square) {
  constexpr int kHalf = kLanes / 2;
  constexpr auto kEach = std::make_integer_sequence<int, kLanes>();
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Floats next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      next[2 * i] = Interleave<0>(square[i], square[i + kHalf], kEach);
      next[2 * i + 1] = Interleave<kHalf>(square[i], square[i + kHalf], kEach);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

}  // namespace uq
