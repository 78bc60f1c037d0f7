#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"

namespace estafet {

// The largest bound of a flag or a key: doubles hold every integer up to it.
inline constexpr double kLargestExactInteger = 0x1p53;

enum class FlagKind : uint8_t {
  kSwitch,  // --name, --no-name or --name=false
  kText,
  kInteger,
  kSize,  // an integer that may be written 1k (1000), 1K (1024) or 1.5G; `auto` is -1 where the minimum allows it
  kNumber,
  kList,  // --name a b, or --name a --name b
  kJson,  // an object: --name '{"a": {"b": 1}}', --name.a.b 1, or --name.list+ x,y to append
};

enum class FlagSupport : uint8_t {
  kWorks,
  kIgnored,  // accepted with a notice; `help` says why it has no effect
  kRefused,  // stops start-up unless it is off, its default or one of `harmless`; `help` names what is missing
};

// A value of vLLM's for which another is used, with a notice.
struct StandIn {
  std::string value;
  std::string replacement;
  std::string reason;
};

// Designated initialisers must follow this order.
struct Flag {
  std::string name;  // without the leading dashes, as in "max-model-len"
  FlagKind kind = FlagKind::kText;
  std::string default_value;  // as a user would type it; empty for none
  std::string help;
  double minimum = 0;  // these two bound the numeric kinds
  double maximum = 2147483647;
  std::vector<std::string> choices;  // if any, the only values of a text or a list
  std::string short_name;            // "tp" for -tp
  FlagSupport support = FlagSupport::kWorks;
  std::vector<std::string> harmless;  // values, or the keys of a JSON flag
  std::vector<StandIn> stand_ins;
  std::string same_as;   // the flag, with any dotted keys, that this is another name for
  std::string variable;  // of the environment, which the flag sets for this process and its children
};

// The one spelling that Flags keeps for a value. Throws an Error that names the flag and says what it takes.
std::string canonical_value(const Flag& flag, std::string_view text);

using FlagTable = std::vector<Flag>;

// Both tables in one. Where they share a name, the flag of `first` is kept, unless only the other works.
FlagTable combine(FlagTable first, const FlagTable& second);

// Checked values for a table of flags. Asking for a name that the table lacks is a broken invariant. Each getter
// falls back on the default, and then on false, zero or empty.
class Flags {
 public:
  explicit Flags(FlagTable table) : table_(std::move(table)) {}

  // Whether the command line, the config file or set() gave a value.
  bool given(std::string_view name) const;
  bool on(std::string_view name) const;
  std::string text(std::string_view name) const;
  int integer(std::string_view name) const;
  int64_t size(std::string_view name) const;
  double number(std::string_view name) const;
  std::vector<std::string> list(std::string_view name) const;
  Json json(std::string_view name) const;

  // Checks `value` as if it had been typed, and replaces what was given. A list is appended to.
  void set(std::string_view name, std::string_view value);
  void erase(std::string_view name);

  // Adds "--NAME has no effect: REASON" for each of the flags that is given.
  void note_ignored(std::initializer_list<const char*> names, std::string_view reason,
                    std::vector<std::string>& notices) const;
  // The same, but logs them at once.
  void log_ignored(std::initializer_list<const char*> names, std::string_view reason) const;

  // The given flags that `table` names, as arguments that parse back to the same values. Left out are those that do
  // not work, whose notices have been logged, and those that set a variable.
  std::vector<std::string> to_arguments(const FlagTable& table) const;

  const FlagTable& table() const { return table_; }

 private:
  const Flag& find(std::string_view name) const;

  FlagTable table_;
  std::map<std::string, std::vector<std::string>, std::less<>> values_;
};

void log_notices(std::span<const std::string> notices);

struct Command {
  std::string usage;  // "estafet serve MODEL [FLAGS]"
  std::string summary;
  FlagTable flags;         // --help and --config come with every command
  std::string positional;  // the flag that one bare argument sets, as in "model"; empty for none
};

// Reads the arguments that follow a command's name, and under them the YAML file that --config names.
// Logs a notice for each ignored flag, and throws an Error that names a bad or refused one. It may set variables, so
// call it before other threads start. After --help it prints the help and returns nothing.
std::optional<Flags> parse_flags(const Command& command, std::span<const std::string> arguments);

}  // namespace estafet
