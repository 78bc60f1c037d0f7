#include "api/served_model.h"

#include <algorithm>

#include "base/error.h"

namespace estafet::api {

void ServedModel::check_name(const Field& body) const {
  const std::optional<Field> field = body.find("model");
  if (!field || field->text().empty()) return;
  if (std::ranges::find(options.served_names, field->text()) != options.served_names.end()) return;
  throw Error(ErrorKind::kNotFound,
              fmt::format("The model {} does not exist. This server serves '{}'.", quote(field->text()), name()),
              "model");
}

const Tokenizer& ServedModel::tokenizer_for(std::string_view path) const {
  if (!tokenizer) refuse(path, "needs a tokenizer, but the server was started with --skip-tokenizer-init");
  return *tokenizer;
}

}  // namespace estafet::api
