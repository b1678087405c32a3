// Memory that is neither allocated nor cleared. Either would take longer than a short walk does.
#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

#include "arrays.h"

namespace jaxops {

// Room for a struct that is not initialised.
template <class Struct>
union Unset {
  Unset() {}  // NOLINT(modernize-use-equals-default): a default would initialise the value
  Struct value;
};

// A list of up to `kMost` structs, which is not on the heap.
template <class Struct, size_t kMost>
class Few {
 public:
  static_assert(std::is_trivially_destructible_v<Struct>);

  template <class... Arguments>
  void add(Arguments&&... arguments) {
    require(size_ < kMost, "there is no room for so many");
    new (&room_[size_++].value) Struct(std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] size_t size() const { return size_; }
  Struct& operator[](size_t number) { return room_[number].value; }
  const Struct& operator[](size_t number) const { return room_[number].value; }

 private:
  std::array<Unset<Struct>, kMost> room_;
  size_t size_ = 0;
};

}  // namespace jaxops
