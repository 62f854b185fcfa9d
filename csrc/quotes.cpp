// Whether quoted lines need no more care, found with one bit for each byte. pyarrow then parses them.
#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "bytes.h"

namespace fastframe {
namespace {

using Word = std::uint64_t;
constexpr Index kBits = 64;

struct Marks {
  Word quotes = 0, edges = 0, spaces = 0;
};

// The lowest bit of each of eight bytes, side by side.
FF_INLINE Word lowest_bits(Word bytes) { return (bytes & 0x0101010101010101) * 0x0102040810204080 >> 56; }

FF_INLINE Marks marks_in(const Byte* text, Index count, Byte separator, Byte quote) {
  Byte kinds[kBits] = {};
  for (Index at = 0; at < count; ++at) {
    const Byte byte = text[at];
    const bool is_edge = (byte == separator) | (byte == '\n') | (byte == '\r');
    kinds[at] = static_cast<Byte>((byte == quote ? 1 : 0) | (is_edge ? 2 : 0) | (byte == ' ' ? 4 : 0));
  }
  Marks marks;
  for (Index at = 0; at < 8; ++at) {
    const Word eight = load<Word>(kinds, at);
    marks.quotes |= lowest_bits(eight) << 8 * at;
    marks.edges |= lowest_bits(eight >> 1) << 8 * at;
    marks.spaces |= lowest_bits(eight >> 2) << 8 * at;
  }
  return marks;
}

FF_INLINE Marks marks_in_word(const Byte* text, Byte separator, Byte quote) {
#ifdef __SSE2__
  Marks marks;
  for (Index at = 0; at < kBits; at += 16) {
    const auto bytes = load<__m128i>(text + at);
    const auto is = [&](Byte byte) { return _mm_cmpeq_epi8(bytes, _mm_set1_epi8(static_cast<char>(byte))); };
    const auto bits = [&](__m128i found) { return static_cast<Word>(_mm_movemask_epi8(found)) << at; };
    marks.quotes |= bits(is(quote));
    marks.edges |= bits(_mm_or_si128(is(separator), _mm_or_si128(is('\n'), is('\r'))));
    marks.spaces |= bits(is(' '));
  }
  return marks;
#else
  return marks_in(text, kBits, separator, quote);
#endif
}

// The bytes that follow these. `last` is the word before, and becomes this one.
FF_INLINE Word after(Word bits, Word* last) { return bits << 1 | std::exchange(*last, bits) >> 63; }

}  // namespace

bool is_tidy(const Byte* text, Index size, Byte separator, Byte quote) {
  return with_best_instructions([&]() FF_INLINE_LAMBDA {
    Word inside = 0, faults = 0, last_closes = 0, last_spaces = 0, last_edges = ~Word{0};
    for (Index at = 0; at <= size && !faults; at += kBits) {
      const auto [quotes, edges, all_spaces] = size - at >= kBits
                                                   ? marks_in_word(text + at, separator, quote)
                                                   : marks_in(text + at, size - at, separator, quote);
      // Where an odd number of quotes has been seen, counting the byte itself.
      Word odd = quotes;
      for (int step = 1; step < kBits; step *= 2) odd ^= odd << step;
      inside = odd ^ (0 - (inside >> 63));
      const Word spaces = all_spaces & ~inside;
      const Word starts = after(edges, &last_edges), closed = after(quotes & ~inside, &last_closes);
      faults = (quotes & inside & ~(starts | closed)) | (closed & ~(edges | quotes)) | (spaces & starts) |
               (after(spaces, &last_spaces) & edges);
    }
    return !faults && !(inside >> 63);
  });
}

}  // namespace fastframe
