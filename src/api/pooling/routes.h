#pragma once

#include <memory>
#include <unordered_set>

#include "api/generation.h"
#include "api/pooling/calls.h"
#include "engine/pooling_engine.h"
#include "http/routes.h"

namespace estafet::api {

// /v1/embeddings, /rerank, /score and /classify. A model that generates text refuses them. Use it on the loop's thread.
class PoolingRoutes {
 public:
  // All that it is given must outlive it.
  PoolingRoutes(GenerationContext& context, std::shared_ptr<const ServedModel> model, const bool& draining,
                http::RouteTable& table);
  ~PoolingRoutes();

  int active_requests() const { return count_of(exchanges_); }

 private:
  struct Exchange;
  using ExchangePtr = std::shared_ptr<Exchange>;

  void accept(const PoolingDialect& dialect, http::Request request, http::ReplyPtr reply);
  void submit(const ExchangePtr& exchange);
  void write(const ExchangePtr& exchange);
  // With the exchange's body, unless there is an error.
  void answer(const ExchangePtr& exchange, const std::exception* error);

  GenerationContext& context_;
  std::shared_ptr<const ServedModel> model_;
  PoolingEngine* engine_;  // null if the model generates text
  const bool& draining_;
  std::unordered_set<ExchangePtr> exchanges_;
};

}  // namespace estafet::api
