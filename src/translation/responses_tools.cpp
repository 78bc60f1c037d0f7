#include "translation/responses_tools.h"

#include <fmt/format.h>

#include <array>
#include <atomic>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "http/client.h"
#include "translation/translator.h"

namespace estafet::translation {
namespace {

constexpr const char* kCustomInput = "input";

std::string flat_tool_name(std::string_view space, const std::string& name) {
  return space.empty() ? name : fmt::format("{}__{}", space, name);
}

// Agents offer these unasked, and do without them. Types have versions, such as web_search_preview.
bool leave_out_hosted_tool(std::string_view type) {
  static constexpr auto kHosted = std::to_array<std::string_view>({"web_search", "image_generation", "tool_search"});
  static std::array<std::atomic_flag, kHosted.size()> noticed;
  for (size_t index = 0; index < kHosted.size(); ++index) {
    if (!type.starts_with(kHosted[index])) continue;
    if (!noticed[index].test_and_set()) {
      log_warning("Tools of the type {} are left out of prompts: this server runs no tools", kHosted[index]);
    }
    return true;
  }
  return false;
}

void describe_custom_tool(const http::Field& tool, Json& function) {
  std::string description = tool.find("description") ? tool.require("description").text() : "";
  if (const auto format = tool.find("format"); format && format->require("type").text() == "grammar") {
    description += fmt::format("\n\nThe input follows this {} grammar:\n{}", format->require("syntax").text(),
                               format->require("definition").text());
  }
  function["description"] = std::move(description);
  const Json input = {{"type", "string"}, {"description", "The tool's whole input, as plain text"}};
  function["parameters"] = {
      {"type", "object"}, {"properties", {{kCustomInput, input}}}, {"required", Json::array({kCustomInput})}};
}

}  // namespace

void ResponsesTools::add(const http::Field& tool, Json& functions) {
  const std::string& type = tool.require("type").text();
  if (leave_out_hosted_tool(type)) return;
  if (type != "namespace") return add_function(tool, "", functions);
  // The name is repeated for each member, so it is limited.
  constexpr size_t kMaxNamespaceBytes = 256;
  const std::string& space = tool.require("name").nonempty_text(kMaxNamespaceBytes);
  for (const http::Field& member : tool.require("tools").items(kMaxItems)) add_function(member, space, functions);
}

void ResponsesTools::add_function(const http::Field& tool, const std::string& space, Json& functions) {
  const http::Field type = tool.require("type");
  if (type.text() != "function" && type.text() != "custom") type.expect("'function', 'custom' or 'namespace'");
  const Origin origin{.name = tool.require("name").text(), .space = space, .is_custom = type.text() == "custom"};
  const std::string name = flat_tool_name(space, origin.name);
  if (const auto [known, is_new] = origins_.emplace(name, origin); !is_new && known->second.space != space) {
    tool.refuse(fmt::format("and another tool would both be called {}", http::quote(name)));
  }
  Json function = {{"name", name}};
  if (origin.is_custom) {
    describe_custom_tool(tool, function);
  } else {
    for (const char* member : {"description", "parameters", "strict"}) copy_member(tool, member, function);
  }
  functions.push_back({{"type", "function"}, {"function", std::move(function)}});
}

ResponsesTools::Origin ResponsesTools::origin_of(std::string_view function) const {
  const auto found = origins_.find(function);
  return found != origins_.end() ? found->second : Origin{.name = std::string(function)};
}

std::string function_name_of(const http::Field& item) {
  const std::optional<http::Field> space = item.find("namespace");
  return flat_tool_name(space ? std::string_view(space->text()) : "", item.require("name").text());
}

std::string arguments_of_input(const std::string& input) { return dump_json({{kCustomInput, input}}); }

// Arguments of another form go to the tool as they are, so that its error tells the model what was wrong.
std::string input_of_arguments(const std::string& arguments) {
  const Json parsed = http::parse_reply(arguments);
  const auto input = parsed.find(kCustomInput);
  return input != parsed.end() && input->is_string() ? input->get<std::string>() : arguments;
}

}  // namespace estafet::translation
