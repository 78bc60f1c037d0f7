#include "grammar/json_schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "base/types.h"
#include "grammar/flat_schema.h"
#include "grammar/keywords.h"
#include "grammar/numbers.h"
#include "grammar/strings.h"
#include "text/output/formats.h"

namespace estafet::grammar {
namespace {

constexpr int kMaxSchemaNesting = 128;

// Empty where no value meets the schema.
using Expression = std::optional<std::string>;

// How a value is written: as JSON, as a list of XML parameters, or inside one of those, up to its end.
enum class Form : uint8_t { kJson, kParameters, kParameterValue };

Expression either_of(const std::vector<Expression>& options) {
  std::vector<std::string> possible;
  for (const Expression& option : options) {
    if (option) possible.push_back(*option);
  }
  return possible.empty() ? Expression() : one_of(possible);
}

class SchemaWriter {
 public:
  SchemaWriter(Rules& rules, const Json& root) : rules_(rules), flattener_(root) {}

  Expression write(const Json& schema, Form form = Form::kJson) { return rule_for(flattener_.flatten(schema), form); }

  Expression write_object(const Json& schema, Form form) {
    return rule_for(flattener_.intersect_with({{"type", Json::array({"object"})}}, schema), form);
  }

 private:
  struct Member {
    std::string expression;
    bool required = false;
  };

  // A schema has its rule's name before its body, which is what lets it refer to itself.
  Expression rule_for(const Json& flat, Form form) {
    const auto [place, is_new] = written_.try_emplace({dump_json(flat), form});
    if (!is_new) return place->second;
    if (++nesting_ > kMaxSchemaNesting) fail(ErrorKind::kInvalid, "it nests more than {} deep", kMaxSchemaNesting);
    const std::string name = rules_.reserve();
    place->second = name;
    const Expression body = body_for(flat, form);
    rules_.define(name, body.value_or(R"([^\x00-\U0010ffff])"));
    if (!body) place->second.reset();
    --nesting_;
    return place->second;
  }

  Expression body_for(const Json& flat, Form form) {
    if (flat.contains("anyOf")) return alternatives(flat, "anyOf", form);
    if (flat.contains("oneOf")) return alternatives(flat, "oneOf", form);
    std::vector<Expression> options;
    if (flat.contains("enum")) {
      for (const Json& value : allowed_members(flat)) options.emplace_back(constant(value, form));
    } else {
      for (const std::string& type : types_to_write(flat)) options.push_back(typed(flat, type, form));
    }
    return either_of(options);
  }

  Expression alternatives(Json flat, const std::string& keyword, Form form) {
    const Json listed = flat[keyword];
    flat.erase(keyword);
    std::vector<Json> schemas;
    for (const Json& option : listed) schemas.push_back(flattener_.intersect_with(flat, option));
    if (keyword == "oneOf") check_exclusive(schemas);
    std::vector<Expression> options;
    options.reserve(schemas.size());
    for (const Json& schema : schemas) options.push_back(rule_for(schema, form));
    return either_of(options);
  }

  void check_exclusive(const std::vector<Json>& schemas) {
    constexpr size_t kMostOptions = 256;
    if (schemas.size() > kMostOptions) fail(ErrorKind::kInvalid, "'oneOf' has more than {} options", kMostOptions);
    for (const Json& written : schemas) {
      for (const Json& other : schemas) {
        if (&written == &other || flattener_.excludes(written, other)) continue;
        fail(ErrorKind::kInvalid,
             "'oneOf' is supported only if its options differ in type, constant, range or a required property; "
             "use 'anyOf'");
      }
    }
  }

  static std::string ended(const std::string& expression, Form form) {
    return form == Form::kParameterValue ? fmt::format("{} {}", expression, parameter_end_expression()) : expression;
  }

  static std::string constant(const Json& value, Form form) {
    if (form == Form::kParameters) fail(ErrorKind::kInvalid, "'enum' and 'const' are not supported at the top");
    const bool bare = form == Form::kParameterValue && value.is_string();
    return ended(literal(bare ? value.get<std::string>() : dump_json(value)), form);
  }

  Expression typed(const Json& flat, const std::string& type, Form form) {
    if (type == "string") {
      return form == Form::kJson ? quoted_string_expression(rules_, flat) : bare_string_expression(rules_, flat);
    }
    if (form == Form::kParameters) return listed_members(flat, form);
    Expression value = literal("null");
    if (type == "boolean") value = R"(("true" | "false"))";
    if (type == "integer" || type == "number") value = number_expression(rules_, flat, type == "integer");
    if (type == "array") value = enclosed('[', elements(flat), ']');
    if (type == "object") {
      const bool lists_names = !flat.value("properties", Json()).empty() || !flat.value("required", Json()).empty();
      value = enclosed('{', lists_names ? listed_members(flat, Form::kJson) : free_members(flat), '}');
    }
    return value ? ended(*value, form) : value;
  }

  std::string space() { return rules_.add(std::string(kSpace)); }

  // Each element or member begins with its own space, so that there is only one way to read a document.
  std::string item_start(bool first) { return first ? space() : R"("," )" + space(); }

  Expression enclosed(char open, const Expression& content, char close) {
    return content ? fmt::format(R"("{}" {} {} "{}")", open, *content, space(), close) : content;
  }

