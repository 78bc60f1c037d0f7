#include "api/pooling/calls.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <utility>

#include "api/pooling/input_builder.h"
#include "base/encodings.h"
#include "base/json.h"

namespace estafet::api {
namespace {

// PyTorch's normalize() divides by no less.
constexpr double kLeastLength = 1e-12;

double dot_product(std::span<const float> left, std::span<const float> right) {
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) sum += double{left[i]} * right[i];
  return sum;
}

double length_of(std::span<const float> vector) {
  return std::max(std::sqrt(dot_product(vector, vector)), kLeastLength);
}

std::vector<double> label_scores(std::span<const float> logits, const PoolingOptions& options, bool activates) {
  std::vector<double> scores;
  scores.reserve(logits.size());
  for (const float logit : logits) scores.push_back((logit - options.logit_mean) / options.logit_sigma);
  if (!activates || options.activation == LabelActivation::kNone) return scores;
  if (options.activation == LabelActivation::kSigmoid || scores.size() == 1) {
    for (double& score : scores) score = 1 / (1 + std::exp(-score));
    return scores;
  }
  const double peak = std::ranges::max(scores);
  for (double& score : scores) score = std::exp(score - peak);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= total;
  return scores;
}

// Whether to normalise an embedding, or activate logits. vLLM has had three names for this field.
bool read_activation(const Field& body, const PoolingOptions& options) {
  return body.flag("use_activation", body.flag(options.embeds() ? "normalize" : "activation", options.activates));
}

// A list's items, or else the value alone.
std::vector<Field> one_or_many(const Field& field) {
  if (!field.json().is_array()) return {field};
  if (field.json().empty()) field.refuse("must not be empty");
  return field.items(kMaxPoolingInputs);
}

std::vector<PoolingInput> read_single_inputs(const Field& body, const ServedModel& model) {
  if (!body.find("input") && body.find("messages")) refuse("messages", "is not supported here; send text as input");
  const Field input = body.require("input");
  const bool is_ids = input.json().is_array() && !input.json().empty() && input.json().front().is_number();
  InputBuilder builder(body, model);
  for (const Field& item : is_ids ? std::vector{input} : one_or_many(input)) builder.add(item);
  return builder.take();
}

Json list_reply(const ReplyHeading& heading) {
  return {{"id", heading.id},
          {"object", "list"},
          {"created", heading.created},
          {"model", heading.model},
          {"usage",
           {{"prompt_tokens", heading.prompt_tokens},
            {"total_tokens", heading.prompt_tokens},
            {"completion_tokens", 0},
            {"prompt_tokens_details", nullptr}}}};
}

struct EmbeddingForm {
  size_t size = 0;  // of the model's vectors
  size_t dimensions = 0;
  bool normalizes = true;
  bool base64 = false;
};

EmbeddingForm read_embedding_form(const Field& body, const PoolingOptions& options) {
  int dimensions = options.default_dimensions();
  if (const auto field = body.find("dimensions")) {
    dimensions = field->integer(1, options.size);
    const std::vector<int>& allowed = options.allowed_dimensions;
    if (!allowed.empty() && std::ranges::count(allowed, dimensions) == 0) {
      field->expect(fmt::format("one of this model's Matryoshka dimensions ({})", fmt::join(allowed, ", ")));
    }
  }
  const auto choice = [&](const char* name, std::initializer_list<std::string_view> choices) {
    const std::optional<Field> field = body.find(name);
    if (!field) return *choices.begin();
    const auto* found = std::ranges::find(choices, field->text());
    if (found == choices.end()) field->expect(fmt::format("'{}'", fmt::join(choices, "' or '")));
    return *found;
  };
  choice("embed_dtype", {"float32"});
  choice("endianness", {"native", "little"});
  return {.size = static_cast<size_t>(options.size),
          .dimensions = static_cast<size_t>(dimensions),
          .normalizes = read_activation(body, options),
          .base64 = choice("encoding_format", {"float", "base64"}) == "base64"};
}

// Numbers are written as doubles, so that a client reads the very values that base64 gives.
void append_embedding(std::span<const float> vector, const EmbeddingForm& form, std::string& text) {
  std::vector<float> values(vector.begin(), vector.end());
  if (form.normalizes) {
    const double length = length_of(values);
    for (float& value : values) value = static_cast<float>(value / length);
  }
  if (form.base64) {
    text.append(1, '"').append(to_base64(std::as_bytes(std::span(values)))).append(1, '"');
    return;
  }
  for (const float& value : values) {
    // A whole number keeps its point, as some clients type by it.
    const bool whole = value == std::trunc(value);
    text += &value == values.data() ? '[' : ',';
    text += whole ? fmt::format("{:.1f}", double{value}) : fmt::to_string(double{value});
  }
  text += ']';
}

// As text, since a tree of the numbers would be slow and large.
std::string write_embeddings(const EmbeddingForm& form, const ReplyHeading& heading, std::span<const float> vectors) {
  std::string text = dump_json(list_reply(heading));
  text.back() = ',';
  text += R"("data":[)";
  for (size_t index = 0; index * form.size < vectors.size(); ++index) {
    fmt::format_to(std::back_inserter(text), R"({}{{"index":{},"object":"embedding","embedding":)",
                   index > 0 ? "," : "", index);
    append_embedding(vectors.subspan(index * form.size, form.dimensions), form, text);
    text += '}';
  }
  text += "]}";
  return text;
}

// The inputs of some pairs, and how their vectors give a score for each.
struct Scoring {
  std::vector<PoolingInput> inputs;
  std::function<std::vector<double>(std::span<const float> vectors)> scores;
};

// The queries' vectors come first. A lone query goes with every document.
std::vector<double> cosines(std::span<const float> vectors, size_t size, size_t dimensions, size_t queries) {
  std::vector<double> scores;
  for (size_t index = queries; index * size < vectors.size(); ++index) {
    const std::span<const float> query = vectors.subspan((index - queries) % queries * size, dimensions);
    const std::span<const float> document = vectors.subspan(index * size, dimensions);
    scores.push_back(dot_product(query, document) / (length_of(query) * length_of(document)));
  }
  return scores;
}

Scoring read_pairs(const Field& body, const ServedModel& model, std::span<const Field> queries,
                   std::span<const Field> documents) {
  const PoolingOptions& options = *model.options.pooling;
  if (options.labels.size() > 1) model.refuse_route();
  if (const auto field = body.find("instruction"); field && options.pair_form != PairForm::kTemplate) {
    field->refuse("needs a reranker with a template; see --chat-template");
  }
  const auto limit = [&](const char* name) { return body.find(name) ? body.require(name).integer(0) : 0; };
  const int query_tokens = limit("max_tokens_per_query");
  const int document_tokens = limit("max_tokens_per_doc");
  InputBuilder builder(body, model);
  if (options.embeds()) {
    for (const Field& query : queries) builder.add_alone(builder.read_text(query, query_tokens));
    for (const Field& document : documents) builder.add_alone(builder.read_text(document, document_tokens));
    const int dimensions = options.default_dimensions();
    return {builder.take(), [size = options.size, dimensions, count = queries.size()](std::span<const float> vectors) {
              return cosines(vectors, size, dimensions, count);
            }};
  }
  PairText query;
  for (size_t index = 0; index < documents.size(); ++index) {
    if (index < queries.size()) query = builder.read_text(queries[index], query_tokens);
    builder.add_pair(query, builder.read_text(documents[index], document_tokens));
  }
  return {builder.take(), [options, activates = read_activation(body, options)](std::span<const float> logits) {
            std::vector<double> scores;
            scores.reserve(logits.size());
            for (const float& logit : logits) scores.push_back(label_scores({&logit, 1}, options, activates).front());
            return scores;
          }};
}

Field first_present(const Field& body, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::optional<Field> field = body.find(name)) return *std::move(field);
  }
  refuse(*names.begin(), fmt::format("is required, under one of the names {}", fmt::join(names, ", ")));
}

