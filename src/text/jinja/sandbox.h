#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <memory_resource>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/jinja/object.h"
#include "text/jinja/value.h"
#include "text/marked_text.h"

namespace estafet::jinja {

// The limits of one render.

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

// The memory that holds trusted text. Strings never move or change during a render, so a slice needs no bookkeeping,
// and a copy that nobody reports is merely untrusted.
class TrustedBytes {
 public:
  void add(std::string_view text);
  // Counted from the start of `text`.
  std::vector<TextRange> find_in(std::string_view text) const;

 private:
  std::map<uintptr_t, uintptr_t> begin_by_end_;  // no two touch
};

// The memory and the work of one render. Whatever is made here lives until the render ends. Every call throws
// kTooLarge once it passes a limit, and whoever loops or recurses over values must report it here.
class Sandbox {
 public:
  // One level of recursion, and one step.
  class Level {
   public:
    explicit Level(Sandbox& sandbox);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --sandbox_.depth_; }

   private:
    Sandbox& sandbox_;
  };

  Sandbox();

  void step(size_t count = 1) {
    steps_ += count;
    if (steps_ > kMaxSteps) fail_out_of_steps();
  }
  // For text that is searched, compared or copied in bulk.
  void scan(size_t bytes) { step(1 + bytes / kBytesPerStep); }
  // For text that is looked at one character at a time.
  void decode(size_t bytes) { step(1 + bytes / 2); }
  void use_memory(size_t bytes);

  // Marks text that lives as long as the render as the template's own. Slices, concatenations and copies through a
  // MarkedText keep the mark, and anything else loses it.
  void trust(std::string_view text);
  // For text that was derived from `source` alone. Returns it.
  Value trust_like(const Value& text, std::string_view source);

  // Adds to a string that is being built.
  void append(std::string& text, std::string_view piece);
  void append(MarkedText& text, std::string_view piece);
  void append_repeated(std::string& text, std::string_view piece, int64_t count);
  // Adds to a list that is being built.
  void push(std::vector<Value>& values, const Value& value);

  // Each copies its argument.
  Value string(std::string_view text, Flavor flavor = Flavor::kPlain);
  Value string(const MarkedText& text, Flavor flavor = Flavor::kPlain);
  Items items(std::span<const Value> values);
  Value list(std::span<const Value> values) { return Value::sequence(items(values)); }
  Value tuple(std::span<const Value> values) { return Value::sequence(items(values), Flavor::kTuple); }
  Value pair(const Value& first, const Value& second);
  Value dict(std::span<const Member> members);

  // Growing a string or a list piece by piece takes linear time.
  std::string_view concatenate(std::string_view head, std::string_view tail);
  Items concatenate(const Items& head, const Items& tail);

  template <typename T, typename... Args>
  T* make(Args&&... args) {
    if constexpr (std::is_trivially_destructible_v<T>) {
      return new (allocate(sizeof(T))) T{std::forward<Args>(args)...};
    } else {
      step(kStepsPerObject);
      use_memory(2 * sizeof(T));
      return static_cast<T*>(objects_.emplace_back(std::make_unique<T>(std::forward<Args>(args)...)).get());
    }
  }

 private:
  static constexpr size_t kStepsPerObject = 4;

  [[noreturn]] static void fail_out_of_steps();
  void trust(std::string_view text, std::span<const TextRange> ranges);
  std::byte* allocate(size_t bytes);
  const void* join(std::span<const std::byte> head, std::span<const std::byte> tail);

  std::pmr::monotonic_buffer_resource arena_;
  std::vector<std::unique_ptr<Object>> objects_;
  // The spare bytes after the end of each long concatenation.
  std::unordered_map<const std::byte*, std::span<std::byte>> room_after_;
  TrustedBytes trusted_;
  size_t steps_ = 0;
  size_t memory_ = 0;
  int depth_ = 0;
  uintptr_t stack_start_;
};

}  // namespace estafet::jinja
