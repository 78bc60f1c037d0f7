#include "api/reply/written_list.h"

#include <algorithm>
#include <utility>

#include "base/json.h"

namespace estafet::api {
namespace {

bool holds_written_list(const Json& value) {
  return value.is_binary() || (value.is_structured() && std::any_of(value.begin(), value.end(), holds_written_list));
}

void append_with_lists(std::string& text, const Json& value) {
  if (!holds_written_list(value)) {
    text += dump_json(value);
    return;
  }
  text += value.is_object() ? '{' : '[';
  if (value.is_binary()) {
    text.append(reinterpret_cast<const char*>(value.get_binary().data()), value.get_binary().size());
  } else {
    for (auto member = value.begin(); member != value.end(); ++member) {
      if (member != value.begin()) text += ',';
      if (value.is_object()) text.append(dump_json(member.key())).append(":");
      append_with_lists(text, *member);
    }
  }
  text += value.is_object() ? '}' : ']';
}

}  // namespace

void WrittenList::push_back(const Json& item) {
  if (!text_.empty()) text_.push_back(',');
  const std::string written = dump_json(item);
  text_.insert(text_.end(), written.begin(), written.end());
}

Json WrittenList::take() { return Json::binary(std::move(text_)); }

std::string dump_with_lists(const Json& value) {
  std::string text;
  append_with_lists(text, value);
  return text;
}

}  // namespace estafet::api
