#pragma once

#include <concepts>
#include <cstdint>

#ifdef __CUDACC__
#define ESTAFET_DEVICE __device__ __forceinline__
#define ESTAFET_UNROLL _Pragma("unroll")
#else
#define ESTAFET_DEVICE inline
#define ESTAFET_UNROLL
#endif

namespace estafet::cuda {

// A pointer into the device's memory. Only a kernel can follow it, since only the primitives define the subscript.
template <typename T>
struct Global {
  T* address = nullptr;

  constexpr explicit operator bool() const { return address != nullptr; }
  constexpr Global operator+(int64_t count) const { return {address + count}; }
  constexpr bool operator==(const Global&) const = default;

  template <std::same_as<const T> Constant>
  constexpr operator Global<Constant>() const {
    return {address};
  }

  template <typename Other>
  constexpr Global<Other> as() const {
    return {reinterpret_cast<Other*>(address)};
  }

  ESTAFET_DEVICE T& operator[](int64_t index) const;
};

}  // namespace estafet::cuda
