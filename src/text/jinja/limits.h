#pragma once

#include <cstddef>
#include <cstdint>

namespace estafet::jinja {

inline constexpr size_t kMaxTemplateBytes = size_t{256} << 10U;
// Blocks and brackets inside one another.
inline constexpr int kMaxNesting = 64;

// The rest hold for one render.

// A step is one expression, statement or item, or kBytesPerStep of text read or written.
inline constexpr size_t kMaxSteps = 8'000'000;
inline constexpr size_t kBytesPerStep = 16;
// Statements, expressions and containers in progress, through every macro call.
inline constexpr int kMaxDepth = 512;
// Holds in builds whose frames are so large that kMaxDepth would not fit a small stack.
inline constexpr size_t kMaxStackBytes = size_t{640} << 10U;
// As in jinja2's sandbox.
inline constexpr int64_t kMaxRangeItems = 100'000;
// Any one string, and the output.
inline constexpr size_t kMaxStringBytes = size_t{32} << 20U;
inline constexpr size_t kMaxMemoryBytes = size_t{128} << 20U;

}  // namespace estafet::jinja
