#pragma once

#include <memory>
#include <optional>

#include "api/metrics.h"
#include "api/options.h"
#include "engine/engine.h"
#include "http/event_loop.h"
#include "http/model_card.h"
#include "http/server.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace estafet {

// The OpenAI and vLLM routes of one instance. Use it on the loop's thread.
//
// The engine and the metrics must outlive it. Destroy it after the loop has stopped and before the loop is destroyed:
// that aborts whatever is still running, and from then on nothing calls the engine.
class Api {
 public:
  // What its loop should have: one each for small, medium and large jobs, and one for loading an adapter.
  static constexpr int kBackgroundThreads = 4;

  // No tokenizer means --skip-tokenizer-init. Throws Error if the default chat template kwargs are not an object.
  Api(http::EventLoop& loop, Engine& engine, Metrics& metrics, ApiOptions options, std::optional<Tokenizer> tokenizer,
      ChatTemplate chat_template = {});
  ~Api();

  // An http::Handler.
  void handle(http::Request request, const http::ReplyPtr& reply);

  http::ModelCard card() const;
  http::AdapterDigests adapter_digests() const;

  // From now on /health and new requests for the engine get 503. Running ones finish, and the other routes still
  // answer.
  void begin_drain();

  // Requests for the engine that have been accepted and not yet answered in full.
  int active_requests() const;

 private:
  class Routes;
  std::unique_ptr<Routes> routes_;
};

}  // namespace estafet
