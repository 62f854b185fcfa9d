// A shuffle that is computed by position: a Feistel network over a grid just larger than `size`.
#include <algorithm>

#include "dispatch.h"
#include "kernels.h"

namespace fastframe {
namespace {

using Word = std::uint32_t;

FF_INLINE Word mix(Word value, Word key) {
  value = (value ^ key) * 0x9E3779B1u;
  value = (value ^ (value >> 15)) * 0x85EBCA6Bu;
  return value ^ (value >> 13);
}

// Position `high * 2^low_bits + low`, with `high < height`. Each half round adds a function of one
// coordinate to the other, which can be undone, so the whole is a permutation of the grid.
struct Grid {
  int low_bits = 0;
  Word low_mask, height;

  explicit Grid(Index size) {
    while ((size - 1) >> (2 * low_bits + 1)) ++low_bits;
    low_mask = (Word{1} << low_bits) - 1;
    height = static_cast<Word>(((size - 1) >> low_bits) + 1);
  }

  template <Index N>
  FF_INLINE void step(const Word* keys, Index* positions) const {
    Word low[N], high[N];
    for (Index i = 0; i < N; ++i) {
      low[i] = static_cast<Word>(positions[i]) & low_mask;
      high[i] = static_cast<Word>(static_cast<std::uint64_t>(positions[i]) >> low_bits);
    }
    for (int round = 0; round < kShuffleKeys; round += 2) {
      const Word low_key = keys[round], high_key = keys[round + 1];
      for (Index i = 0; i < N; ++i) low[i] = (low[i] + mix(high[i], low_key)) & low_mask;
      for (Index i = 0; i < N; ++i) {
        const Word sum = high[i] + static_cast<Word>((std::uint64_t{mix(low[i], high_key)} * height) >> 32);
        high[i] = std::min(sum, sum - height);
      }
    }
    for (Index i = 0; i < N; ++i) positions[i] = Index{high[i]} << low_bits | low[i];
  }
};

}  // namespace

void permute(Index size, const Word* keys, Index start, Index count, Index* out) {
  with_best_instructions([&]() FF_INLINE_LAMBDA {
    constexpr Index kLanes = 128;
    const Grid grid(size);
    for (Index done = 0; done < count; done += kLanes) {
      Index positions[kLanes];
      for (Index i = 0; i < kLanes; ++i) positions[i] = start + done + i;
      grid.step<kLanes>(keys, positions);
      for (Index i = 0; i < std::min(kLanes, count - done); ++i) {
        // The few grid cells past `size` are walked on until they land inside it.
        while (positions[i] >= size) grid.step<1>(keys, positions + i);
        out[done + i] = positions[i];
      }
    }
    return kOk;
  });
}

}  // namespace fastframe
