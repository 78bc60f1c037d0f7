#include "cli/flags/flag_help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace estafet {
namespace {

constexpr size_t kHelpWidth = 100;

std::string wrap(std::string_view text, size_t indent) {
  std::string lines;
  const size_t room = kHelpWidth - indent;
  while (!text.empty()) {
    const size_t end = text.size() <= room ? text.size() : std::min(text.rfind(' ', room), text.size());
    lines += fmt::format("{:{}}{}\n", "", indent, text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

std::string describe_flag(const Flag& flag) {
  constexpr std::array kPlaceholders{"", " TEXT", " N", " SIZE", " NUMBER", " TEXT...", " JSON"};
  std::string heading = "--" + flag.name;
  if (!flag.short_name.empty()) heading += ", -" + flag.short_name;
  if (flag.kind == FlagKind::kSwitch && flag.default_value == "true") heading += ", --no-" + flag.name;
  heading += flag.choices.empty() ? kPlaceholders.at(static_cast<size_t>(flag.kind))
                                  : fmt::format(" {}", fmt::join(flag.choices, "|"));
  const std::string default_note = flag.default_value.empty() ? "" : " (default: " + flag.default_value + ")";
  return "  " + heading + "\n" + wrap(flag.help + default_note, 6);
}

std::string list_flags(const FlagTable& table, FlagSupport support, std::string_view title) {
  std::vector<std::string> names;
  for (const Flag& flag : table) {
    if (flag.support == support) names.push_back("--" + flag.name);
  }
  if (names.empty()) return {};
  return fmt::format("\n{}\n{}", title, wrap(fmt::to_string(fmt::join(names, " ")), 2));
}

}  // namespace

std::string help_text(const Command& command) {
  std::string text = fmt::format("Usage: {}\n\n{}\nFlags:\n", command.usage, wrap(command.summary, 0));
  for (const Flag& flag : command.flags) {
    if (flag.support == FlagSupport::kWorks) text += describe_flag(flag);
  }
  return text + list_flags(command.flags, FlagSupport::kIgnored, "Accepted with a notice, and without effect:") +
         list_flags(command.flags, FlagSupport::kRefused, "Not supported, so refused unless left at the default:");
}

}  // namespace estafet
