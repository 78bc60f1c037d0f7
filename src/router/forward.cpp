#include "router/forward.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "http/api_routes.h"
#include "http/request_headers.h"
#include "http/routes.h"
#include "router/json_members.h"
#include "router/leg.h"
#include "router/relay/client_request.h"
#include "router/relay/retry_policy.h"

namespace estafet::router {
namespace {

// Gives one request to instances in turn, until a subclass has its answer.
class Forward : public Job, public std::enable_shared_from_this<Forward> {
 public:
  Forward(Context& context, const http::Request& request, http::ReplyPtr reply)
      : context_(context),
        request_{.method = request.method,
                 .path = request.path,
                 .query = request.query,
                 .headers = passed_headers(request),
                 .body = request.body},
        reply_(std::move(reply)) {
    const std::optional<std::string> id = http::find_request_id(request.headers);
    if (id) request_.headers.emplace_back(http::kRequestIdHeader, *id);
    context_.held_body_bytes += request_.body.size();
  }

  ~Forward() override { context_.held_body_bytes -= request_.body.size(); }

  void start() {
    context_.jobs.insert(shared_from_this());
    reply_->on_client_gone([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->context_.jobs.erase(self);
    });
    const auto subject = std::make_shared<Subject>();
    context_.run_json_work(
        request_.body.size(), [subject, body = request_.body] { *subject = subject_of(body); },
        [subject, weak = weak_from_this()] {
          const auto self = weak.lock();
          if (!self) return;
          self->subject_ = std::move(*subject);
          self->needs_.model = self->subject_.model;
          self->try_next();
        });
  }

 protected:
  // What the body is about.
  struct Subject {
    std::string model;
    std::string adapter;  // to load or unload
    bool replaces = false;
  };

  // Null when there is nobody left to ask.
  virtual InstancePtr next_instance() = 0;
  // Whether to go on to the next instance.
  virtual bool take(Instance& instance, http::Response response) = 0;

  InstancePtr first_untried(const auto& is_wanted) const {
    for (const InstancePtr& instance : context_.fleet.members()) {
      if (instance->takes_requests() && std::ranges::count(needs_.avoid, instance) == 0 && is_wanted(*instance)) {
        return instance;
      }
    }
    return nullptr;
  }

  virtual void finish() {
    reply_->send(std::move(answer_));
    context_.jobs.erase(shared_from_this());
  }

  Context& context_;
  http::Request request_;
  Needs needs_;
  Subject subject_;
  http::Response answer_ = no_instance_response();

 private:
  // It is for an instance to say what is wrong with a body.
  static Subject subject_of(const std::string& text) {
    try {
      const Json body = text.empty() ? Json() : parse_json(text, "the request body");
      const Json& adapter = member(body, "lora_name");
      return {model_named_in(body), adapter.is_string() ? adapter.get<std::string>() : "",
              member(body, "load_inplace") == true};
    } catch (const std::exception&) {
      return {};
    }
  }

  void try_next() {
    const InstancePtr instance = next_instance();
    if (!instance) return wait_or_finish();
    needs_.avoid.push_back(instance);
    leg_.emplace(context_, instance, request_,
                 http::CallHandlers{.on_done = [this](http::CallResult result) { on_done(std::move(result)); }},
                 LegPurpose{reply_->record()});
  }

  // An instance that is being restarted is waited for.
  void wait_or_finish() {
    leg_.reset();
    needs_.avoid.clear();
    const Fleet& fleet = context_.fleet;
    const bool may_return =
        answer_.status == 503 && context_.options.instances_return && fleet.candidates(needs_).empty();
    const auto delay =
        may_return ? budget_.next_wait(Clock::now(), /*refused=*/false, fleet.is_replacing()) : std::nullopt;
    if (!delay) return finish();
    pause_.start(*delay, [this] { try_next(); });
  }

  void on_done(http::CallResult result) {
    http::Response response = result.failed() ? failure_response(result) : std::move(result.response);
    std::erase_if(response.headers,
                  [](const auto& header) { return !http::equal_ignoring_case(header.first, "Allow"); });
    take(*needs_.avoid.back(), std::move(response)) ? try_next() : finish();
  }

  http::ReplyPtr reply_;
  std::optional<Leg> leg_;
  RetryBudget budget_{context_.options};
  http::Timer pause_{context_.loop};
};

class ForwardToAny final : public Forward {
  using Forward::Forward;

  InstancePtr next_instance() override { return context_.fleet.choose_server({}, needs_); }

  bool take(Instance& /*instance*/, http::Response response) override {
    answer_ = std::move(response);
    return answer_.status >= 500;
  }
};

// Roles mean nothing to a model that only pools.
class ForwardToPooling final : public Forward {
  using Forward::Forward;

  InstancePtr next_instance() override {
    needs_.pools = true;
    return context_.fleet.choose(Role::kAny, {}, needs_);
  }

