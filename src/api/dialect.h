#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "api/reply/choice.h"
#include "api/request/fields.h"
#include "api/request/generation_request.h"
#include "base/json_fwd.h"

namespace estafet::api {

// How one generation route spells its requests and replies. Stateless, so any thread may call it.
class Dialect {
 public:
  struct Names {
    std::string_view id_prefix;
    std::string_view object;
    std::string_view chunk_object;
  };

  virtual ~Dialect() = default;

  virtual Names names() const = 0;

  // How many prompts a body that may be invalid seems to hold. Never throws.
  virtual int count_prompts(const Field& /*body*/) const { return 1; }
  // Reads the prompts and the route's own fields, after the common settings.
  virtual void read(const Field& body, GenerationRequest& request) const = 0;

  // The route's own members of a whole reply, and of each chunk that reports `delta`: `choices` above all.
  virtual Json whole(const GenerationRequest& request, std::span<const ChoiceDelta> choices) const = 0;
  virtual std::vector<Json> chunks(const GenerationRequest& request, const ChoiceDelta& delta) const = 0;
};

const Dialect& completions_dialect();
const Dialect& chat_dialect();

}  // namespace estafet::api
