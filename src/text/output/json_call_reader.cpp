#include <utility>

#include "base/json.h"
#include "text/output/call_reader.h"

namespace estafet {
namespace {

// Empty unless `json` is a string's JSON text.
std::string unquoted_json(std::string_view json) {
  const Json value = json.starts_with('"') ? Json::parse(json, nullptr, /*allow_exceptions=*/false) : Json();
  return value.is_string() ? value.get<std::string>() : std::string();
}

// Follows only the object's own members. The arguments pass as the model wrote them.
class JsonCallReader final : public CallReader {
 public:
  explicit JsonCallReader(bool tagged) : tagged_(tagged) {}
  // For the arguments alone.
  explicit JsonCallReader(std::string name)
      : tagged_(true), bare_(true), depth_(1), key_("arguments"), name_(std::move(name)) {}

  Progress read(PendingText& text) override {
    Progress progress;
    while (!text.empty() && !ended_ && accept(text.view().front())) text.take(1);
    const bool is_call = has_arguments_ || (tagged_ && ended_);
    if (is_call && !name_.empty() && !std::exchange(announced_, true)) progress.name = name_;
    if (announced_) progress.arguments = ended_ && !has_arguments_ ? "{}" : std::exchange(arguments_, {});
    progress.ended = ended_;
    return progress;
  }

 private:
  // False for a byte that cannot belong to the call, which has then ended.
  bool accept(char byte) {
    if (in_string_) {
      in_string_ = escaped_ || byte != '"';
      escaped_ = !escaped_ && byte == '\\';
      add(byte);
      return true;
    }
    if (depth_ <= 1 && is_blank(byte)) return true;
    // A tag here means that the model has left a brace out.
    if (byte == '<' || ((depth_ == 0 || (bare_ && depth_ == 1)) && byte != '{')) {
      end_member();
      ended_ = true;
      return false;
    }
    if (depth_ == 0) {
      depth_ = 1;
    } else if (depth_ == 1 && (byte == ',' || byte == '}')) {
      end_member();
      ended_ = byte == '}';
    } else if (depth_ == 1 && byte == ':') {
      key_ = unquoted_json(std::exchange(token_, {}));
    } else {
      if (depth_ == 1 && byte == '{' && awaits_arguments()) streaming_ = has_arguments_ = true;
      if (byte == '{' || byte == '[') ++depth_;
      if ((byte == '}' || byte == ']') && depth_ > 1) --depth_;
      in_string_ = byte == '"';
      add(byte);
      streaming_ = streaming_ && depth_ > 1;
      ended_ = bare_ && depth_ == 1;
    }
    return true;
  }

  void add(char byte) { (streaming_ ? arguments_ : token_) += byte; }

  bool awaits_arguments() const {
    return !has_arguments_ && (key_ == "arguments" || key_ == "parameters" || key_ == "args");
  }

  void end_member() {
    std::string text = unquoted_json(std::exchange(token_, {}));
    // Some models quote the arguments, as the API does.
    if (awaits_arguments() && text.starts_with('{')) {
      arguments_ = std::move(text);
      has_arguments_ = true;
    } else if ((key_ == "name" || key_ == "tool_name") && name_.empty()) {
      name_ = std::move(text);
    }
    key_.clear();
  }

  bool tagged_;
  bool bare_ = false;
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
  bool streaming_ = false;  // inside the arguments
  bool has_arguments_ = false;
  bool announced_ = false;
  bool ended_ = false;
  std::string token_;  // the key or value being read
  std::string key_;
  std::string name_;
  std::string arguments_;  // not yet given out
};

}  // namespace

std::unique_ptr<CallReader> call_object_reader(bool tagged) { return std::make_unique<JsonCallReader>(tagged); }

std::unique_ptr<CallReader> json_reader(CallStart call) {
  return std::make_unique<JsonCallReader>(std::move(call.name));
}

}  // namespace estafet
