// Vectors of doubles, each lane of which follows its own series of elements.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "arrays.h"

namespace jaxops {

#if defined(__AVX512F__)
constexpr int kLanes = 8;
#elif defined(__AVX2__)
constexpr int kLanes = 4;
#else
constexpr int kLanes = 2;
#endif

// GCC drops the attribute of a plain alias where that is the argument of a template.
template <class T>
struct VectorOf {
  using Type [[gnu::vector_size(sizeof(T) * kLanes)]] = T;
};
template <class T>
using Vector = typename VectorOf<T>::Type;
using Reals = Vector<double>;

// What follows works alike on a `double` and on `Reals`.
template <class V>
constexpr bool kIsScalar = std::is_same_v<V, double>;
template <class V>
using Flags = decltype(V{} < V{});
template <class V>
using Bits = std::conditional_t<kIsScalar<V>, uint64_t, Vector<uint64_t>>;

template <class V>
V all(double value) {
  return value - V{};
}

template <class To, class From>
To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class V>
V magnitude(V x) {
  if constexpr (kIsScalar<V>) return std::abs(x);
  return bit_cast<V>(bit_cast<Bits<V>>(x) << 1 >> 1);
}

// `x`, with 0 for NaN and inf.
template <class V>
V finite(V x) {
  return x * 0 == 0 ? x : V{};
}

template <class V>
V root(V x) {
  if constexpr (kIsScalar<V>) {
    return std::sqrt(x);
  } else {
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::sqrt(x[lane]);
    return x;
  }
}

// The nearest `T`.
template <class T, class V>
V rounded(V x) {
  if constexpr (kIsScalar<V>) {
    return static_cast<T>(x);
  } else {
    return __builtin_convertvector(__builtin_convertvector(x, Vector<T>), V);
  }
}

// `1 / power` for a power of two, by negating its exponent.
template <class V>
V reciprocal_of_power(V power) {
  return bit_cast<V>((0x7feULL << 52) - bit_cast<Bits<V>>(power));
}

// A struct whose fields all have the size of `V`, as an array of them.
template <class V, class Struct>
using Fields = std::array<V, sizeof(Struct) / sizeof(V)>;

// For each lane, the fields of `a` where its flag is set, and otherwise those of `b`.
template <class Struct>
[[gnu::always_inline]] inline Struct chosen(Flags<Reals> flags, const Struct& a, const Struct& b) {
  auto fields = bit_cast<Fields<Reals, Struct>>(a);
  const auto others = bit_cast<Fields<Reals, Struct>>(b);
  for (size_t n = 0; n < fields.size(); ++n) fields[n] = flags ? fields[n] : others[n];
  return bit_cast<Struct>(fields);
}

// One lane of a struct of `Reals`, as the same struct of doubles.
template <class Scalar, class Struct>
Scalar lane_of(const Struct& vectors, int64_t lane) {
  const auto fields = bit_cast<Fields<Reals, Struct>>(vectors);
  Fields<double, Scalar> own{};
  for (size_t n = 0; n < own.size(); ++n) own[n] = fields[n][lane];
  return bit_cast<Scalar>(own);
}

// The condition, with a hint to lay the code out for its being true.
inline bool usually(bool holds) { return __builtin_expect(static_cast<int>(holds), 1) != 0; }

inline bool everywhere(int flag) { return flag != 0; }
inline bool everywhere(Flags<Reals> flags) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return __builtin_ia32_movmskpd256(bit_cast<Reals>(flags)) == 15;
#else
  const auto bytes = __builtin_convertvector(flags, Vector<int8_t>);
  uint64_t word = ~0ULL;
  std::memcpy(&word, &bytes, sizeof bytes);
  return word == ~0ULL;
#endif
}

// Converts each lane to a double. GCC makes one instruction of this form, and four of
// `__builtin_convertvector`.
template <class Narrow, size_t... kLane>
Reals widened(Narrow x, std::index_sequence<kLane...> /*lanes*/) {
  return Reals{static_cast<double>(x[kLane])...};
}
constexpr std::make_index_sequence<kLanes> kEachLane;