  // What may follow `done` items, if all further ones are alike.
  Expression further_items(const Expression& item, int64_t done, const Counts& counts) {
    if (!item || counts.highest == done) return counts.lowest <= done ? literal("") : Expression();
    const std::string more = repeated(rules_.add(fmt::format("{} {}", item_start(false), *item)),
                                      std::max<int64_t>(counts.lowest - done - 1, 0),
                                      counts.highest ? std::optional(*counts.highest - done - 1) : std::nullopt);
    return fmt::format("({} {} {}){}", item_start(done == 0), *item, more, counts.lowest <= done ? "?" : "");
  }

  Expression elements(const Json& flat) {
    const Counts counts = counts_of(flat, "minItems", "maxItems");
    if (counts.is_empty()) return std::nullopt;
    std::string prefix;
    int64_t done = 0;
    for (const Json& schema : flat.value("prefixItems", Json::array())) {
      const Expression element = counts.highest == done ? Expression() : write(schema);
      if (!element) return counts.lowest <= done ? prefix + literal("") : Expression();
      prefix += fmt::format("{} {} ", item_start(done++ == 0), *element);
    }
    const Json unlisted = done == 0 || counts.lowest > done;
    const Expression rest = further_items(write(flat.value("items", unlisted)), done, counts);
    return rest ? prefix + *rest : rest;
  }

  // An object that lists no names.
  Expression free_members(const Json& flat) {
    const Counts counts = counts_of(flat, "minProperties", "maxProperties");
    if (counts.is_empty()) return std::nullopt;
    if (counts.lowest > 1) fail(ErrorKind::kInvalid, "'minProperties' above 1 is supported only with 'properties'");
    const Json patterns = flat.value("patternProperties", Json::object());
    if (patterns.size() > 1) fail(ErrorKind::kInvalid, "'patternProperties' is supported only with one pattern");
    Json names = {{"type", "string"}};
    if (!patterns.empty()) names["pattern"] = patterns.begin().key();
    const Expression name = write({{"allOf", Json::array({names, flat.value("propertyNames", Json(true))})}});
    const Expression value =
        write(patterns.empty() ? flat.value("additionalProperties", Json(true)) : patterns.front());
    return further_items(name && value ? fmt::format(R"({} ":" {} {})", *name, space(), *value) : Expression(), 0,
                         counts);
  }

  Expression member(const std::string& name, const Json& schema, Form form) {
    const Expression value = write(schema, form == Form::kJson ? form : Form::kParameterValue);
    if (!value) return std::nullopt;
    if (form == Form::kJson) return fmt::format("{} {} {}", literal(dump_json(name) + ':'), space(), *value);
    return fmt::format("{} {}", literal(fmt::format("{}{}>\n", kParameterStart, name)), *value);
  }

  // An object with only the names that it lists, in their order.
  Expression listed_members(const Json& flat, Form form) {
    for (const char* keyword : {"patternProperties", "propertyNames"}) {
      if (flat.contains(keyword)) fail(ErrorKind::kInvalid, "'{}' is not supported beside listed names", keyword);
    }
    Json properties = flat.value("properties", Json::object());
    const auto required = flat.value("required", std::vector<std::string>());
    for (const std::string& name : required) properties.emplace(name, flat.value("additionalProperties", Json(true)));
    std::vector<Member> members;
    for (const auto& [name, schema] : properties.items()) {
      const bool is_required = std::ranges::count(required, name) > 0;
      const Expression expression = member(name, schema, form);
      if (!expression && is_required) return std::nullopt;
      if (expression) members.push_back({rules_.add(*expression), is_required});
    }
    return selections(members, counts_of(flat, "minProperties", "maxProperties"), form);
  }

  // From the last member back, rests[n] is what may follow once n members have been written. Counts past the last of
  // them make no further difference.
  Expression selections(const std::vector<Member>& members, const Counts& counts, Form form) {
    const int size = count_of(members);
    if (counts.is_empty() || counts.lowest > size) return std::nullopt;
    const bool capped = counts.highest && *counts.highest < size;
    const auto most = static_cast<int>(capped ? *counts.highest : std::max<int64_t>(counts.lowest, 1));
    std::vector<Expression> rests(most + 1);
    std::fill(rests.begin() + counts.lowest, rests.end(), literal(""));
    for (int index = size - 1; index >= 0; --index) {
      for (int done = 0; done <= std::min(most, index); ++done) {
        const Expression after = capped && done == most ? Expression() : rests[std::min(done + 1, most)];
        const std::string start = form == Form::kJson ? item_start(done == 0) : "";
        const Expression options =
            either_of({after ? fmt::format("{} {} {}", start, members[index].expression, *after) : after,
                       members[index].required ? Expression() : rests[done]});
        rests[done] = options ? rules_.add(*options) : options;
      }
    }
    return rests.front();
  }

  Rules& rules_;
  SchemaFlattener flattener_;
  std::map<std::pair<std::string, Form>, Expression> written_;
  int nesting_ = 0;
};

}  // namespace

std::string add_schema(Rules& rules, const Json& schema, SchemaNotation notation) {
  if (const size_t bytes = dump_json(schema).size(); bytes > kMaxSchemaBytes) {
    fail(ErrorKind::kInvalid, "it has {} bytes; the limit is {}", bytes, kMaxSchemaBytes);
  }
  SchemaWriter writer(rules, schema);
  const Form form = notation == SchemaNotation::kParameters ? Form::kParameters : Form::kJson;
  const Expression start = notation == SchemaNotation::kJson ? writer.write(schema) : writer.write_object(schema, form);
  if (!start) fail(ErrorKind::kInvalid, "no document can meet it");
  return *start;
}

}  // namespace estafet::grammar
