// Hashing and numbering of byte strings, for categorical columns.
#include <algorithm>
#include <cstring>

#include "bytes.h"

namespace fastframe {
namespace {

FF_INLINE std::uint64_t scramble(std::uint64_t value) {
  value = (value ^ (value >> 32)) * 0xD6E8FEB86659FD93u;
  value = (value ^ (value >> 32)) * 0xD6E8FEB86659FD93u;
  return value ^ (value >> 32);
}

// Every step can be undone, so strings of one length up to eight bytes never collide.
FF_INLINE std::uint64_t hash(const Strings& strings, Index item) {
  Index at = strings.offsets[item];
  const Index end = strings.offsets[item + 1];
  std::uint64_t state = static_cast<std::uint64_t>(end - at + 1) * 0x9E3779B97F4A7C15u;
  for (; at + 8 <= end; at += 8) state = scramble(state ^ load<std::uint64_t>(strings.data + at));
  if (at == end) return state;
  std::uint64_t tail = 0;
  if (at + 8 <= strings.size) {
    tail = load<std::uint64_t>(strings.data + at) & ~std::uint64_t{0} >> (64 - 8 * (end - at));
  } else {
    std::memcpy(&tail, strings.data + at, static_cast<std::size_t>(end - at));
  }
  return scramble(state ^ tail);
}

bool is_valid(const Strings& strings) {
  const Index* last = strings.offsets + strings.count;
  return strings.offsets[0] >= 0 && *last <= strings.size &&
         std::is_sorted(strings.offsets, strings.offsets + strings.count + 1);
}

}  // namespace

Status hash_strings(const Strings& strings, Index* out) {
  if (!is_valid(strings)) return kBadSpan;
  for (Index i = 0; i < strings.count; ++i) out[i] = static_cast<Index>(hash(strings, i));
  return kOk;
}

Status number_strings(const Strings& strings, Slot* slots, Index slot_count, const Strings& distinct,
                      Index* found, std::int32_t* codes) {
  if (!is_valid(strings)) return kBadSpan;
  const Index limit = std::min({slot_count, distinct.count + 1, Index{INT32_MAX}});
  const Index bytes = strings.offsets[strings.count] - strings.offsets[0];
  if (!within(*found, strings.count + 1, limit) || slot_count & (slot_count - 1) ||
      !within(distinct.offsets[*found], bytes, distinct.size)) {
    return kFull;
  }
  constexpr Index kLanes = 64;
  const auto mask = static_cast<std::uint64_t>(slot_count - 1);
  for (Index first = 0; first < strings.count; first += kLanes) {
    const Index last = std::min(first + kLanes, strings.count);
    std::uint64_t hashes[kLanes];
    for (Index i = first; i < last; ++i) {
      hashes[i - first] = hash(strings, i);
      FF_PREFETCH(slots + (hashes[i - first] & mask));
    }
    for (Index i = first; i < last; ++i) {
      const Byte* text = strings.data + strings.offsets[i];
      const Index length = strings.offsets[i + 1] - strings.offsets[i];
      const auto size = static_cast<std::size_t>(length);
      for (std::uint64_t at = hashes[i - first];; ++at) {
        Slot& slot = slots[at & mask];
        if (slot.code == 0) {
          const Index end = distinct.offsets[*found];
          std::memcpy(distinct.data + end, text, size);
          distinct.offsets[++*found] = end + length;
          slot = {hashes[i - first], static_cast<std::int32_t>(*found), static_cast<std::uint32_t>(length)};
        } else if (slot.hash != hashes[i - first] || slot.length != static_cast<std::uint32_t>(length)) {
          continue;
        } else if (length > 8) {
          if (slot.code < 0 || slot.code > *found) return kBadCode;
          const Index start = distinct.offsets[slot.code - 1];
          if (!within(start, length, distinct.size)) return kBadCode;
          if (std::memcmp(distinct.data + start, text, size) != 0) continue;
        }
        codes[i] = slot.code;
        break;
      }
    }
  }
  return kOk;
}

}  // namespace fastframe