// The lanes of `a` and `b` in turn, from lane `kFirst` of each on.
template <int kFirst, class V, size_t... kLane>
V interleaved(V a, V b, std::index_sequence<kLane...> /*lanes*/) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (kLane % 2 * kLanes + kFirst + kLane / 2)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){(kLane % 2 * kLanes + kFirst + kLane / 2)...});
#endif
}

// Each round interleaves the first half of the rows with the second. log2(kLanes) rounds transpose.
template <class V>
[[gnu::always_inline]] inline void transpose(std::array<V, kLanes>& square) {
#pragma GCC unroll 8
  for (int round = 1; round < kLanes; round *= 2) {
    const auto old = square;
#pragma GCC unroll 8
    for (int row = 0; row < kLanes; row += 2) {
      square[row] = interleaved<0>(old[row / 2], old[(row + kLanes) / 2], kEachLane);
      square[row + 1] = interleaved<kLanes / 2>(old[row / 2], old[(row + kLanes) / 2], kEachLane);
    }
  }
}

// The first `bytes` of a `To`, from memory that need not be aligned.
template <class To>
To loaded(const void* from, size_t bytes = sizeof(To)) {
  To found{};
  std::memcpy(&found, from, bytes);
  return found;
}

// Narrows each lane to a `T`, in memory that need not be aligned.
template <class T>
void store(T* to, Reals values) {
  const auto narrow = __builtin_convertvector(values, Vector<T>);
  std::memcpy(to, &narrow, sizeof narrow);
}

// For each lane, its own one of `kLanes` neighbouring bools, as a number that is 0 for false.
inline Bits<Reals> bools_at(const void* bools) {
  Bits<Reals> own_byte{};
  for (int lane = 0; lane < kLanes; ++lane) own_byte[lane] = 0xffULL << 8 * lane;
  return own_byte & loaded<uint64_t>(bools, kLanes);
}

// One element of each lane: its value in each of the arrays, and whether it takes part.
template <int kArrays>
struct Elements {
  std::array<Reals, kArrays> values;
  Flags<Reals> kept;
};

// A *strip* is up to this many vectors of neighbouring series, which take their turns at each few
// positions so that memory is read in order.
constexpr int64_t kStripVectors = 32;

constexpr int64_t kAhead = 16;  // how many positions on reads are begun early

// Where each lane is in an array.
template <class T>
struct Cursor {
  const T* data = nullptr;
  int64_t step = 0;
  std::array<int64_t, kLanes> starts{};
  bool are_adjacent = true;
  bool are_one = true;  // as they are in an array that neighbouring series share

  void aim(int lane, const T* series, int64_t position) {
    starts[lane] = series - data + position * step;
    are_adjacent = are_adjacent && starts[lane] == starts[0] + lane;
    are_one = are_one && starts[lane] == starts[0];
  }

  [[nodiscard]] T read(int lane, int64_t offset) const {
    return data[starts[lane] + offset * step];
  }

  template <bool kAdjacent>
  [[nodiscard]] Vector<T> read(int64_t offset) const {
    Vector<T> found{};
    if constexpr (kAdjacent) std::memcpy(&found, data + (starts[0] + offset * step), sizeof found);
    for (int lane = 0; lane < kLanes && !kAdjacent; ++lane) found[lane] = read(lane, offset);
    return found;
  }

  // Asks for memory before it is read. If the series are not neighbours, each may end before the
  // processor's own prefetching has noticed it. So this fetches the series that the next vector
  // will read.
  void prefetch(int64_t offset, int64_t later) const {
    const int64_t next = 2 * starts.back() - starts[kLanes - 2] + offset * kLanes;
    __builtin_prefetch(data + (are_adjacent || are_one ? starts[0] + later * step : next));
  }
};

