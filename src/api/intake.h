#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/choice.h"
#include "api/dialect.h"
#include "api/generation_request.h"
#include "api/served_model.h"

namespace estafet::api {

// A generation request on its way from bytes to the engine.
struct Intake {
  const Dialect& dialect;
  std::string body;
  std::optional<std::string> request_id;  // X-Request-Id, or once it is read the body's
  std::optional<int> pinned_rank;
  // Only what is needed to decline the request's transfers is read.
  bool draining = false;

  std::shared_ptr<GenerationRequest> request = std::make_shared<GenerationRequest>();
  int prompt_count = 1;  // as far as can be told, if reading fails
  std::vector<Choice> choices;

  // Parses, validates and tokenizes, on any thread. The transfer is read first, so that a request which is refused for
  // any other reason can be declined.
  void read(std::shared_ptr<const ServedModel> model);
};

}  // namespace estafet::api
