#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/request/fields.h"
#include "api/served_model.h"
#include "model/pooling/pooling_model.h"

namespace estafet::api {

// What every reply starts with.
struct ReplyHeading {
  std::string id;
  std::string model;
  int64_t created = 0;
  int64_t prompt_tokens = 0;
};

// A request that has been read: what the model is to run, and how to answer.
struct PoolingCall {
  std::vector<PoolingInput> inputs;
  // Makes the reply's body from the model's vectors. It owns what it uses.
  std::function<std::string(const ReplyHeading& heading, std::span<const float> vectors)> write;
};

// How one route reads its requests.
struct PoolingDialect {
  std::string_view id_prefix;
  // Refuses the field at fault, or a model that cannot answer.
  PoolingCall (*read)(const Field& body, const ServedModel& model);
};

PoolingCall read_embeddings_call(const Field& body, const ServedModel& model);
PoolingCall read_classify_call(const Field& body, const ServedModel& model);
PoolingCall read_score_call(const Field& body, const ServedModel& model);
PoolingCall read_rerank_call(const Field& body, const ServedModel& model);

}  // namespace estafet::api