// Reads `kLanes` series at once. Each starts at a position of its own, which may be padding.
template <class T, int kArrays>
class Lanes {
 public:
  // The next `count` series, whose chunks start `spacing` apart. Spare lanes repeat the last.
  Lanes(const Input<T>& input, Series& series, int64_t count, int64_t spacing, int64_t lo)
      : mask_{input.mask.start(0, 0), input.mask.step},
        length_(input.length),
        inside_end_(input.length),
        reads_mask_(!input.keeps_all),
        skips_nan_(input.skips_nan) {
    for (int n = 0; n < kArrays; ++n)
      arrays_[n] = {input.values[n].start(0, 0), input.values[n].step};
    for (int lane = 0; lane < kLanes; ++lane) {
      first_[lane] = series.chunk * spacing - lo;
      for (int n = 0; n < kArrays; ++n) {
        arrays_[n].aim(lane, input.values[n].start(series.row, series.column), first_[lane]);
        are_adjacent_ = are_adjacent_ && (arrays_[n].are_adjacent || (n > 0 && arrays_[n].are_one));
      }
      mask_.aim(lane, input.mask.start(series.row, series.column), first_[lane]);
      inside_begin_ = std::max(inside_begin_, -first_[lane]);
      inside_end_ = std::min(inside_end_, length_ - first_[lane]);
      if (lane + 1 < count) series.advance();
    }
  }

  // Calls `visit(offset, elements)` at `offset_of(begin)` to `offset_of(end - 1)`, which ascend. An
  // offset counts from the start of each series. Each way to read has a loop of its own.
  template <class OffsetOf, class Visit>
  [[gnu::always_inline]] void each(int64_t begin, int64_t end, OffsetOf offset_of,
                                   Visit visit) const {
    const auto loop = [&](auto read) {
      for (int64_t number = begin; number < end; ++number) {
        const int64_t offset = offset_of(number);
        visit(offset, read(offset));
        for (const Cursor<T>& array : arrays_) array.prefetch(offset, offset_of(number + kAhead));
      }
    };
    if (begin >= end) return;
    const bool is_inside = offset_of(begin) >= inside_begin_ && offset_of(end - 1) < inside_end_;
    if (reads_mask_ || skips_nan_ || !is_inside) {
      return loop([this](int64_t offset) { return read_with_gaps(offset); });
    }
    are_adjacent_ ? loop([&](int64_t offset) { return Found{read<true>(offset), Reals{} == 0}; })
                  : loop([&](int64_t offset) { return Found{read<false>(offset), Reals{} == 0}; });
  }

  // Reads `count` elements from the offset `first` on. On padding, their values are 0.
  [[gnu::noinline]] void read_run(int64_t first, int64_t count, Elements<kArrays>* run) const {
    const int64_t stop = first + count;
    const int64_t inside = std::min(stop, inside_end_);
    int64_t offset = first;
    for (; offset < std::min(stop, inside_begin_); ++offset) *run++ = read_at_an_end(offset);
    // A local copy stays in registers. The compiler would reload the original after each store.
    const Lanes own = *this;
    const bool are_runs = (!reads_mask_ || mask_.step == 1) &&
                          std::all_of(arrays_.begin(), arrays_.end(),
                                      [](const auto& array) { return array.step == 1; });
    for (; are_runs && offset + kLanes <= inside; offset += kLanes, run += kLanes) {
      own.read_square(offset, run, kEachLane);
    }
    for (; offset < inside; ++offset) {
      *run++ = own.read_inside(offset);
      for (const Cursor<T>& array : own.arrays_) array.prefetch(offset, offset + kAhead / 2);
    }
    for (; offset < stop; ++offset) *run++ = read_at_an_end(offset);
  }

 private:
  using Found = Elements<kArrays>;

