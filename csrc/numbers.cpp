// Lines of plain numbers to columns. Whatever is in any doubt is declined, and left to pyarrow's parser.
//
// Cells differ in length at random, so a loop over bytes spends its time on mispredicted branches. Instead
// we list where the cells of a few rows end, and then convert each column eight digits at a time.
#include <algorithm>
#include <array>
#include <cfloat>
#include <charconv>
#include <limits>

#include "bytes.h"
#include "numbers_avx2.h"

namespace fastframe {
namespace {

using Word = std::uint64_t;

// Words are read lowest byte first, and the x87 would round a quotient twice.
#if FLT_EVAL_METHOD != 0 || (defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)
constexpr bool kIsSupported = false;
#else
constexpr bool kIsSupported = true;
#endif

constexpr Word kEachByte = 0x0101010101010101, kExactLimit = Word{1} << 53;
constexpr Index kMostDigits = 19, kMostExactPower = 22;
// How far the conversions by words may read on either side of a cell.
constexpr Index kReach = 24;

template <class T, std::size_t Size>
constexpr std::array<T, Size> powers_of(T base) {
  std::array<T, Size> powers{1};
  for (std::size_t at = 1; at < Size; ++at) powers[at] = powers[at - 1] * base;
  return powers;
}

constexpr auto kTens = powers_of<Word, kMostDigits + 1>(10);
constexpr auto kExactTens = powers_of<double, kMostExactPower + 1>(10);

// The high bit of each byte that is above 9. Those after the first may be set wrongly.
FF_INLINE Word above_nine(Word digits) { return ((digits + 0x76 * kEachByte) | digits) & 0x80 * kEachByte; }

FF_INLINE Word digits_at(const Byte* from) { return load<Word>(from) ^ '0' * kEachByte; }

FF_INLINE Word value_of(Word digits) {
  digits = (digits * (10 << 8 | 1)) >> 8 & 0x00FF00FF00FF00FF;
  digits = (digits * (100 << 16 | 1)) >> 16 & 0x0000FFFF0000FFFF;
  return (digits * (Word{10000} << 32 | 1)) >> 32;
}

// The `count` digits before `stop`, of which there are at most `8 * Words`. Other bytes show in `faults`.
template <Index Words>
FF_INLINE Word digits_before(const Byte* stop, Index count, Word* faults) {
  static constexpr Word kLastBytes[] = {0, 0, 0, ~Word{0}, ~Word{0}, ~Word{0}};
  const Byte* masks = reinterpret_cast<const Byte*>(kLastBytes + 3) + count;
  Word value = 0;
  for (Index word = -Words; word < 0; ++word) {
    const Word digits = digits_at(stop + 8 * word) & load<Word>(masks, word);
    *faults |= above_nine(digits);
    value = value * 100'000'000 + value_of(digits);
  }
  return value;
}

FF_INLINE bool is_digit(Byte byte) { return byte >= '0' && byte <= '9'; }

// Zero-padded digits may be a code, which is not for us to decide.
FF_INLINE bool is_padded(const Byte* digits, Index count) { return (digits[0] == '0') & (count > 1); }

// `digits * 10^power`, where that can be rounded correctly in one step.
FF_INLINE bool scale(Word digits, Index power, double* out) {
  if (digits <= kExactLimit && power >= -kMostExactPower && power <= kMostExactPower) {
    const auto exact = static_cast<double>(static_cast<Index>(digits));
    *out = power <= 0 ? exact / kExactTens.data()[-power] : exact * kExactTens.data()[power];
    return true;
  }
#ifdef __SIZEOF_INT128__
  static constexpr auto kFives = powers_of<Word, 28>(5);
  if (digits == 0 || power > 0 || -power >= Index{kFives.size()}) return false;
  // A quotient of 62 or 63 bits, whose last records any remainder, rounds as the true one does.
  const Word divisor = kFives.data()[-power];
  const int shift = 62 + __builtin_clzll(digits) - __builtin_clzll(divisor);
  if (shift < 0) return false;
  const __uint128_t dividend = __uint128_t{digits} << shift;
  const auto quotient = static_cast<Word>(dividend / divisor);
  const Word is_inexact = quotient * divisor != static_cast<Word>(dividend);
  const Word power_of_two = static_cast<Word>(1023 + power - shift) << 52;
  *out = static_cast<double>(static_cast<Index>(quotient | is_inexact)) * load<double>(&power_of_two);
  return true;
#else
  return false;
#endif
}

// The conversions take a cell without its minus sign. Those by words are for the usual cells.

FF_INLINE bool by_words(const Byte* from, const Byte* stop, Byte, Word* out) {
  const Index count = stop - from;
  if (count < 1 || count >= kMostDigits) return false;
  Word faults = is_padded(from, count);
  *out = count <= 8 ? digits_before<1>(stop, count, &faults) : digits_before<3>(stop, count, &faults);
  return !faults;
}

FF_INLINE bool by_words(const Byte* from, const Byte* stop, Byte point, double* out) {
  // One digit before the point is by far the most common, and needs no search.
  Index whole = 1;
  Word digits = from[0] ^ Word { '0' }, faults = digits > 9;
  if (from[1] != point) {
    const Word others = above_nine(digits_at(from));
    whole = static_cast<Index>((((others - 1) & ~others) >> 7 & kEachByte) * kEachByte >> 56);
    if (whole == 0 || is_padded(from, whole) || (from + whole != stop && from[whole] != point)) return false;
    digits = digits_before<1>(from + whole, whole, &faults);
  }
  const Index places = std::max<Index>(stop - from - whole - 1, 0);
  if (from + whole > stop || whole + places > kMostDigits) return false;
  const Word fraction =
      places <= 16 ? digits_before<2>(stop, places, &faults) : digits_before<3>(stop, places, &faults);
  return !faults && scale(digits * kTens.data()[places] + fraction, -places, out);
}

// Digits, read one by one. `value` holds them only if few enough are `significant`.
struct Digits {
  Word value = 0;
  Index significant = 0;

