#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <utility>

namespace estafet {

// Keeps the entries that were put most recently.
template <typename Value>
class RecentMap {
 public:
  explicit RecentMap(size_t capacity) : capacity_(capacity) {}

  bool contains(uint64_t key) const { return places_.contains(key); }

  // Null if it is not there.
  Value* find(uint64_t key) {
    const auto place = places_.find(key);
    return place == places_.end() ? nullptr : &place->second->second;
  }

  void put(uint64_t key, Value value) {
    take(key);
    places_[key] = entries_.emplace(entries_.end(), key, std::move(value));
    set_capacity(capacity_);
  }

  std::optional<Value> take(uint64_t key) {
    const auto place = places_.extract(key);
    if (!place) return std::nullopt;
    Value value = std::move(place.mapped()->second);
    entries_.erase(place.mapped());
    return value;
  }

  void set_capacity(size_t capacity) {
    capacity_ = capacity;
    while (entries_.size() > capacity_) take(entries_.front().first);
  }

  void clear() {
    entries_.clear();
    places_.clear();
  }

 private:
  using Entries = std::list<std::pair<uint64_t, Value>>;

  size_t capacity_;
  Entries entries_;  // oldest first
  std::unordered_map<uint64_t, typename Entries::iterator> places_;
};

}  // namespace estafet
