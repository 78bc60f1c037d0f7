#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "http/fields.h"

namespace estafet::translation {

// The tools of a /v1/responses request as a chat's functions, and the way back from a function to its tool.
class ResponsesTools {
 public:
  struct Origin {
    std::string name;
    std::string space;       // its namespace, if it has one
    bool is_custom = false;  // it takes one string
  };

  // Appends to the chat's list. Tools that only OpenAI's servers can run are left out, with a notice in the log.
  void add(const http::Field& tool, Json& functions);

  Origin origin_of(std::string_view function) const;

 private:
  void add_function(const http::Field& tool, const std::string& space, Json& functions);

  std::map<std::string, Origin, std::less<>> origins_;
};

// What the model calls the tool that a call or a tool_choice names.
std::string function_name_of(const http::Field& item);

// Between a custom tool's input and its function's arguments, as JSON text.
std::string arguments_of_input(const std::string& input);
std::string input_of_arguments(const std::string& arguments);

}  // namespace estafet::translation
