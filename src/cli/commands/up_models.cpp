#include "cli/commands/up_models.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/front/router_service.h"
#include "cli/settings/connectors.h"
#include "cli/settings/device_settings.h"
#include "cli/settings/serve_flags.h"
#include "cli/settings/serve_settings.h"

namespace estafet {
namespace {

constexpr int kMostModels = 64;
constexpr std::array kFixedRoleFlags{"prefill", "decode", "prefill-device", "decode-device"};

Flag role_device_flag(router::Role role) {
  return {.name = fmt::format("{}-device", name_of(role)),
          .help = fmt::format("What runs the model on {} instances (default: --device)", name_of(role)),
          .choices = device_flag().choices};
}

bool has_fixed_roles(const Flags& flags) {
  return std::ranges::any_of(kFixedRoleFlags, [&](const char* name) { return flags.given(name); });
}

void settle_roles(Flags& flags) {
  if (!flags.given("instances")) {
    if (flags.given("gpu-instances")) fail(ErrorKind::kInvalid, "--gpu-instances needs --instances");
    if (flags.given("prefill-device") && flags.integer("prefill") == 0) {
      log_warning("--prefill-device has no effect: --prefill is 0");
    }
    return;
  }
  for (const char* name : kFixedRoleFlags) {
    if (!flags.given(name)) continue;
    fail(ErrorKind::kInvalid, "--instances gives no fixed roles, so it does not go with --{}; leave out one of them",
         name);
  }
  if (flags.integer("gpu-instances") > flags.integer("instances")) {
    fail(ErrorKind::kInvalid, "--gpu-instances is {}, which is more than --instances", flags.integer("gpu-instances"));
  }
}

// Each role's flag gets its device. --device becomes the GPU if any instance has one, since that refuses more models
// and settings, and these are checked once, before anything starts.
void settle_devices(Flags& flags) {
  if (flags.given("gpu-instances")) flags.set("device", flags.integer("gpu-instances") > 0 ? "cuda" : "cpu");
  if (!flags.given("prefill-device") && !flags.given("decode-device")) return;
  for (const char* name : {"prefill-device", "decode-device"}) {
    if (!flags.given(name)) flags.set(name, flags.text("device"));
  }
  flags.set("device", flags.text("prefill-device"));
  if (flags.integer("prefill") == 0 || !uses_gpu(flags)) flags.set("device", flags.text("decode-device"));
}

// Returns the connector's name.
std::string settle_connector(Flags& flags) {
  Json whole = flags.json("kv-transfer-config");
  Json& config = transfer_connector_in(whole);
  Json& connector = config["kv_connector"];
  if (connector.is_null()) connector = flags.text("kv-transfer-mode") == "push" ? "NixlPushConnector" : "NixlConnector";
  std::string name = dump_json(connector);
  config["kv_role"] = "kv_both";
  flags.set("kv-transfer-config", dump_json(whole));
  return name;
}

void settle_model(UpModel& model) {
  Flags& flags = model.flags;
  model.names_connector = flags.given("kv-transfer-config");
  settle_roles(flags);
  settle_devices(flags);
  const bool is_alone = flags.integer("instances") == 1 && !model.names_connector;
  const std::string connector = is_alone ? "" : settle_connector(flags);
  const ServeSettings settings = read_serve_settings(flags);
  if (settings.parallel.spans_hosts()) {
    fail(ErrorKind::kInvalid,
         "`estafet up` runs every rank on this machine; for several hosts, start `estafet serve` on each");
  }
  if (is_alone) return;
  const std::string mode = settings.transfer->mode == TransferMode::kPush ? "push" : "pull";
  if (flags.given("kv-transfer-mode") && flags.text("kv-transfer-mode") != mode) {
    fail(ErrorKind::kInvalid, "--kv-transfer-mode {} does not go with the kv_connector {}; leave out one of them",
         flags.text("kv-transfer-mode"), connector);
  }
  flags.set("kv-transfer-mode", mode);
}

// An entry is a model's name, or the JSON text of its flags.
std::vector<std::string> arguments_of_entry(const std::string& entry) {
  if (!entry.starts_with('{')) return {"--model=" + entry};
  const auto word_of = [](const Json& value) {
    return value.is_string() ? value.get<std::string>() : dump_json(value);
  };
  const Json members = parse_json(entry, "the entry");
  std::vector<std::string> arguments;
  for (const auto& [key, value] : members.items()) {
    const std::string flag = key.starts_with("--") ? key : "--" + key;
    if (!value.is_array()) {
      if (!value.is_null()) arguments.push_back(flag + "=" + word_of(value));
    } else if (!value.empty()) {
      arguments.push_back(flag);
      for (const Json& item : value) arguments.push_back(word_of(item));
    }
  }
  return arguments;
}

UpModel read_entry(const Flags& common, const std::string& entry) {
  const std::optional<Flags> own =
      parse_flags({.usage = "only a flag that takes several values may have a list", .flags = up_flags()},
                  arguments_of_entry(entry));
  if (!own || !own->given("model")) fail(ErrorKind::kInvalid, "it has no `model`");
  if (own->given("models")) fail(ErrorKind::kInvalid, "it cannot have `models` of its own");
  for (const Flag& flag : router_flags()) {
    if (flag.name == "seed" || !own->given(flag.name)) continue;
    fail(ErrorKind::kInvalid, "`{}` is for all models together; move it out of `models`", flag.name);
  }

  UpModel model{common, own->given("gpu-memory-utilization")};
  Flags& flags = model.flags;
  if (own->given("instances")) {
    for (const char* name : kFixedRoleFlags) flags.erase(name);
  } else if (has_fixed_roles(*own)) {
    for (const char* name : {"instances", "gpu-instances"}) flags.erase(name);
  }
  if (own->given("device")) flags.erase("gpu-instances");
  for (const Flag& flag : own->table()) {
    if (!own->given(flag.name)) continue;
    flags.erase(flag.name);
    for (const std::string& value : own->list(flag.name)) flags.set(flag.name, value);
  }
  if (!flags.given("instances") && !has_fixed_roles(flags)) flags.set("instances", "1");
  settle_model(model);
  return model;
}

std::vector<UpModel> read_entries(const Flags& flags) {
  if (flags.given("model")) {
    fail(ErrorKind::kInvalid, "the model {} is named beside `models`; make it one of them", flags.text("model"));
  }
  const std::vector<std::string> entries = flags.list("models");
  if (entries.size() > kMostModels) fail(ErrorKind::kInvalid, "`models` takes at most {} entries", kMostModels);
  std::vector<UpModel> models;
  std::set<std::string> taken;
  for (const std::string& entry : entries) {
    const int place = count_of(models) + 1;
    try {
      const Flags& own = models.emplace_back(read_entry(flags, entry)).flags;
      const std::vector<std::string> names = own.list(own.given("served-model-name") ? "served-model-name" : "model");
      for (const std::string& name : names) {
        if (!taken.contains(name)) continue;
        fail(ErrorKind::kInvalid, "an earlier model is called {} too; give each its own `served-model-name`", name);
      }
      taken.insert(names.begin(), names.end());
    } catch (const Error& error) {
      fail(error.kind(), "entry {} of `models`: {}", place, error.what());
    }
  }
  return models;
}

}  // namespace

FlagTable up_flags() {
  using enum FlagKind;
  const FlagTable own = {
      {"instances", kInteger, "", "The number of instances, whose roles then follow the load", 1, 256},
      {"gpu-instances", kInteger, "", "How many of --instances run on GPUs, and not on the CPU (default: --device)", 0,
       256},
      {"prefill", kInteger, "1", "The number of prefill instances", 0, 256},
      {"decode", kInteger, "1", "The number of decode instances", 1, 256},
      role_device_flag(router::Role::kPrefill),
      role_device_flag(router::Role::kDecode),
      {"models", kList, "", "Several models on one port; in a --config file, each may have flags of its own"},
      {"threads", kInteger, "", "Compute threads of each rank (default: its part of the cores)", 0, 1024},
      {"gpu-memory-utilization", kNumber, "",
       "The share of the host's memory, or a GPU's, for all instances on it (default: 0.8, or as `serve` on a GPU)", 0,
       1},
  };
  return combine(combine(own, router_flags()), serve_flags());
}

std::vector<UpModel> read_up_models(const Flags& flags) {
  std::vector<UpModel> models;
  if (flags.given("models")) {
    models = read_entries(flags);
  } else {
    settle_model(models.emplace_back(UpModel{flags}));
  }
  if (std::ranges::none_of(models, [](const UpModel& model) { return model.flags.integer("instances") > 1; })) {
    flags.log_ignored({"ttft-target-ms", "tpot-target-ms"}, "it needs --instances 2 or more");
  }
  return models;
}

}  // namespace estafet