  Index read(const Byte*& at, const Byte* stop) {
    const Byte* from = at;
    for (; at < stop && is_digit(*at); ++at) {
      significant += significant > 0 || *at != '0';
      value = value * 10 + (*at ^ Word{'0'});
    }
    return at - from;
  }
};

bool by_bytes(const Byte* from, const Byte* stop, Byte, Word* out) {
  Digits digits;
  const Byte* at = from;
  const Index count = digits.read(at, stop);
  *out = digits.value;
  return count > 0 && at == stop && !is_padded(from, count) && count <= kMostDigits &&
         digits.value <= Word{std::numeric_limits<Index>::max()};
}

bool by_bytes(const Byte* from, const Byte* stop, Byte point, double* out) {
  Digits digits, exponent;
  const Byte* at = from;
  const Index whole = digits.read(at, stop);
  const Index places = at < stop && *at == point ? digits.read(++at, stop) : 0;
  if (whole + places == 0 || is_padded(from, whole)) return false;
  Index power = 0;
  if (at < stop && (*at == 'e' || *at == 'E')) {
    const bool is_negative = ++at < stop && *at == '-';
    at += is_negative || (at < stop && *at == '+');
    if (exponent.read(at, stop) == 0 || exponent.significant > 3) return false;
    power = static_cast<Index>(exponent.value) * (is_negative ? -1 : 1);
  }
  if (at != stop) return false;
  if (digits.significant <= kMostDigits && scale(digits.value, power - places, out)) return true;
#ifdef __cpp_lib_to_chars  // Older libc++ has no from_chars for floats.
  const char* last = reinterpret_cast<const char*>(stop);
  const auto result = std::from_chars(reinterpret_cast<const char*>(from), last, *out);
  return result.ec == std::errc{} && result.ptr == last;
#else
  return false;
#endif
}

FF_INLINE Word with_sign(Word value, Word is_negative) { return (value ^ (0 - is_negative)) + is_negative; }
FF_INLINE Word with_sign(double value, Word is_negative) { return load<Word>(&value) | is_negative << 63; }

bool is_missing(const Byte* from, const Byte* stop, const Integers& marks) {
  if (stop - from > 7) return false;
  Index key = 1;
  while (from < stop) key = key << 8 | *from++;
  return std::find(marks.data, marks.data + marks.size, key) != marks.data + marks.size;
}

FF_INLINE const Byte* end_of_cell(const Byte* from, const Byte* next) {
  const Byte* stop = next - 1;
  return *stop == '\n' ? stop - (stop > from && stop[-1] == '\r') : stop;
}

template <class T>
FF_INLINE bool convert_cell(const ParseNumbers& task, Index column, Index row, const Offset* starts,
                            bool has_reach) {
  const Byte *from = task.text + starts[0], *stop = end_of_cell(from, task.text + starts[1]);
  Byte* const values = task.values.data + column * task.values.stride;
  const Word is_negative = *from == '-';
  T quick, careful;
  if (FF_LIKELY(has_reach && by_words(from + is_negative, stop, task.point, &quick))) {
    store(values, row, with_sign(quick, is_negative));
  } else if (by_bytes(from + is_negative, stop, task.point, &careful)) {
    store(values, row, with_sign(careful, is_negative));
  } else if (is_missing(from, stop, task.marks)) {
    store(values, row, Word{0});
    task.present.data[column * task.present.stride + row / 8] &= static_cast<Byte>(~(1 << row % 8));
    ++task.gaps[column];
  } else {
    return false;
  }
  return true;
}

// `starts[i]` is where cell `i` starts, for the rows from `row` to `stop`, and one more.
template <class T>
bool convert(const ParseNumbers task, Index column, const Offset* starts, Index row, Index stop,
             bool has_reach) {
  starts += task.columns[column].position;
  for (Index done = 0; row < stop; row += done) {
#ifdef FF_HAS_AVX2_NUMBERS
    done = std::min<Index>((stop - row) & ~3, 64);
    if (done && has_reach && __builtin_cpu_supports("avx2")) {
      Byte* const values = task.values.data + column * task.values.stride + 8 * row;
      Word left = avx2::convert<T>(task.text, task.point, starts, task.width, done, values);
      for (left &= ~Word{0} >> (64 - done); left; left &= left - 1) {
        const Index at = __builtin_ctzll(left);
        if (!convert_cell<T>(task, column, row + at, starts + at * task.width, true)) return false;
      }
    } else
#endif
    {
      done = 1;
      if (!convert_cell<T>(task, column, row, starts, has_reach)) return false;
    }
    if (row + done < stop) starts += done * task.width;
  }
  return true;
}

// Text is only located, so that a few words among the numbers do not send a block the slow way.
bool locate(const ParseNumbers task, Index column, const Offset* starts, Index row, Index stop, bool) {
  Byte* const spans = task.values.data + column * task.values.stride;
  for (Index cell = task.columns[column].position; row < stop; ++row, cell += task.width) {
    const Byte* from = task.text + starts[cell];
    store(spans, 2 * row, starts[cell]);
    store(spans, 2 * row + 1, static_cast<Offset>(end_of_cell(from, task.text + starts[cell + 1]) - from));
  }
  return true;
}

bool convert_rows(const ParseNumbers& task, const Offset* starts, Index first_row, Index rows) {
  // There are as many line ends as rows, so if each row has one in its place, there is none elsewhere.
  for (Index row = 1; row <= rows; ++row)
    if (task.text[starts[row * task.width] - 1] != '\n') return false;
  const bool has_reach = starts[0] >= kReach && starts[rows * task.width] + kReach <= task.size;
  for (Index column = 0; column < task.values.count; ++column) {
    const Index kind = task.columns[column].kind;
    const auto convert_column = kind == kText ? locate : kind == kFloat ? convert<double> : convert<Word>;
    if (!convert_column(task, column, starts, first_row, first_row + rows, has_reach)) return false;
  }
  return true;
}

// Lists the offset after each separator and line feed, until the text or the room ends.
Offset* list_cells(const ParseNumbers task, Index* listed, Offset* next) {
  const Offset* const end = task.scratch + task.scratch_size;
#ifdef FF_HAS_AVX2_NUMBERS
  if (__builtin_cpu_supports("avx2")) next = avx2::list_cells(task, listed, next, end);
#endif
  Index at = *listed;
  while (next < end && at < task.size) {
    const Byte byte = task.text[at++];
    *next = static_cast<Offset>(at);
    next += (byte == task.separator) | (byte == '\n');
  }
  *listed = at;
  return next;
}

}  // namespace

Status parse_numbers(const ParseNumbers& task) {
  const auto is_in_numbers = [](Byte byte) { return is_digit(byte) || byte == '-' || byte == '\r'; };
  if (!kIsSupported || task.size > std::numeric_limits<std::int32_t>::max() || task.scratch_size == 0 ||
      is_in_numbers(task.separator) || is_in_numbers(task.point) || task.separator == task.point)
    return kDeclined;
  Offset *const starts = task.scratch, *next = starts;
  *next++ = 0;
  const Index total = task.values.width / Index{sizeof(Word)};
  for (Index row = 0, rows = 0, listed = 0; row < total; row += rows) {
    next = list_cells(task, &listed, next);
    rows = std::min<Index>((next - starts - 1) / task.width, total - row);
    if (rows == 0) return kDeclined;
    // The rows at either end go alone, so that the others can be read by words.
    if (starts[0] < kReach) rows = 1;
    while (rows > 1 && starts[rows * task.width] + kReach > task.size) --rows;
    if (rows > 4) rows -= rows % 4;
    if (!convert_rows(task, starts, row, rows)) return kDeclined;
    next = std::copy(starts + rows * task.width, next, starts);
  }
  return starts[0] == task.size ? kOk : kDeclined;
}

}  // namespace fastframe
