// Unaligned access and range checks.
#pragma once

#include <cstring>

#include "dispatch.h"
#include "kernels.h"

namespace fastframe {

template <class T>
FF_INLINE T load(const void* from, Index at = 0) {
  T value;
  std::memcpy(&value, static_cast<const Byte*>(from) + at * Index{sizeof(T)}, sizeof(T));
  return value;
}

template <class T>
FF_INLINE void store(Byte* to, Index at, T value) {
  std::memcpy(to + at * Index{sizeof(T)}, &value, sizeof(T));
}

FF_INLINE bool within(Index start, Index count, Index size) {
  return start >= 0 && count >= 0 && start <= size && count <= size - start;
}

}  // namespace fastframe
