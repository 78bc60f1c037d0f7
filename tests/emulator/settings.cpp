#include "emulator/settings.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <string_view>

#include "base/error.h"

namespace estafet::emulator {
namespace {

const char* variable(std::string_view name) { return std::getenv(fmt::format("ESTAFET_EMULATOR_{}", name).c_str()); }

template <typename Number>
void read_number(std::string_view name, Number& value) {
  if (const char* text = variable(name)) value = static_cast<Number>(std::stoll(text));
}

template <typename Enum>
void read_choice(std::string_view name, std::initializer_list<std::string_view> choices, Enum& value) {
  const char* text = variable(name);
  if (text == nullptr) return;
  const auto* found = std::ranges::find(choices, text);
  if (found == choices.end()) fail(ErrorKind::kInvalid, "ESTAFET_EMULATOR_{} cannot be '{}'", name, text);
  value = static_cast<Enum>(found - choices.begin());
}

Settings read_settings() {
  Settings read;
  read_number("GPUS", read.gpus);
  read_number("ARCHITECTURE", read.architecture);
  read_number("MULTIPROCESSORS", read.multiprocessors);
  read_number("MEMORY_MIB", read.memory_mib);
  read_number("NCCL", read.nccl);
  read_choice("ORDER", {"forward", "backward", "shuffled"}, read.order);
  read_choice("PLANTED", {"none", "barrier", "wait", "library", "nccl"}, read.planted);
  if (const char* path = variable("FAULT_FILE")) read.fault_file = path;
  if (const char* path = variable("DAMAGE_FILE")) read.damage_file = path;
  return read;
}

}  // namespace

Settings& settings() {
  static Settings instance = read_settings();
  return instance;
}

Counts& counts() {
  static Counts instance;
  return instance;
}

}  // namespace estafet::emulator
