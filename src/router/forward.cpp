#include "router/forward.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "router/json_members.h"
#include "router/leg.h"
#include "router/relay/client_request.h"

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
    context_.held_body_bytes += request_.body.size();
  }

  ~Forward() override { context_.held_body_bytes -= request_.body.size(); }

  void start() {
    context_.jobs.insert(shared_from_this());
    reply_->on_client_gone([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->context_.jobs.erase(self);
    });
    const auto text = std::make_shared<std::string>(request_.body);
    context_.run_json_work(
        text->size(), [text] { *text = model_in_body(*text); },
        [text, weak = weak_from_this()] {
          const auto self = weak.lock();
          if (!self) return;
          self->needs_.model = std::move(*text);
          self->try_next();
        });
  }

 protected:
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

  Context& context_;
  Needs needs_;
  http::Response answer_ = no_instance_response();

 private:
  // It is for an instance to say what is wrong with a body.
  static std::string model_in_body(const std::string& body) {
    try {
      return body.empty() ? "" : model_named_in(parse_json(body, "the request body"));
    } catch (const std::exception&) {
      return {};
    }
  }

  void try_next() {
    const InstancePtr instance = next_instance();
    if (!instance) return finish();
    needs_.avoid.push_back(instance);
    leg_.emplace(context_, instance, request_,
                 http::CallHandlers{.on_done = [this](http::CallResult result) { on_done(std::move(result)); }},
                 LegPurpose{reply_->record()});
  }

  void on_done(http::CallResult result) {
    http::Response response = result.failed() ? failure_response(result) : std::move(result.response);
    std::erase_if(response.headers,
                  [](const auto& header) { return !http::equal_ignoring_case(header.first, "Allow"); });
    take(*needs_.avoid.back(), std::move(response)) ? try_next() : finish();
  }

  void finish() {
    reply_->send(std::move(answer_));
    context_.jobs.erase(shared_from_this());
  }

  http::Request request_;
  http::ReplyPtr reply_;
  std::optional<Leg> leg_;
};

class ForwardToAny final : public Forward {
  using Forward::Forward;

  InstancePtr next_instance() override { return context_.fleet.choose_server({}, needs_); }

  bool take(Instance& /*instance*/, http::Response response) override {
    answer_ = std::move(response);
    return answer_.status >= 500;
  }
};

class ModelListing final : public Forward {
  using Forward::Forward;

  InstancePtr next_instance() override {
    InstancePtr usual = list_.is_null() ? context_.fleet.choose_server({}, needs_) : nullptr;
    return usual ? usual : first_untried([this](const Instance& instance) {
      return !std::ranges::all_of(instance.card().names, [this](const std::string& name) { return lists(name); });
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

void list_models(Context& context, const http::Request& request, http::ReplyPtr reply) {
  std::make_shared<ModelListing>(context, request, std::move(reply))->start();
}

void reset_prefix_caches(Context& context, const http::Request& request, http::ReplyPtr reply) {
  std::make_shared<CacheReset>(context, request, std::move(reply))->start();
}

}  // namespace estafet::router
