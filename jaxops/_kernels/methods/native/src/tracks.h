// Reading and writing arrays along prefixes, a block of steps at a time.
//
// A *track* is where the lanes of a vector are in one array. Copying a block into `Reals` first
// leaves the arithmetic one loop, whatever the dtype, the layout and the direction of travel are.
#pragma once

#include "lanes.h"
#include "threads.h"

namespace jaxops {

constexpr int64_t kSteps = 32;
using Block = std::array<Reals, kSteps>;

// The stretches of series that the lanes of a vector follow. Steps count in the direction of
// travel.
struct Stretches {
  std::array<int64_t, kLanes> rows{};
  std::array<int64_t, kLanes> columns{};
  std::array<int64_t, kLanes> first_positions{};
  std::array<int64_t, kLanes> lengths{};  // a spare lane has none
  int64_t direction;

  // The next `count` chunks from `series` on, which are `spacing` steps apart on an axis of
  // `length`.
  Stretches(Series series, int64_t count, int64_t spacing, int64_t length, bool reverse)
      : direction(reverse ? -1 : 1) {
    for (int lane = 0; lane < std::min<int64_t>(count, kLanes); ++lane, series.advance()) {
      const int64_t start = std::min(series.chunk * spacing, length - 1);
      rows[lane] = series.row;
      columns[lane] = series.column;
      first_positions[lane] = reverse ? length - 1 - start : start;
      lengths[lane] = std::clamp<int64_t>(length - series.chunk * spacing, 0, spacing);
    }
  }
};

template <class T>
class Track {
 public:
  Track() = default;

  // `start_of(row, column)` is the element at position 0, and the next position is `step` further.
  template <class StartOf>
  Track(const Stretches& stretches, int64_t step, StartOf start_of)
      : lengths_(stretches.lengths),
        shortest_(*std::min_element(lengths_.begin(), lengths_.end())),
        step_(step * stretches.direction) {
    for (int lane = 0; lane < kLanes; ++lane) {
      starts_[lane] = start_of(stretches.rows[lane], stretches.columns[lane]) +
                      stretches.first_positions[lane] * step;
      are_adjacent_ = are_adjacent_ && starts_[lane] - starts_[0] == lane;
      are_shared_ = are_shared_ && starts_[lane] == starts_[0];
    }
  }

  // The block from step `first` on. Past the end of its stretch, a lane reads `fill`.
  [[gnu::noinline]] void read(int64_t first, double fill, Block& block) const {
    if (first + kSteps > shortest_) {
      for (int64_t step = 0; step < kSteps; ++step) {
        for (int lane = 0; lane < kLanes; ++lane) {
          block[step][lane] = first + step < lengths_[lane] ? at(lane, first + step) : fill;
        }
      }
    } else if (are_shared_) {
      for (int64_t step = 0; step < kSteps; ++step) block[step] = all<Reals>(at(0, first + step));
    } else if (are_adjacent_) {
      for (int64_t step = 0; step < kSteps; ++step) {
        Vector<Value> found{};
        std::memcpy(&found, &at(0, first + step), sizeof found);
        block[step] = as_reals(found);
      }
    } else if (std::abs(step_) == 1) {
      for (int64_t step = 0; step < kSteps; step += kLanes) read_square(first + step, &block[step]);
    } else {
      for (int64_t step = 0; step < kSteps; ++step) {
        Vector<Value> found{};
        for (int lane = 0; lane < kLanes; ++lane) found[lane] = at(lane, first + step);
        block[step] = as_reals(found);
      }
    }
  }

  [[gnu::noinline]] void write(int64_t first, const Block& block) const {
    const bool is_whole = first + kSteps <= shortest_;
    if (is_whole && !are_adjacent_ && std::abs(step_) == 1) {
      for (int64_t step = 0; step < kSteps; step += kLanes)
        write_square(first + step, &block[step]);
      return;
    }
    for (int64_t step = 0; step < kSteps; ++step) {
      const auto narrow = __builtin_convertvector(block[step], Vector<Value>);
      if (is_whole && are_adjacent_) {
        std::memcpy(&at(0, first + step), &narrow, sizeof narrow);
        continue;
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        if (first + step < lengths_[lane]) at(lane, first + step) = narrow[lane];
      }
    }
  }

 private:
  using Value = std::remove_const_t<T>;
  using Square = std::array<Reals, kLanes>;

  [[nodiscard]] T& at(int lane, int64_t step) const { return starts_[lane][step * step_]; }

  static Reals as_reals(Vector<Value> found) {
    if constexpr (sizeof(Value) == 1) {
      return widened(widened_bytes(found, kEachLane), kEachLane);
    } else {
      return widened(found, kEachLane);
    }
  }

  template <size_t... kLane>
  static Vector<int32_t> widened_bytes(Vector<Value> x, std::index_sequence<kLane...> /*lanes*/) {
    return Vector<int32_t>{x[kLane]...};
  }

  // Where each lane's steps are neighbours in memory, `kLanes` of them are read as one vector, and
  // the square of those vectors is transposed.
  void read_square(int64_t first, Reals* steps) const {
    Square square{};
    for (int lane = 0; lane < kLanes; ++lane) {
      Vector<Value> found{};
      std::memcpy(&found, &at(lane, step_ > 0 ? first : first + kLanes - 1), sizeof found);
      square[lane] = as_reals(found);
    }
    transpose(square);
    for (int step = 0; step < kLanes; ++step)
      steps[step_ > 0 ? step : kLanes - 1 - step] = square[step];
  }

  void write_square(int64_t first, const Reals* steps) const {
    Square square{};
    for (int step = 0; step < kLanes; ++step)
      square[step] = steps[step_ > 0 ? step : kLanes - 1 - step];
    transpose(square);
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto narrow = __builtin_convertvector(square[lane], Vector<Value>);
      std::memcpy(&at(lane, step_ > 0 ? first : first + kLanes - 1), &narrow, sizeof narrow);
    }
  }

  // Each round interleaves the first half of the rows with the second, and log2(kLanes) transpose.
  [[gnu::always_inline]] static void transpose(Square& square) {
    for (int round = 1; round < kLanes; round *= 2) {
      const Square old = square;
      for (int row = 0; row < kLanes; row += 2) {
        square[row] = interleaved<0>(old[row / 2], old[(row + kLanes) / 2], kEachLane);
        square[row + 1] = interleaved<kLanes / 2>(old[row / 2], old[(row + kLanes) / 2], kEachLane);
      }
    }
  }

  template <int kFirst, size_t... kLane>
  static Reals interleaved(Reals a, Reals b, std::index_sequence<kLane...> /*lanes*/) {
    return Reals{(kLane % 2 == 0 ? a : b)[kFirst + kLane / 2]...};
  }

  std::array<T*, kLanes> starts_{};
  std::array<int64_t, kLanes> lengths_{};
  int64_t shortest_ = 0;
  int64_t step_ = 0;
  bool are_adjacent_ = true;
  bool are_shared_ = true;
};

template <class T>
Track<const T> track_of(const Stretches& stretches, const Operand<T>& operand) {
  return {stretches, operand.step,
          [&](int64_t row, int64_t column) { return operand.start(row, column); }};
}

template <class T, class Value>
Track<Value> track_of(const Stretches& stretches, const Output<T>& output, Value* data) {
  return {stretches, output.columns,
          [&](int64_t row, int64_t column) { return data + output.at(row, 0, column); }};
}

}  // namespace jaxops
