#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace estafet::api {

// A JSON list that is turned into text item by item, since a tree of logprobs is ten times the size of its text.
class WrittenList {
 public:
  void push_back(const Json& item);
  // A value that only dump_with_lists() can print.
  Json take();

 private:
  std::vector<uint8_t> text_;
};

std::string dump_with_lists(const Json& value);

}  // namespace estafet::api
