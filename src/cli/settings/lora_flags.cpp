#include "cli/settings/lora_flags.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/settings.h"
#include "cli/flags/environment.h"

namespace estafet {
namespace {

constexpr int kMostAdaptersUnasked = 8;

api::AdapterSource read_lora_module(const std::string& item) {
  const size_t start = item.find_first_not_of(" \t\r\n");
  if (start != std::string::npos && item[start] == '{') {
    const Settings module(parse_json(item, "--lora-modules"), "--lora-modules");
    module.require_known_keys(
        std::to_array<std::string_view>({"name", "path", "base_model_name", "is_3d_lora_weight"}));
    module.require_flag("is_3d_lora_weight", false);
    return {module.text("name").value_or(""), module.text("path").value_or(""),
            module.text("base_model_name").value_or("")};
  }
  const size_t sign = item.find('=');
  if (sign == std::string::npos) return {};
  return {item.substr(0, sign), item.substr(sign + 1)};
}

}  // namespace

FlagTable lora_flags() {
  using enum FlagKind;
  return {
      {"enable-lora", kSwitch, "", "Serve LoRA adapters, which a request names as its model"},
      {"lora-modules", kList, "", "The adapters to load: NAME=PATH, or JSON; a path is a folder or a Hugging Face id"},
      {"max-loras", kInteger, "", "The most adapters in one step (default: as many as --lora-modules, from 1 to 8)", 1,
       1024},
      {"max-lora-rank", kInteger, "16", "The highest rank that an adapter may have", 1, 4096},
  };
}

std::vector<api::AdapterSource> read_lora_modules(const Flags& flags) {
  std::vector<api::AdapterSource> sources;
  for (const std::string& item : flags.list("lora-modules")) {
    // What a launch script passes when it has none.
    if (item.empty()) continue;
    const api::AdapterSource source = read_lora_module(item);
    if (source.name.empty() || source.path.empty()) {
      fail(ErrorKind::kInvalid, R"(--lora-modules takes NAME=PATH or {{"name": NAME, "path": PATH}}, not '{}')", item);
    }
    if (std::ranges::count(sources, source.name, &api::AdapterSource::name) > 0) {
      fail(ErrorKind::kInvalid, "--lora-modules has the name '{}' twice", source.name);
    }
    sources.push_back(source);
  }
  return sources;
}

int read_max_adapters(const Flags& flags, std::vector<std::string>& notices) {
  const int named = count_of(read_lora_modules(flags));
  const bool at_run_time = environment_switch(kRuntimeLoraVariable);
  if (!flags.on("enable-lora")) {
    if (named > 0) fail(ErrorKind::kInvalid, "--lora-modules needs --enable-lora");
    flags.note_ignored({"max-loras", "max-lora-rank"}, "--enable-lora is not set", notices);
    if (at_run_time) notices.push_back(fmt::format("{} has no effect: --enable-lora is not set", kRuntimeLoraVariable));
    return 0;
  }
  if (named == 0 && !at_run_time && !flags.on("headless")) {
    notices.push_back(
        fmt::format("--enable-lora has no effect: give --lora-modules, or set {}=1", kRuntimeLoraVariable));
    return 0;
  }
  return flags.given("max-loras") ? flags.integer("max-loras") : std::clamp(named, 1, kMostAdaptersUnasked);
}

}  // namespace estafet
