#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>
#include <vector>

#include "base/json.h"
#include "text/output/call_reader.h"
#include "text/output/markup.h"
#include "text/output/value_text.h"

namespace estafet {
namespace {

// Only the schema, or else the name "item", tells a list from an object. So the arguments wait for the call's end.
class ElementReader final : public CallReader {
 public:
  explicit ElementReader(CallStart call) : call_(std::move(call)), format_(*call_.format) {}

  Progress read(PendingText& text) override {
    const auto [piece, marker] = text.take_through({first_text_of(format_.tail), first_text_of(format_.close)});
    body_ += piece;
    Progress progress{.name = std::exchange(call_.name, {}), .ended = !marker.empty()};
    std::string_view body = body_;
    if (progress.ended) progress.arguments = read_children(body, call_.parameters, 0);
    return progress;
  }

 private:
  static constexpr int kMaxDepth = 64;

  MarkupMatch match_child(std::string_view text) const {
    const MarkupMatch child = match_after_space(format_.key, text, /*ended=*/true);
    return child.key.starts_with('/') ? MarkupMatch() : child;
  }

  std::string read_children(std::string_view& text, const SchemaView& schema, int depth) const {
    const std::set<std::string> types = schema.types();
    const bool only_object = types.contains("object") && !types.contains("array");
    const bool is_list = depth > 0 && !only_object && match_child(text).key == "item";
    std::vector<std::string> members;
    for (MarkupMatch child; (child = match_child(text)).found();) {
      text.remove_prefix(child.length);
      const std::string value =
          read_content(text, is_list ? schema.item(members.size()) : schema.property(child.key), depth + 1);
      members.push_back(is_list ? value : fmt::format("{}: {}", dump_json(child.key), value));
      if (const MarkupMatch end = match_after_space(format_.value_end, text, /*ended=*/true); end.found()) {
        text.remove_prefix(end.length);
      }
    }
    return fmt::format("{}{}{}", is_list ? '[' : '{', fmt::join(members, ", "), is_list ? ']' : '}');
  }

  std::string read_content(std::string_view& text, const SchemaView& schema, int depth) const {
    if (depth < kMaxDepth && match_child(text).found()) return read_children(text, schema, depth);
    const std::string_view value = text.substr(0, text.find(first_text_of(format_.value_end)));
    text.remove_prefix(value.size());
    const std::set<std::string> types = schema.types();
    if (value.empty() && !types.contains("string") && types.contains("array")) return "[]";
    if (value.empty() && !types.contains("string") && types.contains("object")) return "{}";
    return typed_value(value, types);
  }

  CallStart call_;
  const CallFormat& format_;
  std::string body_;
};

}  // namespace

std::unique_ptr<CallReader> element_reader(CallStart call) { return std::make_unique<ElementReader>(std::move(call)); }

}  // namespace estafet