  // If the elements of each series are neighbours, `kLanes` of each are one load, and a transpose
  // then puts each series in its own lane.
  template <size_t... kLane>
  void read_square(int64_t offset, Found* run, std::index_sequence<kLane...> /*lanes*/) const {
    for (int n = 0; n < kArrays; ++n) {
      const Cursor<T>& array = arrays_[n];
      std::array square{loaded<Vector<T>>(array.data + (array.starts[kLane] + offset))...};
      transpose(square);
      for (int step = 0; step < kLanes; ++step)
        run[step].values[n] = widened(square[step], kEachLane);
    }
    if (!reads_mask_) {
      for (int step = 0; step < kLanes; ++step) run[step].kept = kept_unmasked(run[step].values);
      return;
    }
    const Bits<Reals> bytes{
        loaded<uint64_t>(mask_.data + (mask_.starts[kLane] + offset), kLanes)...};
    for (int step = 0; step < kLanes; ++step)
      run[step].kept = (bytes & (uint64_t{0xff} << 8 * step)) != 0;
  }

  // Which lanes take part, as far as their values say.
  [[nodiscard]] Flags<Reals> kept_unmasked(const std::array<Reals, kArrays>& values) const {
    if (!skips_nan_) return Reals{} == 0;
    return (values.front() == values.front()) & (values.back() == values.back());
  }

  template <bool kAdjacent>
  [[nodiscard, gnu::always_inline]] std::array<Reals, kArrays> read(int64_t offset) const {
    std::array<Reals, kArrays> values{};
    for (int n = 0; n < kArrays; ++n) {
      const Cursor<T>& array = arrays_[n];
      values[n] = kAdjacent && n > 0 && array.are_one
                      ? all<Reals>(array.read(0, offset))
                      : widened(array.template read<kAdjacent>(offset), kEachLane);
    }
    return values;
  }

  [[nodiscard, gnu::always_inline]] Found read_with_gaps(int64_t offset) const {
    return offset < inside_begin_ || offset >= inside_end_ ? read_at_an_end(offset)
                                                           : read_inside(offset);
  }

  [[nodiscard, gnu::always_inline]] Found read_inside(int64_t offset) const {
    const auto values = are_adjacent_ ? read<true>(offset) : read<false>(offset);
    if (!reads_mask_) return {values, kept_unmasked(values)};
    const Vector<uint8_t> bools =
        mask_.are_adjacent ? mask_.read<true>(offset) : mask_.read<false>(offset);
    return {values, bools_at(&bools) != 0};
  }

  [[nodiscard, gnu::noinline]] Found read_at_an_end(int64_t offset) const {
    Found found{};
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t position = first_[lane] + offset;
      if (position < 0 || position >= length_ || mask_.read(lane, offset) == 0) continue;
      for (int n = 0; n < kArrays; ++n) found.values[n][lane] = arrays_[n].read(lane, offset);
      found.kept[lane] = -1;
    }
    found.kept &= kept_unmasked(found.values);
    return found;
  }

  std::array<Cursor<T>, kArrays> arrays_;
  Cursor<uint8_t> mask_;
  std::array<int64_t, kLanes> first_{};
  int64_t length_;
  int64_t inside_begin_ = 0;  // the offsets at which no lane is on padding
  int64_t inside_end_;
  bool reads_mask_;
  bool skips_nan_;
  bool are_adjacent_ = true;  // in x. Each further array is so too, or has one number for all.
};

// Writes the first `count` lanes of each result, from `at` on.
template <class T, class V, size_t kResults>
[[gnu::always_inline]] inline void write(const Output<T>& output, int64_t at, int64_t count,
                                         const std::array<V, kResults>& found) {
  for (size_t number = 0; number < std::min(kResults, output.results.size()); ++number) {
    const Result<T>& result = output.results[number];
    if constexpr (kIsScalar<V>) {
      result.set(at, found[number]);
    } else if (count < kLanes) {
      const auto lanes = bit_cast<std::array<double, kLanes>>(found[number]);
      for (int lane = 0; lane < count % kLanes; ++lane) result.set(at + lane, lanes[lane]);
    } else if (result.values != nullptr) {
      store(result.values + at, found[number]);
    } else {
      store(result.integers + at, found[number]);
    }
  }
}

}  // namespace jaxops
