#include "grammar/schema/references.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "text/output/schema_lookup.h"

namespace estafet::grammar {

References::References(const Json& root) : root_(root) {
  const auto dialect = root.find("$schema");
  ignores_siblings_ = dialect != root.end() && dump_json(*dialect).find("/draft-0") != std::string::npos;
  find_names(root);
}

void References::find_names(const Json& schema) {
  if (!schema.is_structured()) return;
  for (const char* keyword : {"$id", "id", "$anchor"}) {
    const auto name = schema.find(keyword);
    if (name == schema.end() || !name->is_string()) continue;
    std::string text = (keyword[1] == 'a' ? "#" : "") + name->get<std::string>();
    if (text.ends_with('#')) text.pop_back();
    named_.emplace(std::move(text), &schema);
  }
  for (const Json& part : schema) find_names(part);
}

const Json* References::find(const Json& reference) {
  if (!reference.is_string()) return nullptr;
  const auto& text = reference.get_ref<const std::string&>();
  const Json*& target = resolved_[text];
  const auto named = [&](const std::string& name) { return named_.contains(name) ? named_.at(name) : nullptr; };
  if (target == nullptr) target = text.empty() ? &root_ : find_referenced_schema(root_, reference);
  if (target == nullptr) target = named(text);
  const size_t fragment = std::min(text.find('#'), text.size());
  if (const Json* base = named(text.substr(0, fragment));
      target == nullptr && base != nullptr && fragment < text.size()) {
    target = find_referenced_schema(*base, text.substr(fragment));
    if (target == nullptr) target = named(text.substr(fragment));
  }
  return target;
}

const Json& References::resolve(const Json& reference) {
  if (const Json* target = find(reference)) return *target;
  fail(ErrorKind::kInvalid, "'$ref' {:.80} points at nothing; it is supported only within the schema",
       dump_json(reference));
}

}  // namespace estafet::grammar
