#include <cstdint>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/output/call_reader.h"
#include "text/output/formats.h"
#include "text/output/schema_lookup.h"

namespace estafet {
namespace {

// Templates print earlier values as Python does, and models copy them.
std::string typed_value(const std::string& text, const std::set<std::string>& types) {
  std::string json(without_outer_space(text));
  if (json == "True") json = "true";
  if (json == "False") json = "false";
  if (json == "None") json = "null";
  try {
    const Json value = parse_json(json, "a parameter");
    const bool fits = types.contains(value.type_name()) || (value.is_number_integer() && types.contains("integer")) ||
                      !types.contains("string");
    if (fits && !value.is_string()) return json;
  } catch (const Error&) {
    return dump_json(text);
  }
  return dump_json(text);
}

// Writes the parameters as a JSON object. Strings stream, and other values wait for their end.
class XmlCallReader final : public CallReader {
 public:
  XmlCallReader(const Json* schemas, bool inside_tag)
      : schemas_(schemas), state_(inside_tag ? State::kName : State::kStart) {}

  Progress read(PendingText& text) override {
    Progress progress;
    while (!progress.ended && step(text, progress)) {
    }
    return progress;
  }

 private:
  enum class State : uint8_t { kStart, kName, kBetween, kKey, kValueStart, kValue };

  // False if it has to wait for more text.
  bool step(PendingText& text, Progress& progress) {
    switch (state_) {
      case State::kStart:
        text.take_space();
        if (text.may_become(kFunctionStart)) return false;
        progress.ended = !text.skip(kFunctionStart);
        state_ = State::kName;
        return true;
      case State::kName:
      case State::kKey:
        return read_label(text, progress);
      case State::kBetween:
        return read_between(text, progress);
      case State::kValueStart:
        if (text.empty()) return false;
        text.skip("\n");
        state_ = State::kValue;
        return true;
      case State::kValue:
        break;
    }
    return read_value(text, progress);
  }

  bool read_label(PendingText& text, Progress& progress) {
    const auto [piece, marker] = text.take_through({">", "\n"});
    held_ += piece;
    if (marker.empty()) return false;
    const std::string label(without_outer_space(std::exchange(held_, {})));
    if (state_ == State::kName) {
      progress.ended = label.empty() || marker != ">";
      if (!progress.ended) progress.name = name_ = label;
      state_ = State::kBetween;
      return true;
    }
    if (schemas_ != nullptr && schemas_->contains(name_)) types_ = property_types(schemas_->at(name_), label);
    progress.arguments += fmt::format("{}{}: {}", parameters_++ == 0 ? "{" : ", ", dump_json(label), quote_mark());
    state_ = State::kValueStart;
    return true;
  }

  bool read_between(PendingText& text, Progress& progress) {
    const std::string_view marker = text.take_through({kParameterStart, kFunctionEnd, kCallEnd}).marker;
    if (marker.empty()) return false;
    state_ = State::kKey;
    progress.ended = marker != kParameterStart;
    if (progress.ended) progress.arguments += parameters_ == 0 ? "{}" : "}";
    return true;
  }

  bool read_value(PendingText& text, Progress& progress) {
    const auto [piece, marker] = text.take_through({"\n</parameter>", kParameterEnd});
    if (is_text()) {
      const std::string quoted = dump_json(piece);
      progress.arguments.append(quoted, 1, quoted.size() - 2);
    } else {
      held_ += piece;
    }
    if (marker.empty()) return false;
    progress.arguments += is_text() ? quote_mark() : typed_value(std::exchange(held_, {}), types_);
    state_ = State::kBetween;
    return true;
  }

  bool is_text() const { return types_.size() == 1 && types_.contains("string"); }
  const char* quote_mark() const { return is_text() ? "\"" : ""; }

  const Json* schemas_;
  State state_;
  std::string held_;
  std::string name_;
  std::set<std::string> types_;  // of the parameter being read
  int parameters_ = 0;
};

}  // namespace

std::unique_ptr<CallReader> xml_call_reader(const Json* schemas, bool inside_tag) {
  return std::make_unique<XmlCallReader>(schemas, inside_tag);
}

}  // namespace estafet
