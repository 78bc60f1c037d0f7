#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <utility>

namespace estafet {

// Keeps the values that were used most recently, up to a number of bytes.
template <typename Value>
class ByteCache {
 public:
  explicit ByteCache(int64_t capacity) : room_(capacity), capacity_(capacity) {}

  // Null if it is not there.
  std::shared_ptr<const Value> find(const std::string& key) {
    const auto place = places_.find(key);
    if (place == places_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, place->second);
    return place->second->value;
  }

  void put(const std::string& key, std::shared_ptr<const Value> value, int64_t bytes) {
    if (bytes > capacity_ || places_.contains(key)) return;
    for (room_ -= bytes; room_ < 0; entries_.pop_front()) {
      room_ += entries_.front().bytes;
      places_.erase(entries_.front().key);
    }
    places_[key] = entries_.insert(entries_.end(), {key, std::move(value), bytes});
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
    int64_t bytes = 0;
  };

  int64_t room_;
  int64_t capacity_;
  std::list<Entry> entries_;  // the one that was used longest ago comes first
  std::map<std::string, typename std::list<Entry>::iterator> places_;
};

}  // namespace estafet