std::string write_ranking(const ReplyHeading& heading, std::span<const double> scores, size_t most,
                          std::span<const std::string> texts) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return scores[index]; });
  order.resize(std::min(most, order.size()));
  Json results = Json::array();
  for (const size_t index : order) {
    Json& result = results.emplace_back(Json{{"index", index}});
    if (!texts.empty()) result["document"] = {{"text", texts[index]}, {"multi_modal", nullptr}};
    result["relevance_score"] = scores[index];
  }
  return dump_json({{"id", heading.id},
                    {"model", heading.model},
                    {"usage", {{"prompt_tokens", heading.prompt_tokens}, {"total_tokens", heading.prompt_tokens}}},
                    {"results", std::move(results)}});
}

}  // namespace

PoolingCall read_embeddings_call(const Field& body, const ServedModel& model) {
  if (!model.options.pooling->embeds()) model.refuse_route();
  const EmbeddingForm form = read_embedding_form(body, *model.options.pooling);
  return {read_single_inputs(body, model), std::bind_front(write_embeddings, form)};
}

PoolingCall read_classify_call(const Field& body, const ServedModel& model) {
  const PoolingOptions& options = *model.options.pooling;
  if (options.embeds()) model.refuse_route();
  return {read_single_inputs(body, model), [options, activates = read_activation(body, options)](
                                               const ReplyHeading& heading, std::span<const float> logits) {
            const size_t size = options.labels.size();
            Json reply = list_reply(heading);
            for (size_t index = 0; index * size < logits.size(); ++index) {
              const std::vector<double> scores = label_scores(logits.subspan(index * size, size), options, activates);
              reply["data"].push_back({{"index", index},
                                       {"label", options.labels[std::ranges::max_element(scores) - scores.begin()]},
                                       {"probs", scores},
                                       {"num_classes", size}});
            }
            return dump_json(reply);
          }};
}

