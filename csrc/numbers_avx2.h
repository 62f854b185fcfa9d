// The most common cells of numbers.cpp, four at a time. It converts the others one by one.
#pragma once

#if defined(__GNUC__) && defined(__x86_64__)
#define FF_HAS_AVX2_NUMBERS

#include <immintrin.h>

#include <type_traits>

#include "bytes.h"

#define FF_AVX2 __attribute__((target("avx2")))

namespace fastframe::avx2 {

// Four int64, with the operators that GCC and Clang give them. A comparison gives -1 where it holds.
using Lanes = __m256i;

// For each byte, the positions of its set bits.
struct BitPositions {
  std::uint8_t of[256][8] = {};

  constexpr BitPositions() {
    for (int bits = 0; bits < 256; ++bits)
      for (std::uint8_t bit = 0, count = 0; bit < 8; ++bit)
        if (bits >> bit & 1) of[bits][count++] = bit;
  }
};
inline constexpr BitPositions kBitPositions;

// Lists the offset after each separator and line feed, 32 bytes at a time, until the text or the room ends.
FF_AVX2 inline Offset* list_cells(const ParseNumbers& task, Index* listed, Offset* next, const Offset* end) {
  const Lanes separator = _mm256_set1_epi8(static_cast<char>(task.separator)), feed = _mm256_set1_epi8('\n');
  const Byte *at = task.text + *listed, *const stop = task.text + task.size;
  Lanes base = _mm256_set1_epi32(static_cast<int>(*listed + 1));
  for (; end - next >= 32 && stop - at >= 32; at += 32) {
    const Lanes bytes = _mm256_loadu_si256(reinterpret_cast<const Lanes*>(at));
    const auto ends = static_cast<unsigned>(
        _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, separator) | _mm256_cmpeq_epi8(bytes, feed)));
    for (int shift = 0; shift < 32; shift += 8) {
      const unsigned bits = ends >> shift & 0xFF;
      const Lanes found = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<Index>(kBitPositions.of[bits])));
      _mm256_storeu_si256(reinterpret_cast<Lanes*>(next), _mm256_add_epi32(found, base));
      next += __builtin_popcount(bits);
      base = _mm256_add_epi32(base, _mm256_set1_epi32(8));
    }
  }
  *listed = at - task.text;
  return next;
}

// The eight bytes at each of four offsets, with '0' to '9' as 0 to 9.
FF_AVX2 FF_INLINE Lanes digits_at(const Byte* text, const Offset* at, Index step, Index shift) {
  return Lanes{load<Index>(text + at[0] + shift), load<Index>(text + at[step] + shift),
               load<Index>(text + at[2 * step] + shift), load<Index>(text + at[3 * step] + shift)} ^
         _mm256_set1_epi8('0');
}

FF_AVX2 FF_INLINE Lanes bits_in(Lanes bytes) { return _mm256_slli_epi64(bytes, 3); }

// The first `count` bytes, moved to the end.
FF_AVX2 FF_INLINE Lanes first(Lanes bytes, Lanes count) {
  return _mm256_sllv_epi64(bytes, bits_in(8 - count));
}

FF_AVX2 FF_INLINE Lanes last(Lanes bytes, Lanes count) {
  return bytes & ~_mm256_srlv_epi64(_mm256_set1_epi8(-1), bits_in(count));
}

FF_AVX2 FF_INLINE Lanes less(Lanes count, Index amount) {
  return _mm256_subs_epu16(count, _mm256_set1_epi64x(amount));
}

// Bytes that are not digits show in `faults`.
FF_AVX2 FF_INLINE Lanes value_of(Lanes digits, Lanes* faults) {
  *faults |= _mm256_subs_epu8(digits, _mm256_set1_epi8(9));
  const Lanes twos = _mm256_maddubs_epi16(digits, _mm256_set1_epi16(1 << 8 | 10));
  const Lanes fours = _mm256_madd_epi16(twos, _mm256_set1_epi32(1 << 16 | 100));
  return _mm256_mul_epu32(fours, _mm256_set1_epi64x(10'000)) + _mm256_srli_epi64(fours, 32);
}

// For integers below 2^52.
FF_AVX2 FF_INLINE __m256d as_floats(Lanes integers) {
  const __m256d bias = _mm256_set1_pd(0x1p52);
  return _mm256_castsi256_pd(integers | _mm256_castpd_si256(bias)) - bias;
}

// Integers of up to eight bytes, and floats of up to 15 digits with no exponent: these are exact until the
// one division. `rows` is a multiple of four, up to 64. Returns a bit for each row that was not converted.
template <class T>
FF_AVX2 std::uint64_t convert(const Byte* text, Byte point, const Offset* starts, Index width, Index rows,
                              Byte* values) {
  std::uint64_t converted = 0;
  for (Index row = 0; row < rows; row += 4, starts += 4 * width) {
    const Lanes bounds{load<Index>(starts), load<Index>(starts + width), load<Index>(starts + 2 * width),
                       load<Index>(starts + 3 * width)};
    const Lanes size = _mm256_srli_epi64(bounds, 32) - (bounds & 0xFFFFFFFF) - 1;
    Lanes head = digits_at(text, starts, width, 0);
    const Lanes is_negative = (head & 0xFF) == ('-' ^ '0'), count = size + is_negative;
    head = _mm256_srlv_epi64(head, is_negative & 8);

    Lanes whole = count, faults = size > 8;
    if constexpr (std::is_same_v<T, double>) {
      const Lanes points = _mm256_cmpeq_epi8(head, _mm256_set1_epi8(static_cast<char>(point ^ '0')));
      const Lanes before = _mm256_sub_epi64(points, _mm256_set1_epi64x(1)) & ~points & _mm256_set1_epi8(1);
      whole = _mm256_min_epu32(_mm256_sad_epu8(before, Lanes{}), count);
      faults = (whole > 7) | (count > 16);
    }
    faults |= (whole < 1) | (((head & 0xFF) == 0) & (whole > 1));
    Lanes value = value_of(first(head, whole), &faults);

    if constexpr (std::is_same_v<T, double>) {
      const Lanes places = less(count - whole, 1), eight_digits = _mm256_set1_epi64x(100'000'000);
      const Lanes high = value_of(last(digits_at(text, starts + 1, width, -17), less(places, 8)), &faults);
      const Lanes low = value_of(last(digits_at(text, starts + 1, width, -9), places), &faults);
      const Lanes tens = _mm256_setr_epi32(1, 10, 100, 1000, 10'000, 100'000, 1'000'000, 10'000'000);
      const __m256d unit = as_floats(_mm256_mul_epu32(_mm256_permutevar8x32_epi32(tens, places),
                                                      ((places > 7) & (eight_digits - 1)) + 1));
      const __m256d digits = as_floats(value) * unit + as_floats(_mm256_mul_epu32(high, eight_digits) + low);
      value = _mm256_castpd_si256(digits / unit) | _mm256_slli_epi64(is_negative, 63);
    } else {
      value = (value ^ is_negative) - is_negative;
    }
    _mm256_storeu_si256(reinterpret_cast<Lanes*>(values + 8 * row), value);
    converted |= static_cast<std::uint64_t>(_mm256_movemask_pd(_mm256_castsi256_pd(faults == 0))) << row;
  }
  return ~converted;
}

}  // namespace fastframe::avx2
#endif
