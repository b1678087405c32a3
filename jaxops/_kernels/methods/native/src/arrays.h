// A kernel sees every array as (rows..., positions, columns), and reduces along the positions.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace jaxops {

namespace ffi = xla::ffi;
using Shape = std::vector<int64_t>;

inline Shape shape_of(const ffi::AnyBuffer& buffer) {
  return {buffer.dimensions().begin(), buffer.dimensions().end()};
}

inline void require(bool holds, const char* complaint) {
  if (!holds) throw std::invalid_argument(complaint);
}

// An array that broadcasts to a shape.
template <class T>
class Operand {
 public:
  Operand(const ffi::AnyBuffer& buffer, const Shape& shape)
      : data_(static_cast<const T*>(buffer.untyped_data())), shape_(shape), strides_(shape.size()) {
    const auto own = buffer.dimensions();
    require(ffi::ByteWidth(buffer.element_type()) == sizeof(T), "an operand's dtype is wrong");
    require(own.size() == shape.size(), "an operand's rank is wrong");
    int64_t stride = 1;
    for (size_t axis = shape.size(); axis-- > 0; stride *= own[axis]) {
      require(own[axis] == 1 || own[axis] == shape[axis], "an operand does not broadcast");
      strides_[axis] = own[axis] == 1 ? 0 : stride;
    }
    step = strides_[shape.size() - 2];
  }

  // The element at position 0.
  [[nodiscard]] const T* start(int64_t row, int64_t column) const {
    int64_t offset = column * strides_.back();
    for (size_t axis = shape_.size() - 3; axis > 0; row /= shape_[axis--]) {
      offset += row % shape_[axis] * strides_[axis];
    }
    return data_ + offset + row * strides_[0];
  }

  int64_t step;  // from one position to the next

 private:
  const T* data_;
  Shape shape_;
  Shape strides_;
};

template <class T>
struct Input {
  std::vector<Operand<T>> values;  // x, then any second series, then any weights
  Operand<uint8_t> mask;
  int64_t rows;
  int64_t length;
  int64_t columns;
  bool keeps_all;  // so the mask need not be read
  // In place of a mask, an element is left out if it is NaN in any series.
  bool skips_nan = false;

  [[nodiscard]] const Operand<T>& x() const { return values[0]; }
};

// An array of shape (rows, outputs, columns), which holds either `T` or int32.
template <class T>
struct Result {
  T* values;
  int32_t* integers;

  void set(int64_t at, double value) const {
    if (values != nullptr) {
      values[at] = static_cast<T>(value);
    } else {
      integers[at] = static_cast<int32_t>(value);
    }
  }
};

// How a mean or second moments become a result. `statistics/moments.py` explains the fields.
struct Formula {
  bool wants_parts;  // in place of the result
  bool has_root;     // it is a std or a correlation
  bool is_scaled;
  bool decays;
  double ddof;
  double least_weight;  // a group needs more than this
  double min_count;
  double empty;
};

template <class T>
struct Output {
  std::vector<Result<T>> results;
  int64_t outputs;
  int64_t columns;
  Formula formula;

  [[nodiscard]] int64_t at(int64_t row, int64_t output, int64_t column) const {
    return (row * outputs + output) * columns + column;
  }
};

// Window `j` has `size` positions from `j * stride - lo` on, some of which may be padding.
struct Windows {
  int64_t size;
  int64_t stride;
  int64_t lo;
};

// The positions of a group: those that are `listed`, or else a run from `start` on.
struct Group {
  int64_t size;
  int64_t start;
  int64_t first;  // the position from which places count
  const int32_t* listed;

  // What lies under `count` windows from `number` on, of an axis of this `length`.
  static Group of(const Windows& windows, int64_t number, int64_t count, int64_t length) {
    const int64_t first = number * windows.stride - windows.lo;
    const int64_t start = std::clamp<int64_t>(first, 0, length);
    const int64_t stop = first + (count - 1) * windows.stride + windows.size;
    return {std::clamp(stop, start, length) - start, start, first, nullptr};
  }
};

// Counts through (row, chunk, column), where a *chunk* is a stretch of positions or of outputs.
struct Series {
  Series(int64_t number, int64_t chunks, int64_t columns)
      : row(number / columns / chunks),
        chunk(number / columns % chunks),
        column(number % columns),
        chunks(chunks),
        columns(columns) {}

  void advance() {
    if (++column < columns) return;
    column = 0;
    if (++chunk < chunks) return;
    chunk = 0;
    ++row;
  }

  int64_t row;
  int64_t chunk;
  int64_t column;
  int64_t chunks;
  int64_t columns;
};

}  // namespace jaxops
