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
FF_INLINE std::uint64_t hash(const Strings& strings, Index at, Index length) {
  const Index end = at + length;
  std::uint64_t state = static_cast<std::uint64_t>(length + 1) * 0x9E3779B97F4A7C15u;
  for (Index words = length / 8; words > 0; --words, at += 8) {
    state = scramble(state ^ load<std::uint64_t>(strings.data + at));
  }
  if (length % 8 == 0) return state;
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

// Whether every item has eight bytes, as numbers do, and lies within the data.
bool are_words(const Strings& strings) {
  const Index start = strings.offsets[0];
  if (!within(start, 8 * strings.count, strings.size)) return false;
  Index differences = 0;
  for (Index i = 0; i <= strings.count; ++i) differences |= strings.offsets[i] ^ (start + 8 * i);
  return differences == 0;
}

// The structs come by value, so that the compiler knows that no write changes them.
template <bool kWords>
Status number(const Strings strings, Slot* slots, std::uint64_t mask, const Strings distinct, Index* found,
              std::int32_t* codes) {
  constexpr Index kAhead = 32;
  const auto length_of = [&](Index i) { return kWords ? 8 : strings.offsets[i + 1] - strings.offsets[i]; };
  std::uint64_t hashes[kAhead];
  const auto look_ahead = [&](Index i) {
    hashes[i % kAhead] = hash(strings, strings.offsets[i], length_of(i));
    FF_PREFETCH(slots + (hashes[i % kAhead] & mask));
  };
  for (Index i = 0; i < std::min(kAhead, strings.count); ++i) look_ahead(i);
  for (Index i = 0; i < strings.count; ++i) {
    const std::uint64_t hashed = hashes[i % kAhead];
    if (i + kAhead < strings.count) look_ahead(i + kAhead);
    const Byte* text = strings.data + strings.offsets[i];
    const Index length = length_of(i);
    const auto size = static_cast<std::size_t>(length);
    for (std::uint64_t at = hashed;; ++at) {
      Slot& slot = slots[at & mask];
      if (slot.code == 0) {
        const Index end = distinct.offsets[*found];
        std::memcpy(distinct.data + end, text, size);
        distinct.offsets[++*found] = end + length;
        slot = {hashed, static_cast<std::int32_t>(*found), static_cast<std::uint32_t>(length)};
      } else if (slot.hash != hashed || slot.length != static_cast<std::uint32_t>(length)) {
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
  return kOk;
}

}  // namespace

Status hash_strings(const Strings& strings, Index* out) {
  if (!is_valid(strings)) return kBadSpan;
  for (Index i = 0; i < strings.count; ++i) {
    const Index start = strings.offsets[i];
    out[i] = static_cast<Index>(hash(strings, start, strings.offsets[i + 1] - start));
  }
  return kOk;
}

Status number_strings(const Strings& strings, Slot* slots, Index slot_count, const Strings& distinct,
                      Index* found, std::int32_t* codes) {
  const bool words = are_words(strings);
  if (!words && !is_valid(strings)) return kBadSpan;
  const Index limit = std::min({slot_count, distinct.count + 1, Index{INT32_MAX}});
  const Index bytes = strings.offsets[strings.count] - strings.offsets[0];
  if (!within(*found, strings.count + 1, limit) || slot_count & (slot_count - 1) ||
      !within(distinct.offsets[*found], bytes, distinct.size)) {
    return kFull;
  }
  const auto mask = static_cast<std::uint64_t>(slot_count - 1);
  return (words ? number<true> : number<false>)(strings, slots, mask, distinct, found, codes);
}

}  // namespace fastframe
