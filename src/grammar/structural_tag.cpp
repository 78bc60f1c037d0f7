#include "grammar/structural_tag.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "grammar/schema/schema_writer.h"

namespace estafet::grammar {
namespace {

using Markers = std::vector<std::string>;

const Json& tag_member(const Json& object, const char* name, Json::value_t type) {
  const auto found = object.find(name);
  if (found == object.end() || found->type() != type) {
    fail(ErrorKind::kInvalid, "{:.80} needs the {} '{}'", dump_json(object), Json(type).type_name(), name);
  }
  return *found;
}

const std::string& tag_text(const Json& object, const char* name) {
  return tag_member(object, name, Json::value_t::string).get_ref<const std::string&>();
}

const Json& tag_list(const Json& object, const char* name) { return tag_member(object, name, Json::value_t::array); }

bool tag_flag(const Json& object, const char* name) {
  return object.contains(name) && tag_member(object, name, Json::value_t::boolean) == true;
}

// One string, a list of them, or none.
Markers tag_texts(const Json& object, const char* name) {
  Markers texts;
  if (!object.contains(name)) return texts;
  for (const Json& text : object[name]) {
    if (!text.is_string()) fail(ErrorKind::kInvalid, "'{}' must hold only strings", name);
    texts.push_back(text);
  }
  return texts;
}

class TagWriter {
 public:
  TagWriter(RuleSet& rules, const Spacing& spacing)
      : rules_(rules), json_(rules, nullptr, spacing), parameters_(rules, &call_format("qwen3_xml"), spacing) {}

  // What is known of the text around a format.
  struct Setting {
    Markers ends;          // of the tag that it is in, which free text may not hold
    bool is_last = false;  // one of them follows, or nothing if there are none
  };

  const Rule* write(const Json& format, const Setting& setting) {
    const std::string& type = tag_text(format, "type");
    if (type == "const_string") return rules_.literal(tag_text(format, "value"));
    if (type == "regex") return rules_.matching(tag_text(format, "pattern"));
    if (type == "json_schema" || type == "qwen_xml_parameter") {
      return write_schema(format, type == "qwen_xml_parameter");
    }
    if (type == "any_text") return free_text(tag_texts(format, "excludes"), setting);
    if (type == "tag") return write_tag(format);
    if (type == "triggered_tags") return write_triggered(format, tag_list(format, "tags"), setting);
    if (type == "tags_with_separator") {
      return rules_.repeated(write_tags(tag_list(format, "tags")), rules_.literal(tag_text(format, "separator")),
                             counts_of(format));
    }
    if (type == "sequence" || type == "or") {
      const Json& elements = tag_list(format, "elements");
      std::vector<const Rule*> parts;
      for (const Json& element : elements) {
        parts.push_back(
            write(element, {setting.ends, setting.is_last && (type == "or" || &element == &elements.back())}));
      }
      return type == "or" ? rules_.any_of(std::move(parts)) : rules_.sequence(std::move(parts));
    }
    if (type == "optional" || type == "plus" || type == "star" || type == "repeat") {
      Counts counts{type == "plus" ? 1 : 0, type == "optional" ? 1 : Counts::kUnbounded};
      if (type == "repeat") counts.lowest = count_of(format, "min");
      if (type == "repeat" && format.value("max", Json()) != -1) counts.highest = count_of(format, "max");
      return rules_.repeated(write(tag_member(format, "content", Json::value_t::object), {setting.ends}),
                             rules_.literal(""), counts);
    }
    fail(ErrorKind::kInvalid, "a format of type '{:.40}' is not supported", type);
  }

