#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace estafet {

using Sha256 = std::array<uint8_t, 32>;

// For keys whose input a client controls.
Sha256 sha256(std::string_view bytes);

// XXH3, for accidents rather than adversaries. The same on every machine.
uint64_t checksum(const void* data, size_t size, uint64_t seed = 0);

// SplitMix64's finaliser: a counter in, a well-mixed value out.
constexpr uint64_t mix64(uint64_t value) {
  value += 0x9e3779b97f4a7c15U;
  value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9U;
  value = (value ^ (value >> 27U)) * 0x94d049bb133111ebU;
  return value ^ (value >> 31U);
}

std::string to_hex(std::span<const uint8_t> bytes);

// From the system's secure generator.
uint64_t random_uint64();
std::string random_hex(size_t digits);

}  // namespace estafet
