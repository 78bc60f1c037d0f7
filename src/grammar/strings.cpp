#include "grammar/strings.h"

#include <fmt/format.h>

#include <map>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "grammar/keywords.h"
#include "text/output/formats.h"

namespace estafet::grammar {
namespace {

// Each is a common part of its format, not all of it.
std::string format_pattern(const std::string& format) {
  const std::string date =
      "[1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
      "|(19|20)(0[48]|[2468][048]|[13579][26])-02-29";
  const std::string time =
      R"(([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9]))";
  const std::string host = R"([a-z0-9]+([-.][a-z0-9]+)*)";
  const std::string octet = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";
  const std::string path = "([-A-Za-z0-9._~!$&'()*+,;=:@/?]|%[0-9A-F]{2})*";
  const std::string clock_span = "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)";
  const std::map<std::string, std::string> patterns{
      {"date", date},
      {"time", time},
      {"date-time", fmt::format("({})T{}", date, time)},
      {"duration",
       fmt::format("P([0-9]+W|{0}|([0-9]+D|[0-9]+M([0-9]+D)?|[0-9]+Y([0-9]+M([0-9]+D)?)?)({0})?)", clock_span)},
      {"email", "[A-Za-z0-9_+-]+(\\.[A-Za-z0-9_+-]+)*@" + host + "\\.[a-z]{2,12}"},
      {"hostname", host},
      {"ipv4", fmt::format("{0}(\\.{0}){{3}}", octet)},
      {"ipv6", "[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}"},
      {"uuid", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"},
      {"uri", fmt::format("[a-z]{{2,12}}://{0}(:[0-9]{{1,5}})?(/{1}(#{1})?)?", host, path)},
  };
  const auto found = patterns.find(format);
  if (found == patterns.end()) fail(ErrorKind::kInvalid, "the 'format' '{:.80}' is not supported", format);
  return found->second;
}

// Lengths can be applied to one class of characters that repeats, as in ^[a-z]+$.
std::string with_lengths(std::string_view pattern, const Counts& lengths) {
  if (pattern.starts_with('^')) pattern.remove_prefix(1);
  if (pattern.ends_with('$')) pattern.remove_suffix(1);
  const std::string_view item = pattern.substr(0, pattern.size() - 1);
  const bool is_class = item == "." || (item.size() == 2 && item.front() == '\\') ||
                        (item.starts_with('[') && item.find(']') == item.size() - 1);
  if (!is_class || !(pattern.ends_with('*') || pattern.ends_with('+'))) {
    fail(ErrorKind::kInvalid,
         "'minLength' and 'maxLength' are supported with no 'format', and with a 'pattern' only if it is like [a-z]+");
  }
  return fmt::format("{}{{{},{}}}", item, std::max<int64_t>(lengths.lowest, pattern.ends_with('+') ? 1 : 0),
                     lengths.highest ? std::to_string(*lengths.highest) : "");
}

std::string any_json_string_tail(Rules& rules) {
  const std::string space = rules.add(std::string(kSpace));
  const std::string escape = rules.add(R"(["\\/bfnrt] | "u" ([0-9a-cA-CefEF] [0-9a-fA-F] | [dD] [0-7]) [0-9a-fA-F]{2})"
                                       R"( | "u" [dD] [89abAB] [0-9a-fA-F]{2} "\\u" [dD] [c-fC-F] [0-9a-fA-F]{2})");
  // The lookahead rules out, once, most tokens that go on past the closing quote.
  return rules.add_recursive(fmt::format(R"(("\"" | [^"\\\x00-\x1f\ud800-\udfff] {0} | "\\" {1} {0}) (={2} [,}}\]:<]))",
                                         Rules::kItself, escape, space));
}

std::optional<std::string> string_expression(Rules& rules, const Json& schema, bool quoted) {
  const Counts lengths = counts_of(schema, "minLength", "maxLength");
  if (lengths.is_empty()) return std::nullopt;
  if (schema.contains("pattern") && schema.contains("format")) {
    fail(ErrorKind::kInvalid, "'pattern' and 'format' are not supported together");
  }
  const std::string start = quoted ? literal("\"") : "";
  const std::string end = quoted ? start : parameter_end_expression();
  const bool bounded = lengths.lowest > 0 || lengths.highest;
  std::string body;
  if (schema.contains("pattern") || schema.contains("format")) {
    const std::string pattern =
        schema.contains("format") ? format_pattern(schema["format"]) : schema["pattern"].get<std::string>();
    body = rules.add_pattern(bounded ? with_lengths(pattern, lengths) : pattern, /*in_json_string=*/quoted);
  } else if (bounded) {
    // xgrammar counts one class of characters quickly. With escapes it would need masks for each position.
    body = repeated(quoted ? R"([^"\\\x00-\x1f\ud800-\udfff])" : R"([^\x00-\x1f\ud800-\udfff])", lengths.lowest,
                    lengths.highest);
  } else if (quoted) {
    return fmt::format("{} {}", start, any_json_string_tail(rules));
  } else {
    body = rules.add_text_without({kParameterEnd});
  }
  return fmt::format("{} {} {}", start, body, end);
}

}  // namespace

std::optional<std::string> quoted_string_expression(Rules& rules, const Json& schema) {
  return string_expression(rules, schema, /*quoted=*/true);
}

std::optional<std::string> bare_string_expression(Rules& rules, const Json& schema) {
  return string_expression(rules, schema, /*quoted=*/false);
}

std::string parameter_end_expression() { return literal(fmt::format("\n{}\n", kParameterEnd)); }

}  // namespace estafet::grammar
