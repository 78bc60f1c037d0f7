#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/dialect.h"
#include "api/reply/choice.h"
#include "api/request/generation_request.h"
#include "api/served_model.h"
#include "grammar/compiler.h"

namespace estafet::translation {
class Translator;
}

namespace estafet::api {

// A generation request on its way from bytes to the engine.
struct Intake {
  const Dialect& dialect;
  std::shared_ptr<translation::Translator> translator;  // if the body is in another API's form
  std::string body;
  std::optional<std::string> request_id;  // X-Request-Id, or else the body's once that is read
  std::optional<int> pinned_rank;
  std::string cache_scope;
  std::string adapter_digest;  // of the adapter that a router expects, or empty
  // If it is set, read() refuses the request as soon as it knows which transfers to decline.
  bool draining = false;

  std::shared_ptr<GenerationRequest> request = std::make_shared<GenerationRequest>();
  int prompt_count = 1;  // as far as can be told, if reading fails
  std::vector<Choice> choices;
  std::vector<std::shared_ptr<grammar::Matcher>> matchers;  // with a grammar, one for each choice

  // Parses, validates and tokenizes, on any thread. The transfer is read first, so that a request which is refused for
  // any other reason can be declined.
  void read(std::shared_ptr<const ServedModel> model);

  // If the body has images, which may take long, read() stops and leaves it here. read_images() then does the rest.
  std::shared_ptr<const Json> body_with_images;
  size_t body_bytes = body.size();
  void read_images(const std::atomic<bool>& abandoned);

  // After reading: whether the request has a grammar that is not in the cache.
  bool needs_compiling() const { return request->grammar && matchers.empty(); }
  // Gives up once `abandoned` is set.
  void compile(const std::atomic<bool>& abandoned);

 private:
  void read_transfer(const Field& fields);
  void read_prompts(const Field& fields);
};

}  // namespace estafet::api
