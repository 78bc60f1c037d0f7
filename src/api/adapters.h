#pragma once

#include <ctime>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "api/background.h"
#include "base/adapter.h"
#include "base/json_fwd.h"
#include "http/model_card.h"
#include "http/routes.h"

namespace estafet::api {

struct AdapterSource {
  std::string name;
  std::string path;    // a folder, or an id on the hub
  std::string parent;  // the base model's name to report, if that is one of its served names
};

// The adapters that requests may name. Any thread may call it.
class Adapters {
 public:
  // Reads and checks an adapter, which may take as long as a download.
  using Reader = std::function<Adapter(const std::string& path)>;

  Adapters(std::vector<std::string> base_names, Reader read, bool changes_at_run_time);

  // An Error changes nothing. Running requests keep an adapter that is replaced or unloaded.
  void load(AdapterSource source, bool replaces);
  void unload(const std::string& name);

  bool changes_at_run_time() const { return changes_at_run_time_; }
  // Null if there is none of that name.
  std::shared_ptr<const Adapter> find(std::string_view name) const;
  http::AdapterDigests digests() const;
  // Appends each to the list of /v1/models.
  void list_in(Json& list) const;

 private:
  struct Entry {
    AdapterSource source;
    std::shared_ptr<const Adapter> adapter;
    std::time_t loaded = 0;

    const std::string& name() const { return source.name; }
  };

  void check_name(const std::string& name) const;
  void check_room(const std::string& name, bool replaces) const;

  std::vector<std::string> base_names_;
  Reader read_;
  bool changes_at_run_time_;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  int64_t loads_ = 0;
};

// vLLM's routes for loading and unloading, if `adapters` is not null and may change. Loads run one at a time on
// `background`, which outlives the table.
void add_adapter_routes(http::RouteTable& table, const std::shared_ptr<Adapters>& adapters, Background& background);

}  // namespace estafet::api