PoolingCall read_score_call(const Field& body, const ServedModel& model) {
  const Field first = first_present(body, {"text_1", "queries", "data_1"});
  const Field second = first_present(body, {"text_2", "documents", "items", "data_2"});
  const std::vector<Field> queries = one_or_many(first);
  const std::vector<Field> documents = one_or_many(second);
  if (queries.size() != 1 && queries.size() != documents.size()) {
    first.refuse(
        fmt::format("must have one text, or {} as {} has, not {}", documents.size(), second.path(), queries.size()));
  }
  Scoring scoring = read_pairs(body, model, queries, documents);
  return {std::move(scoring.inputs),
          [scores_of = std::move(scoring.scores)](const ReplyHeading& heading, std::span<const float> vectors) {
            Json reply = list_reply(heading);
            for (int index = 0; const double score : scores_of(vectors)) {
              reply["data"].push_back({{"index", index++}, {"object", "score"}, {"score", score}});
            }
            return dump_json(reply);
          }};
}

PoolingCall read_rerank_call(const Field& body, const ServedModel& model) {
  const Field query = body.require("query");
  const std::vector<Field> documents = one_or_many(body.require("documents"));
  const int top = body.find("top_n") ? body.require("top_n").integer(0) : 0;
  Scoring scoring = read_pairs(body, model, {&query, 1}, documents);
  std::vector<std::string> texts;
  if (body.flag("return_documents", true)) {
    texts.reserve(documents.size());
    for (const Field& document : documents) texts.push_back(unwrapped(document).text());
  }
  return {std::move(scoring.inputs),
          [scores_of = std::move(scoring.scores), most = top > 0 ? top : kMaxInt, texts = std::move(texts)](
              const ReplyHeading& heading, std::span<const float> vectors) {
            return write_ranking(heading, scores_of(vectors), most, texts);
          }};
}

}  // namespace estafet::api
