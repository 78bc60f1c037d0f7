#pragma once

#include <memory>

#include "http/client.h"
#include "router/context.h"
#include "router/relay/client_request.h"

namespace estafet::router {

// Adds to a request's key the names that KV events give its blocks. The router has no tokenizer, so for a text it asks
// an instance. If that fails, or no instance publishes events, the key stays as it was.
class KeyResolver {
 public:
  // `done` may be called at once, and is not called once this is destroyed.
  void start(Context& context, const ClientRequest& request, http::Task done);

  const PromptKey& key() const { return state_->key; }

 private:
  struct State {
    PromptKey key;
    http::Task done;
  };

  void name_blocks(Context& context, std::string tokenized);

  std::shared_ptr<State> state_;
  http::Call call_;
};

}  // namespace estafet::router
