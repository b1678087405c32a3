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

template <class T>
using Vector [[gnu::vector_size(sizeof(T) * kLanes)]] = T;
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

// GCC makes one instruction of this, and four of `__builtin_convertvector`.
template <class Narrow, size_t... kLane>
Reals widened(Narrow x, std::index_sequence<kLane...> /*lanes*/) {
  return Reals{x[kLane]...};
}
constexpr std::make_index_sequence<kLanes> kEachLane;

struct Elements {
  Reals values;
  Flags<Reals> kept;
};

constexpr int64_t kAhead = 16;  // how many positions on reads are begun early

// Where each lane is in an array.
template <class T>
struct Cursor {
  const T* data;
  int64_t step;
  std::array<int64_t, kLanes> starts{};
  bool are_adjacent = true;

  void aim(int lane, const T* series, int64_t position) {
    starts[lane] = series - data + position * step;
    are_adjacent = are_adjacent && starts[lane] == starts[0] + lane;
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

  // Series that lie apart may be too short for the processor to follow, so this fetches the next.
  void prefetch(int64_t offset, int64_t later) const {
    const int64_t next = 2 * starts.back() - starts[kLanes - 2] + offset * kLanes;
    __builtin_prefetch(data + (are_adjacent ? starts[0] + later * step : next));
  }
};

// Reads `kLanes` series at once. Each starts at a position of its own, which may be padding.
template <class T>
class Lanes {
 public:
  // The next `count` series, whose chunks start `spacing` apart. Spare lanes repeat the last.
  Lanes(const Input<T>& input, Series& series, int64_t count, int64_t spacing, int64_t lo)
      : x_{input.x.start(0, 0), input.x.step},
        mask_{input.mask.start(0, 0), input.mask.step},
        length_(input.length),
        inside_end_(input.length),
        keeps_all_(input.keeps_all) {
    for (int lane = 0; lane < kLanes; ++lane) {
      first_[lane] = series.chunk * spacing - lo;
      x_.aim(lane, input.x.start(series.row, series.column), first_[lane]);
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
        x_.prefetch(offset, offset_of(number + kAhead));
      }
    };
    const auto whole = [](Vector<T> x) { return Elements{widened(x, kEachLane), Reals{} == 0}; };
    if (begin >= end) return;
    if (!keeps_all_ || offset_of(begin) < inside_begin_ || offset_of(end - 1) >= inside_end_) {
      return loop([this](int64_t offset) { return read_with_gaps(offset); });
    }
    x_.are_adjacent ? loop([&](int64_t offset) { return whole(x_.template read<true>(offset)); })
                    : loop([&](int64_t offset) { return whole(x_.template read<false>(offset)); });
  }

 private:
  [[nodiscard, gnu::always_inline]] Elements read_with_gaps(int64_t offset) const {
    if (offset < inside_begin_ || offset >= inside_end_) return read_at_an_end(offset);
    uint64_t bytes = 0;
    Bits<Reals> own_byte{};
    for (int lane = 0; lane < kLanes; ++lane) {
      bytes |= uint64_t{mask_.read(lane, offset)} << 8 * lane;
      own_byte[lane] = 0xffULL << 8 * lane;
    }
    const auto x =
        x_.are_adjacent ? x_.template read<true>(offset) : x_.template read<false>(offset);
    return {widened(x, kEachLane), (own_byte & bytes) != 0};
  }

  [[nodiscard, gnu::noinline]] Elements read_at_an_end(int64_t offset) const {
    Elements found{};
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t position = first_[lane] + offset;
      if (position < 0 || position >= length_ || mask_.read(lane, offset) == 0) continue;
      found.values[lane] = x_.read(lane, offset);
      found.kept[lane] = -1;
    }
    return found;
  }

  Cursor<T> x_;
  Cursor<uint8_t> mask_;
  std::array<int64_t, kLanes> first_{};
  int64_t length_;
  int64_t inside_begin_ = 0;  // the offsets at which no lane is on padding
  int64_t inside_end_;
  bool keeps_all_;
};

// Writes the first `count` lanes of a monoid's results, from `at` on.
template <class T, class Monoid>
[[gnu::always_inline]] inline void write(const Output<T>& output, int64_t at, int64_t count,
                                         const Monoid& monoid) {
  const auto found = monoid.results(output.divisor);
  for (size_t number = 0; number < output.results.size(); ++number) {
    const Result<T>& result = output.results[number];
    if constexpr (std::is_same_v<decltype(found[0]), const double&>) {
      result.set(at, found[number]);
    } else if (count < kLanes) {
      const auto lanes = bit_cast<std::array<double, kLanes>>(found[number]);
      for (int lane = 0; lane < count % kLanes; ++lane) result.set(at + lane, lanes[lane]);
    } else if (result.reals != nullptr) {
      const auto narrow = __builtin_convertvector(found[number], Vector<T>);
      std::memcpy(result.reals + at, &narrow, sizeof narrow);
    } else {
      const auto narrow = __builtin_convertvector(found[number], Vector<int32_t>);
      std::memcpy(result.integers + at, &narrow, sizeof narrow);
    }
  }
}

}  // namespace jaxops