  const Rule* write_triggered(const Json& format, const Json& tags, const Setting& setting) {
    const Markers triggers = tag_texts(format, "triggers");
    if (triggers.empty() || std::ranges::count(triggers, "") > 0) {
      fail(ErrorKind::kInvalid, "'triggers' must list strings that are not empty");
    }
    for (const Json& tag : tags) {
      const std::string& begin = tag_text(tag, "begin");
      rules_.effort().spend(triggers.size());
      if (std::ranges::none_of(triggers, [&](const std::string& trigger) { return begin.starts_with(trigger); })) {
        fail(ErrorKind::kInvalid, "the tag '{:.80}' starts with none of the triggers", begin);
      }
    }
    const Rule* tag = write_tags(tags);
    const Counts counts = counts_of(format);
    if (counts.lowest == counts.highest) return tag;
    Markers barred = tag_texts(format, "excludes");
    barred.insert(barred.end(), triggers.begin(), triggers.end());
    const Rule* last = free_text(barred, setting);
    const Rule* next = rules_.sequence({rules_.text_before(text_without(barred, setting), triggers), tag});
    if (counts.highest == 1) return rules_.any_of({last, next});
    return rules_.sequence(
        {counts.lowest == 1 ? tag : rules_.literal(""), rules_.repeated(next, rules_.literal(""), {}), last});
  }

 private:
  static int64_t count_of(const Json& format, const char* name) {
    return std::min<uint64_t>(tag_member(format, name, Json::value_t::number_unsigned).get<uint64_t>(),
                              Counts::kUnbounded);
  }

  static Counts counts_of(const Json& format) {
    return {tag_flag(format, "at_least_one") ? 1 : 0, tag_flag(format, "stop_after_first") ? 1 : Counts::kUnbounded};
  }

  const Rule* write_schema(const Json& format, bool as_parameters) {
    if (!format.contains("json_schema")) fail(ErrorKind::kInvalid, "a format of a schema needs 'json_schema'");
    const Json style = format.value("style", Json("json"));
    if (style != "json" && style != "qwen_xml") {
      fail(ErrorKind::kInvalid, "the style {:.40} is not supported", dump_json(style));
    }
    if (!as_parameters && style == "json") return json_.add(format["json_schema"]);
    return parameters_.add(format["json_schema"], {.place = Place::kArguments});
  }

  TextSet text_without(Markers barred, const Setting& setting) {
    barred.insert(barred.end(), setting.ends.begin(), setting.ends.end());
    std::erase(barred, "");
    return TextSet::without(barred, rules_.effort());
  }

  const Rule* free_text(const Markers& barred, const Setting& setting) {
    TextSet text = text_without(barred, setting);
    if (!setting.is_last || std::ranges::count(setting.ends, "") > 0) {
      return rules_.text(std::move(text));
    }
    return setting.ends.empty() ? rules_.last_text(std::move(text)) : rules_.text_before(std::move(text), setting.ends);
  }

  const Rule* write_tags(const Json& tags) {
    std::vector<const Rule*> options;
    for (const Json& tag : tags) options.push_back(write_tag(tag));
    return rules_.any_of(std::move(options));
  }

  const Rule* write_tag(const Json& tag) {
    const Rule* begin = rules_.literal(tag_text(tag, "begin"));
    const Markers ends = tag_texts(tag, "end");
    if (ends.empty()) fail(ErrorKind::kInvalid, "a tag needs an 'end'");
    std::vector<const Rule*> endings;
    for (const std::string& end : ends) endings.push_back(rules_.literal(end));
    const Rule* content =
        tag.contains("content") ? write(tag["content"], {ends, true}) : json_.add(tag.value("schema", Json::object()));
    return rules_.sequence({begin, content, rules_.any_of(std::move(endings))});
  }

  RuleSet& rules_;
  SchemaWriter json_;
  SchemaWriter parameters_;
};

}  // namespace

const Rule* add_structural_tag(RuleSet& rules, const Json& tag, const Spacing& spacing) {
  TagWriter writer(rules, spacing);
  if (tag.contains("structures")) return writer.write_triggered(tag, tag_list(tag, "structures"), {.is_last = true});
  return writer.write(tag_member(tag, "format", Json::value_t::object), {.is_last = true});
}

}  // namespace estafet::grammar
