#include "api/adapters.h"

#include <algorithm>
#include <utility>

#include "api/request/fields.h"
#include "api/served_model.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "http/api_routes.h"
#include "http/message.h"

namespace estafet::api {
namespace {

constexpr size_t kMaxAdapterNameBytes = 256;
constexpr size_t kMaxAdapterPathBytes = 4096;
constexpr size_t kMaxAdapterRequestBytes = size_t{64} << 10U;
// A model card lists them in one JSON object, which a router must be able to parse.
constexpr int kMaxAdapters = JsonLimits{}.max_object_members;

Json parse_adapter_request(const std::string& body) {
  if (body.size() > kMaxAdapterRequestBytes) {
    fail(ErrorKind::kTooLarge, "the request body has {} bytes; the limit here is {}", body.size(),
         kMaxAdapterRequestBytes);
  }
  return parse_json(body, "the request body");
}

http::Response adapter_success(const std::string& name, std::string_view deed) {
  return {.content_type = "text/plain; charset=utf-8",
          .body = fmt::format("Success: LoRA adapter '{}' {} successfully.", name, deed)};
}

void start_loading(const std::shared_ptr<Adapters>& adapters, Background& background, const Field& body,
                   const http::ReplyPtr& reply) {
  const AdapterSource source{body.require("lora_name").nonempty_text(kMaxAdapterNameBytes),
                             body.require("lora_path").nonempty_text(kMaxAdapterPathBytes)};
  if (source.path.find('\0') != std::string::npos) refuse("lora_path", "must not have a NUL character");
  background.run(
      Background::Kind::kLarge,
      [adapters, source, replaces = body.flag("load_inplace")] { adapters->load(source, replaces); },
      [reply, name = source.name](const std::exception* error) {
        reply->send(error != nullptr ? http::error_response(*error) : adapter_success(name, "added"));
      });
}

http::Handler adapter_route(std::function<void(const Field& body, const http::ReplyPtr& reply)> action) {
  return http::guard_adapter_change(
      [action = std::move(action)](const http::Request& request, const http::ReplyPtr& reply) {
        try {
          const Json body = parse_adapter_request(request.body);
          action(Field(body), reply);
        } catch (const Error& error) {
          reply->send(http::error_response(error));
        }
      });
}

}  // namespace

Adapters::Adapters(std::vector<std::string> base_names, Reader read, bool changes_at_run_time)
    : base_names_(std::move(base_names)), read_(std::move(read)), changes_at_run_time_(changes_at_run_time) {}

void Adapters::load(AdapterSource source, bool replaces) {
  check_name(source.name);
  if (std::ranges::count(base_names_, source.parent) == 0) source.parent = base_names_.front();
  std::unique_lock lock(mutex_);
  check_room(source.name, replaces);
  lock.unlock();
  std::shared_ptr<Adapter> adapter;
  try {
    adapter = std::make_shared<Adapter>(read_(source.path));
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("the adapter {}: {}", quote(source.name), error.what()), "lora_path");
  }
  lock.lock();
  check_room(source.name, replaces);
  adapter->name = source.name;
  adapter->number = ++loads_;
  log_info("Loaded the adapter {} from {}: {} projections, digest {:.12}", source.name, source.path,
           adapter->updates.size(), adapter->digest);
  auto entry = std::ranges::find(entries_, source.name, &Entry::name);
  if (entry == entries_.end()) entry = entries_.emplace(entry);
  *entry = {std::move(source), std::move(adapter), std::time(nullptr)};
}

void Adapters::unload(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (std::erase_if(entries_, [&](const Entry& entry) { return entry.name() == name; }) == 0) {
    throw Error(ErrorKind::kNotFound, fmt::format("the adapter {} cannot be found", quote(name)), "lora_name");
  }
  log_info("Unloaded the adapter {}", name);
}

std::shared_ptr<const Adapter> Adapters::find(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  return entry != entries_.end() ? entry->adapter : nullptr;
}

http::AdapterDigests Adapters::digests() const {
  const std::scoped_lock lock(mutex_);
  http::AdapterDigests digests;
  for (const Entry& entry : entries_) digests[entry.name()] = entry.adapter->digest;
  return digests;
}

void Adapters::list_in(Json& list) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [source, adapter, loaded] : entries_) {
    list.push_back(model_entry(source.name, loaded, source.path, source.parent, nullptr));
  }
}

void Adapters::check_name(const std::string& name) const {
  if (name.empty() || name.size() > kMaxAdapterNameBytes || to_valid_utf8(name) != name) {
    fail_field("lora_name", "an adapter's name must be 1 to {} bytes of UTF-8, and {} is not", kMaxAdapterNameBytes,
               quote(name));
  }
  if (std::ranges::count(base_names_, name) > 0) {
    fail_field("lora_name", "{} is the base model's name; give the adapter another", quote(name));
  }
}

void Adapters::check_room(const std::string& name, bool replaces) const {
  const bool taken = std::ranges::count(entries_, name, &Entry::name) > 0;
  if (taken && !replaces) {
    fail_field("lora_name", "the adapter {} has already been loaded; set load_inplace to replace it", quote(name));
  }
  if (!taken && count_of(entries_) == kMaxAdapters) {
    fail(ErrorKind::kTooLarge, "{} adapters are loaded, which is the limit; unload some", kMaxAdapters);
  }
}

void add_adapter_routes(http::RouteTable& table, const std::shared_ptr<Adapters>& adapters, Background& background) {
  if (!adapters || !adapters->changes_at_run_time()) return;
  table.add("POST", http::kLoadAdapterPath,
            adapter_route([adapters, &background](const Field& body, const http::ReplyPtr& reply) {
              start_loading(adapters, background, body, reply);
            }));
  table.add("POST", http::kUnloadAdapterPath, adapter_route([adapters](const Field& body, const http::ReplyPtr& reply) {
              const std::string name = body.require("lora_name").nonempty_text(kMaxAdapterNameBytes);
              adapters->unload(name);
              reply->send(adapter_success(name, "removed"));
            }));
}

}  // namespace estafet::api