  bool take(Instance& /*instance*/, http::Response response) override {
    answer_ = std::move(response);
    return answer_.status >= 500 || answer_.status == 429;
  }
};

// A refusal is no failure if the instance is already as the request wants, so a change that half failed can be sent
// again.
class AdapterUpdate final : public Forward {
  using Forward::Forward;

  InstancePtr next_instance() override {
    const std::vector<InstancePtr> left = context_.fleet.candidates(needs_);
    if (left.empty()) return nullptr;
    // An instance does not read `model` here, so a mistyped name would change every model.
    const bool is_unknown = !needs_.model.empty() && !context_.fleet.has_model(needs_.model);
    if (is_unknown && !change_ && !left.front()->card().names.empty()) {
      answer_ = http::unknown_model_response(needs_.model);
      return nullptr;
    }
    const bool has_adapter = left.front()->card().adapters.contains(subject_.adapter);
    is_as_wanted_ = request_.path == http::kLoadAdapterPath ? has_adapter && !subject_.replaces : !has_adapter;
    return left.front();
  }

  bool take(Instance& instance, http::Response response) override {
    const bool has_changed = response.status == 200;
    const bool has_failed = !has_changed && (!is_as_wanted_ || response.status >= 500);
    if (has_changed || has_failed || !change_) answer_ = std::move(response);
    if (!has_changed) return !has_failed;
    if (!change_) change_ = std::make_shared<const AdapterChange>(subject_.adapter, request_);
    context_.adapter_log.note(context_, instance, change_);
    // One server may be a member in several roles, and must not be asked again.
    for (const InstancePtr& same : context_.fleet.members()) {
      if (same->url() != instance.url()) continue;
      needs_.avoid.push_back(same);
      changed_.push_back(same);
    }
    return true;
  }

  void finish() override {
    if (changed_.empty()) return Forward::finish();
    const InstancePtr instance = std::move(changed_.back());
    changed_.pop_back();
    context_.monitor.refresh(*instance, [this, weak = weak_from_this()] {
      if (const auto self = weak.lock()) finish();
    });
  }

  bool is_as_wanted_ = false;                    // of the instance that is being asked
  std::shared_ptr<const AdapterChange> change_;  // once an instance has made it
  std::vector<InstancePtr> changed_;             // whose cards are to be read again
};

class ModelListing final : public Forward {
  using Forward::Forward;

  InstancePtr next_instance() override {
    InstancePtr usual = list_.is_null() ? context_.fleet.choose_server({}, needs_) : nullptr;
    return usual ? usual : first_untried([this](const Instance& instance) {
      const auto is_listed = [this](const std::string& name) { return lists(name); };
      return !std::ranges::all_of(instance.card().names, is_listed) ||
             !std::ranges::all_of(std::views::keys(instance.card().adapters), is_listed);
    });
  }

  bool take(Instance& /*instance*/, http::Response response) override {
    Json reply = response.status == 200 ? http::parse_reply(response.body) : Json();
    if (!member(reply, "data").is_array()) {
      if (!list_.is_null()) return true;
      answer_ = std::move(response);
      return answer_.status >= 500;
    }
    if (list_.is_null()) {
      list_ = std::move(reply);
    } else {
      for (Json& model : reply["data"]) {
        if (!lists(member(model, "id"))) list_["data"].push_back(std::move(model));
      }
    }
    answer_ = {.body = dump_json(list_)};
    return true;
  }

  bool lists(const Json& name) const {
    const Json& models = member(list_, "data");
    return std::any_of(models.begin(), models.end(), [&](const Json& model) { return member(model, "id") == name; });
  }

  Json list_;
};

class CacheReset final : public Forward {
  using Forward::Forward;

  InstancePtr next_instance() override {
    return first_untried([](const Instance& /*instance*/) { return true; });
  }

  bool take(Instance& instance, http::Response response) override {
    answer_ = std::move(response);
    if (answer_.status == 200) instance.forget_prompts();
    return answer_.status == 200;
  }
};

}  // namespace

void forward_to_any(Context& context, const http::Request& request, http::ReplyPtr reply) {
  std::make_shared<ForwardToAny>(context, request, std::move(reply))->start();
}

void forward_to_pooling(Context& context, const http::Request& request, http::ReplyPtr reply) {
  std::make_shared<ForwardToPooling>(context, request, std::move(reply))->start();
}

void change_adapters(Context& context, const http::Request& request, http::ReplyPtr reply) {
  std::make_shared<AdapterUpdate>(context, request, std::move(reply))->start();
}

void list_models(Context& context, const http::Request& request, http::ReplyPtr reply) {
  std::make_shared<ModelListing>(context, request, std::move(reply))->start();
}

void reset_prefix_caches(Context& context, const http::Request& request, http::ReplyPtr reply) {
  std::make_shared<CacheReset>(context, request, std::move(reply))->start();
}

}  // namespace estafet::router
