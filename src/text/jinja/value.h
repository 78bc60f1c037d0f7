#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace estafet::jinja {

class Items;
class Object;
struct Member;

enum class Type : uint8_t { kUndefined, kNone, kBool, kInteger, kFloat, kString, kSequence, kDict, kObject };

// The Python class behind a Type, where the difference shows.
enum class Flavor : uint8_t {
  kPlain,
  kMarkup,    // a string marked safe, which escapes whatever is added to it
  kUnsigned,  // a float that holds an input integer past int64, and prints its digits
  kTuple,
  kRange,
  kKeys,
  kValues,
  kItems,
  kUnsafe,  // undefined, because the method would change its object
};

// An immutable Python value. It owns nothing: it points into the template, the input or the render's Sandbox, all of
// which outlive it. So copies and slices are free, and cycles cannot leak.
class Value {
 public:
  Value() = default;

  static Value undefined(std::string_view name, Flavor flavor = Flavor::kPlain);
  static Value none() { return {Type::kNone, Flavor::kPlain, 0}; }
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value unsigned_integer(uint64_t value);
  static Value real(double value);
  static Value string(std::string_view text, Flavor flavor = Flavor::kPlain);
  static Value sequence(const Items& items, Flavor flavor = Flavor::kPlain);
  static Value dict(std::span<const Member> members);
  static Value object(Object* object);

  Type type() const { return type_; }
  Flavor flavor() const { return flavor_; }
  bool is(Type type) const { return type_ == type; }
  bool is_integral() const { return is(Type::kBool) || is(Type::kInteger); }
  bool is_number() const { return is_integral() || is(Type::kFloat); }
  bool is_dict_view() const;
  bool truthy() const;
  // Python's name for the type.
  std::string_view type_name() const;

  // Each throws an Error if the value is of another type.
  int64_t as_integer() const;
  double as_real() const;
  std::string_view as_string() const;
  Items as_items() const;
  std::span<const Member> as_dict() const;

  uint64_t unsigned_bits() const { return static_cast<uint64_t>(integer_); }
  // Null for any other type.
  Object* as_object() const { return is(Type::kObject) ? object_ : nullptr; }

  void require_defined() const;
  [[noreturn]] void fail_expected(std::string_view expected) const;

 private:
  Value(Type type, Flavor flavor, size_t size) : type_(type), flavor_(flavor), size_(static_cast<uint32_t>(size)) {}

  Type type_ = Type::kUndefined;
  Flavor flavor_ = Flavor::kPlain;
  uint32_t size_ = 0;
  union {
    const char* text_ = nullptr;
    const Value* items_;
    const Member* members_;
    Object* object_;
  };
  // An integer, a float's bits, or a range's start.
  int64_t integer_ = 0;
  int64_t stride_ = 0;
};

struct Member {
  Value key;
  Value value;
};

// Evenly spaced elements of an array or, with no array, of the integers.
class Items {
 public:
  struct Iterator {
    const Items* items;
    size_t index;

    Value operator*() const { return (*items)[index]; }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };

  Items() = default;
  explicit Items(std::span<const Value> array) : array_(array.data()), size_(array.size()) {}
  Items(const Value* array, int64_t start, int64_t stride, size_t size)
      : array_(array), start_(start), stride_(stride), size_(size) {}

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t start() const { return start_; }
  int64_t stride() const { return stride_; }
  Value operator[](size_t index) const;
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size_}; }

  Items slice(int64_t first, int64_t step, size_t count) const;
  Items reversed() const { return slice(static_cast<int64_t>(size_) - 1, -1, size_); }
  // Empty unless the items are adjacent in an array.
  std::span<const Value> contiguous() const;
  std::vector<Value> to_vector() const;

 private:
  friend class Value;

  const Value* array_ = nullptr;
  int64_t start_ = 0;
  int64_t stride_ = 1;
  size_t size_ = 0;
};

}  // namespace estafet::jinja
