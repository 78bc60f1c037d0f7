#include <fmt/format.h>

#include <map>
#include <mutex>
#include <string>

#include "grammar/strings/language.h"

namespace estafet::grammar {
namespace {

std::string ipv6_pattern(const std::string& ipv4) {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const std::string last_two = fmt::format("({0}:{0}|{1})", group, ipv4);
  std::string forms = fmt::format("({0}:){{6}}{1}|::({0}:){{5}}{1}", group, last_two);
  for (int before = 0; before <= 6; ++before) {
    const std::string after =
        before <= 4 ? fmt::format("({}:){{{}}}{}", group, 4 - before, last_two) : (before == 5 ? group : "");
    forms += fmt::format("|(({0}:){{0,{1}}}{0})?::{2}", group, before, after);
  }
  return fmt::format("({})", forms);
}

// RFC 3986. `more` is what an IRI allows besides.
std::string uri_pattern(const std::string& ipv6, std::string_view more, bool may_be_relative) {
  const auto character = [&](std::string_view also) {
    return fmt::format("([-A-Za-z0-9._~!$&'()*+,;={}{}]|%[0-9a-fA-F]{{2}})", also, more);
  };
  const std::string authority =
      fmt::format(R"(//({}*@)?(\[{}\]|{}*)(:[0-9]*)?(/{}*)?)", character(":"), ipv6, character(""), character(":@/"));
  const std::string path = fmt::format("{}{}*", character(":@"), character(":@/"));
  std::string start = fmt::format("[A-Za-z][-A-Za-z0-9+.]*:({}|/?({})?)", authority, path);
  if (may_be_relative) {
    start += fmt::format("|{}|/({})?|({}+(/{}*)?)?", authority, path, character("@"), character(":@/"));
  }
  return fmt::format(R"(({0})(\?{1}*)?(#{1}*)?)", start, character(":@/?"));
}

// A regular expression cannot count brackets, so this takes groups only so deep.
std::string regex_pattern() {
  constexpr int kDeepest = 8;
  const std::string escape = R"(\\([^A-Za-z]|[bBcdDfknpPrsStuvwWx]))";
  const std::string plain = fmt::format(R"([^\\()[*+?|^$]|{0}|\[([^\]\\]|{0})*\])", escape);
  std::string pattern;
  for (int depth = 0; depth <= kDeepest; ++depth) {
    const std::string group = depth == 0 ? "" : fmt::format(R"(|\((\?([:=!i]|<[=!]|P?<\w+>))?{}\))", pattern);
    pattern = fmt::format(R"((({}{})([*+?]\??)?|[|^$])*)", plain, group);
  }
  return pattern;
}

std::map<std::string, std::string, std::less<>> format_patterns() {
  const std::string date =
      "((?!0000)[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
      "|([0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)-02-29)";
  const std::string time =
      R"(([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9]))";
  const std::string label = "[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?";
  const std::string host = fmt::format(R"({0}(\.{0})*)", label);
  const std::string atom = "[-A-Za-z0-9!#$%&'*+/=?^_`{|}~]+";
  const std::string ipv4 = fmt::format(R"({0}(\.{0}){{3}})", "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])");
  const std::string ipv6 = ipv6_pattern(ipv4);
  const std::string clock_span = "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)";
  const std::string pointer = "(/([^~]|~[01])*)?";
  const std::string wide = R"(\u{a0}-\u{efffd})";
  std::map<std::string, std::string, std::less<>> patterns{
      {"date", date},
      {"time", time},
      {"date-time", fmt::format("{}T{}", date, time)},
      {"duration",
       fmt::format("P([0-9]+W|{0}|([0-9]+D|[0-9]+M([0-9]+D)?|[0-9]+Y([0-9]+M([0-9]+D)?)?)({0})?)", clock_span)},
      {"email", fmt::format(R"({0}(\.{0})*@{1})", atom, host)},
      {"idn-email",
       fmt::format(R"(({0}|[{1}])+(\.({0}|[{1}])+)*@{2}(\.{2})*)", atom, wide, fmt::format("[-A-Za-z0-9{}]+", wide))},
      {"hostname", host},
      {"ipv4", ipv4},
      {"ipv6", ipv6},
      {"ipvanyaddress", fmt::format("{}|{}", ipv4, ipv6)},
      {"uuid", "(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"},
      {"uri", uri_pattern(ipv6, "", false)},
      {"uri-reference", uri_pattern(ipv6, "", true)},
      {"iri", uri_pattern(ipv6, wide, false)},
      {"iri-reference", uri_pattern(ipv6, wide, true)},
      {"uri-template",
       R"(([^\x00-\x20"<>%\\^`{|}]|%[0-9a-fA-F]{2}|\{[+#./;?&]?[\w.%]+(:[1-9][0-9]{0,3}|\*)?(,[\w.%]+(:[1-9][0-9]{0,3}|\*)?)*\})*)"},
      {"regex", regex_pattern()},
      {"json-pointer", pointer},
      {"relative-json-pointer", fmt::format("(0|[1-9][0-9]*)(#|{})", pointer)},
  };
  // Pydantic's names.
  for (int version = 1; version <= 8; ++version) {
    patterns[fmt::format("uuid{}", version)] =
        fmt::format("(?i)[0-9a-f]{{8}}-[0-9a-f]{{4}}-{}[0-9a-f]{{3}}-[89ab][0-9a-f]{{3}}-[0-9a-f]{{12}}", version);
  }
  return patterns;
}

}  // namespace

const TextSet* find_string_format(std::string_view name) {
  struct Format {
    std::string pattern;
    std::once_flag built;
    TextSet texts;
  };
  static std::map<std::string, Format, std::less<>> formats = [] {
    std::map<std::string, Format, std::less<>> all;
    for (const auto& [format, pattern] : format_patterns()) all[format].pattern = pattern;
    return all;
  }();
  const auto found = formats.find(name);
  if (found == formats.end()) return nullptr;
  Format& format = found->second;
  std::call_once(format.built, [&] {
    constexpr int64_t kLongestHostname = 253;
    Effort effort;
    format.texts = TextSet::matching_whole(format.pattern, effort);
    if (name == "hostname") format.texts.lengths.highest = kLongestHostname;
  });
  return &format.texts;
}

}  // namespace estafet::grammar
