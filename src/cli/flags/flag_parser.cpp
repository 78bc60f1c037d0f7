#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/strings.h"
#include "cli/flags/config_file.h"
#include "cli/flags/environment.h"
#include "cli/flags/flag_help.h"
#include "cli/flags/flags.h"
#include "cli/flags/text_parsing.h"

namespace estafet {
namespace {

// One mention of a flag, on the command line or in a config file.
struct Mention {
  const Flag* flag = nullptr;
  bool negated = false;
  std::vector<std::string> keys;  // the path into a JSON flag
  bool append = false;
  std::vector<std::string> values;
};

bool looks_like_flag(std::string_view argument) {
  return argument.size() > 1 && argument[0] == '-' &&
         (argument[1] == '-' || std::isalpha(static_cast<unsigned char>(argument[1])) != 0);
}

const Flag* find_spelling(const FlagTable& table, std::string_view spelling) {
  const auto flag = spelling.starts_with("--") ? std::ranges::find(table, spelling.substr(2), &Flag::name)
                                               : std::ranges::find(table, spelling.substr(1), &Flag::short_name);
  return flag == table.end() ? nullptr : &*flag;
}

// As in vLLM, the start of one flag's name stands for it. It must reach into the second word, so that a short flag with
// a dash too many, such as --tp, is never taken for another.
const Flag* find_abbreviated(const FlagTable& table, const std::string& spelling) {
  if (!spelling.starts_with("--") || spelling.find('-', 2) == std::string::npos) return nullptr;
  const auto begins_so = [start = spelling.substr(2)](const Flag& flag) { return flag.name.starts_with(start); };
  if (std::ranges::count_if(table, begins_so) != 1) return nullptr;
  const Flag& flag = *std::ranges::find_if(table, begins_so);
  log_info("{} is read as --{}", spelling, flag.name);
  return &flag;
}

[[noreturn]] void fail_unknown_flag(const FlagTable& table, const std::string& spelling) {
  std::vector<std::string> spellings;
  for (const Flag& flag : table) {
    spellings.push_back("--" + flag.name);
    if (!flag.short_name.empty()) spellings.push_back("-" + flag.short_name);
    if (flag.kind == FlagKind::kSwitch && spelling.starts_with("--no")) spellings.push_back("--no-" + flag.name);
  }
  const std::string hint = suggestion(to_lower_case(spelling), spellings);
  fail(ErrorKind::kInvalid, "unknown flag {}{}", spelling, hint.empty() ? "; --help lists the flags" : hint);
}

// `word` is a flag as typed, up to any '='.
Mention identify(const FlagTable& table, std::string_view word) {
  constexpr size_t kMaxKeys = 32;
  Mention mention{.append = word.ends_with('+')};
  if (mention.append) word.remove_suffix(1);
  mention.keys = split(word, '.');
  std::string spelling = mention.keys.front();
  mention.keys.erase(mention.keys.begin());
  std::ranges::replace(spelling, '_', '-');
  mention.flag = find_spelling(table, spelling);
  if (mention.flag == nullptr && spelling.starts_with("--no-")) {
    mention.flag = find_spelling(table, "--" + spelling.substr(5));
    mention.negated = true;
  }
  if (mention.flag == nullptr && !mention.negated) mention.flag = find_abbreviated(table, spelling);
  if (mention.flag == nullptr) fail_unknown_flag(table, spelling);
  const Flag& flag = *mention.flag;
  if (mention.negated && flag.kind != FlagKind::kSwitch) {
    fail(ErrorKind::kInvalid, "--{} takes a value, so it has no form {}", flag.name, spelling);
  }
  if (!flag.same_as.empty()) {
    const std::string_view keys = word.substr(spelling.size());
    return identify(table, fmt::format("--{}{}{}", flag.same_as, keys, mention.append ? "+" : ""));
  }
  if (!mention.keys.empty() && flag.kind != FlagKind::kJson) {
    fail(ErrorKind::kInvalid, "--{} is not a JSON object, so it takes no dotted key", flag.name);
  }
  if (mention.keys.size() > kMaxKeys || std::ranges::count(mention.keys, "") > 0) {
    fail(ErrorKind::kInvalid, "--{} takes up to {} dotted keys, none of them empty", flag.name, kMaxKeys);
  }
  if (mention.append && mention.keys.empty()) {
    fail(ErrorKind::kInvalid, "--{}+: only a list inside a JSON flag can be appended to", flag.name);
  }
  return mention;
}

// Reads the flag at `at` and its values, and moves `at` past them.
Mention read_mention(const FlagTable& table, std::span<const std::string> arguments, size_t& at) {
  std::string argument = arguments[at++];
  const bool value_attached = argument.size() > 2 && std::isdigit(static_cast<unsigned char>(argument[2])) != 0 &&
                              argument[1] != '-' && find_spelling(table, argument.substr(0, 2)) != nullptr;
  if (value_attached) argument.insert(2, "=");  // -O3
  const size_t equals = argument.find('=');
  Mention mention = identify(table, std::string_view(argument).substr(0, equals));
  if (equals != std::string::npos) {
    mention.values.push_back(argument.substr(equals + 1));
  } else if (mention.flag->kind == FlagKind::kSwitch) {
    mention.values.emplace_back("true");
  } else {
    while (at < arguments.size() && !looks_like_flag(arguments[at])) {
      mention.values.push_back(arguments[at++]);
      if (mention.flag->kind != FlagKind::kList) break;
    }
    if (mention.values.empty()) fail(ErrorKind::kInvalid, "{} needs a value", argument);
  }
  return mention;
}

std::vector<Mention> read_command_line(const Command& command, std::span<const std::string> arguments) {
  std::vector<Mention> mentions;
  bool positional_seen = command.positional.empty();
  for (size_t at = 0; at < arguments.size();) {
    if (looks_like_flag(arguments[at])) {
      mentions.push_back(read_mention(command.flags, arguments, at));
    } else if (std::exchange(positional_seen, true)) {
      fail(ErrorKind::kInvalid, "unexpected argument '{}'; usage: {}", arguments[at], command.usage);
    } else {
      mentions.push_back(
          {.flag = find_spelling(command.flags, "--" + command.positional), .values = {arguments[at++]}});
    }
  }
  return mentions;
}

Json json_or_text(const std::string& text) {
  try {
    return parse_json(text, "the value");
  } catch (const Error&) {
    return text;
  }
}

void apply_dotted_key(Flags& flags, const Mention& mention) {
  const std::string& name = mention.flag->name;
  Json object = flags.json(name);
  Json* target = &object;
  for (const std::string& key : mention.keys) {
    if (!target->is_object() && !target->is_null()) {
      fail(ErrorKind::kInvalid, "--{}: cannot set '{}' inside a value that is not an object", name, key);
    }
    target = &(*target)[key];
  }
  if (mention.append && !target->is_array() && !target->is_null()) {
    fail(ErrorKind::kInvalid, "--{}: cannot append to '{}', which is not a list", name, mention.keys.back());
  }
  for (const std::string& value : mention.values) {
    if (mention.append) {
      for (const std::string& item : split(value, ',')) target->push_back(item);
    } else {
      *target = json_or_text(value);
    }
  }
  flags.set(name, dump_json(object));
}

std::string value_or_stand_in(const Flag& flag, const std::string& value) {
  const auto stand_in = std::ranges::find(flag.stand_ins, value, &StandIn::value);
  if (stand_in == flag.stand_ins.end()) return value;
  log_warning("--{} {} runs as {}: {}", flag.name, value, stand_in->replacement, stand_in->reason);
  return stand_in->replacement;
}

void apply_mention(Flags& flags, const Mention& mention) {
  const Flag& flag = *mention.flag;
  // An ignored flag is not parsed, since some releases of vLLM take other forms than JSON for it.
  if (flag.support == FlagSupport::kIgnored && flag.kind == FlagKind::kJson) return flags.set(flag.name, "{}");
  if (mention.values.size() > 1 && flag.kind != FlagKind::kList && !mention.append) {
    fail(ErrorKind::kInvalid, "--{} takes one value, not a list", flag.name);
  }
  if (!mention.keys.empty()) {
    apply_dotted_key(flags, mention);
    return;
  }
  for (const std::string& value : mention.values) flags.set(flag.name, value_or_stand_in(flag, value));
  if (mention.negated) flags.set(flag.name, flags.on(flag.name) ? "false" : "true");
}

void apply_config_file(Flags& flags, const std::string& path) {
  for (ConfigEntry& entry : read_flag_file(path)) {
    try {
      Mention mention = identify(flags.table(), entry.key.starts_with("--") ? entry.key : "--" + entry.key);
      if (mention.flag->name == "config") fail(ErrorKind::kInvalid, "a config file cannot name another");
      mention.values = std::move(entry.values);
      apply_mention(flags, mention);
    } catch (const Error& error) {
      fail(error.kind(), "{}, line {}: {}", path, entry.line, error.what());
    }
  }
}

bool is_harmless(const Flag& flag, const std::string& value) {
  if (value.empty() && flag.kind == FlagKind::kText) return true;
  if (flag.kind == FlagKind::kSwitch && flag.default_value.empty()) return value == "false";
  if (flag.kind == FlagKind::kJson) {
    Json object = parse_json(value, flag.name);
    for (const std::string& key : flag.harmless) object.erase(key);
    return object.empty();
  }
  return (!flag.default_value.empty() && value == canonical_value(flag, flag.default_value)) ||
         std::ranges::count(flag.harmless, value) > 0;
}

void enforce_support(const Flags& flags) {
  for (const Flag& flag : flags.table()) {
    if (!flags.given(flag.name)) continue;
    const bool switched_off = flag.kind == FlagKind::kSwitch && !flags.on(flag.name);
    const std::string spelling = (switched_off ? "--no-" : "--") + flag.name;
    if (flag.support == FlagSupport::kIgnored) log_warning("{} has no effect: {}", spelling, flag.help);
    if (flag.support != FlagSupport::kRefused) continue;
    if (is_harmless(flag, flags.text(flag.name))) {
      log_warning("{} has no effect: {}", spelling, flag.help);
      continue;
    }
    // A flag without a default is named without its value, which may be a key.
    const bool show_value = flag.kind != FlagKind::kSwitch && !flag.default_value.empty();
    fail(ErrorKind::kUnsupported, "{}{} is not supported: {}", spelling, show_value ? " " + flags.text(flag.name) : "",
         flag.help);
  }
}

void set_variables(const Flags& flags) {
  for (const Flag& flag : flags.table()) {
    if (flag.variable.empty() || !flags.given(flag.name)) continue;
    setenv(flag.variable.c_str(), flags.text(flag.name).c_str(), /*overwrite=*/1);
    apply_logging_level();
  }
}

std::optional<std::string> find_help_topic(std::span<const std::string> arguments) {
  for (const std::string& word : arguments) {
    if (word == "--help" || word == "-h") return "";
    if (word.starts_with("--help=")) return word.substr(word.find('=') + 1);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Flags> parse_flags(const Command& command, std::span<const std::string> arguments) {
  Command whole = command;
  whole.flags =
      combine(whole.flags, {{.name = "config", .help = "A YAML file of flags; the command line overrides it"}});
  if (const auto topic = find_help_topic(arguments)) {
    std::fputs(help_text(whole, *topic).c_str(), stdout);
    return std::nullopt;
  }
  std::vector<Mention> mentions = read_command_line(whole, arguments);
  Flags flags(whole.flags);
  for (const Mention& mention : mentions) {
    if (mention.flag->name == "config") apply_config_file(flags, mention.values.front());
  }
  std::erase_if(mentions, [](const Mention& mention) { return mention.flag->name == "config"; });
  // A whole value replaces the file's, and dotted keys then edit the result wherever they stand.
  for (const Mention& mention : mentions) {
    if (mention.keys.empty()) flags.erase(mention.flag->name);
  }
  for (const bool dotted : {false, true}) {
    for (const Mention& mention : mentions) {
      if (mention.keys.empty() != dotted) apply_mention(flags, mention);
    }
  }
  set_variables(flags);
  enforce_support(flags);
  return flags;
}

}  // namespace estafet
