#include "api/pooling/input_builder.h"

#include <algorithm>
#include <utility>

#include "api/request/fields.h"
#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/unicode.h"

namespace estafet::api {
namespace {

// How many tokens each of two texts keeps if both must fit `room`. The longer gives way first, as in `tokenizers`.
std::pair<size_t, size_t> share_room(size_t first, size_t second, size_t room) {
  if (first + second <= room) return {first, second};
  const size_t shorter = std::min({first, second, room / 2});
  return first > second ? std::pair(room - shorter, shorter) : std::pair(shorter, room - shorter);
}

MarkedText render_pair(const Field& body, const ServedModel& model, const std::string& query,
                       const std::string& document) {
  const Json defaults = Json::parse(model.options.default_chat_template_kwargs);
  Json variables = Json::object();
  if (const auto field = body.find("instruction")) variables["instruction"] = field->text();
  if (const auto field = body.find("chat_template_kwargs")) variables.update(field->object());
  const Json messages =
      Json::array({Json{{"role", "query"}, {"content", query}}, Json{{"role", "document"}, {"content", document}}});
  try {
    return model.chat_template.render_marked(messages,
                                             {.add_generation_prompt = defaults.value("add_generation_prompt", false),
                                              .kwargs = &variables,
                                              .default_kwargs = &defaults});
  } catch (const Error& error) {
    refuse("documents", fmt::format("could not be rendered: {}", error.what()));
  }
}

}  // namespace

Field unwrapped(const Field& text) { return text.json().is_object() ? text.find("text").value_or(text) : text; }

InputBuilder::InputBuilder(const Field& body, const ServedModel& model)
    : body_(body),
      model_(model),
      options_(*model.options.pooling),
      adds_special_tokens_(body.flag("add_special_tokens", true)) {
  if (const auto field = body.find("truncate_prompt_tokens")) {
    const int kept = field->integer(-1, model.options.max_model_len);
    if (kept == 0) field->expect("positive, or -1 for the model's length");
    kept_tokens_ = kept > 0 ? kept : model.options.max_model_len;
  }
  keeps_start_ = truncation_keeps_start(body, /*fallback=*/true);
  if (const auto padding = body.find("padding"); padding && padding->text() != "do_not_pad") {
    padding->refuse("is not supported: inputs are never padded");
  }
}

void InputBuilder::add(const Field& input) {
  if (input.json().is_array()) {
    add_framed(input.tokens(model_.options.vocabulary_size), /*with_special_tokens=*/false, input.path());
    return;
  }
  if (!input.json().is_string()) input.expect("a string or a list of token ids");
  const std::string& text = input.text(kMaxLooseTextBytes);
  add_framed(encode(input, options_.lower_case ? tokenizer::to_lowercase(text) : text, kept_tokens_.has_value()),
             adds_special_tokens_, input.path());
}

PairText InputBuilder::read_text(const Field& field, int most_tokens) const {
  PairText read{.text = unwrapped(field).text(kMaxLooseTextBytes), .path = field.path()};
  if (options_.lower_case) read.text = tokenizer::to_lowercase(read.text);
  read.tokens = encode(field, read.text, kept_tokens_ || most_tokens > 0);
  if (most_tokens > 0 && count_of(read.tokens) > most_tokens) {
    read.tokens.resize(most_tokens);
    read.text = model_.tokenizer->decode(read.tokens, /*skip_special=*/false);
  }
  return read;
}

void InputBuilder::add_alone(const PairText& text) { add_framed(text.tokens, adds_special_tokens_, text.path); }

// Only the two texts are cut, so what the template puts after them stays. A text that was cut may encode to more tokens
// than were kept, so the pair is cut again until it fits.
void InputBuilder::add_pair(const PairText& query, const PairText& document) {
  const bool as_text = options_.pair_form != PairForm::kSeparated;
  const auto text_of = [&](const PairText& whole, std::span<const TokenId> tokens) {
    return tokens.size() == whole.tokens.size() ? whole.text : model_.tokenizer->decode(tokens, /*skip_special=*/false);
  };
  size_t room = kept_tokens_ ? *kept_tokens_ : http::kAnySize;
  while (true) {
    const auto [first, second] = share_room(query.tokens.size(), document.tokens.size(), room);
    const std::span<const TokenId> asked = kept(query.tokens, first);
    const std::span<const TokenId> offered = kept(document.tokens, second);
    PoolingInput input =
        as_text ? PoolingInput{join_as_text(text_of(query, asked), text_of(document, offered))} : join(asked, offered);
    const int excess = count_of(input.tokens) - kept_tokens_.value_or(kMaxInt);
    if (excess <= 0) return push(std::move(input), document.path);
    if (first + second == 0) {
      refuse("truncate_prompt_tokens", fmt::format("is too small: an empty pair has {} tokens", input.tokens.size()));
    }
    room = first + second - std::min<size_t>(excess, first + second);
  }
}

std::vector<TokenId> InputBuilder::encode(const Field& field, const std::string& text, bool may_be_cut) const {
  const Tokenizer& tokenizer = model_.tokenizer_for(field.path());
  // A text that is only somewhat too long is counted, since clients trim by the number in the error.
  const size_t most = may_be_cut ? http::kAnySize : size_t{16} * model_.options.max_model_len;
  if (std::optional<std::vector<TokenId>> tokens = tokenizer.encode_within(text, {.max_tokens = most})) {
    return *std::move(tokens);
  }
  field.refuse(
      fmt::format("has {} bytes of text, too many for this model's maximum context length of {} tokens. "
                  "Shorten it, or set truncate_prompt_tokens",
                  text.size(), model_.options.max_model_len));
}

void InputBuilder::add_framed(std::vector<TokenId> tokens, bool with_special_tokens, const std::string& path) {
  const std::span<const TokenId> none;
  const std::span<const TokenId> prefix = with_special_tokens ? model_.tokenizer->prefix_tokens() : none;
  const std::span<const TokenId> suffix = with_special_tokens ? model_.tokenizer->suffix_tokens() : none;
  const int room = kept_tokens_.value_or(kMaxInt) - count_of(prefix) - count_of(suffix);
  if (room < 0) {
    refuse("truncate_prompt_tokens",
           fmt::format("is too small: an empty text has {} tokens", prefix.size() + suffix.size()));
  }
  PoolingInput input;
  for (const std::span<const TokenId> part : {prefix, kept(tokens, room), suffix}) {
    input.tokens.insert(input.tokens.end(), part.begin(), part.end());
  }
  push(std::move(input), path);
}

PoolingInput InputBuilder::join(std::span<const TokenId> query, std::span<const TokenId> document) const {
  if (!adds_special_tokens_) refuse("add_special_tokens", "must be true for this model's pairs");
  TypedTokens joined = model_.tokenizer->join_pair(query, document);
  return {std::move(joined.tokens), std::move(joined.types)};
}

// Without a template the client writes the model's markup itself. With one, its text spells no control token.
std::vector<TokenId> InputBuilder::join_as_text(const std::string& query, const std::string& document) const {
  if (options_.pair_form == PairForm::kJoined) return model_.tokenizer->encode(query + document, adds_special_tokens_);
  const MarkedText prompt = render_pair(body_, model_, query, document);
  const bool trusts = model_.options.trust_request_control_tokens;
  return *model_.tokenizer->encode_within(prompt.text, {.add_special_tokens = body_.flag("add_special_tokens"),
                                                        .control_tokens = trusts ? nullptr : &model_.control_tokens,
                                                        .trusted = prompt.trusted});
}

std::span<const TokenId> InputBuilder::kept(std::span<const TokenId> tokens, size_t count) const {
  count = std::min(count, tokens.size());
  return keeps_start_ ? tokens.first(count) : tokens.last(count);
}

void InputBuilder::push(PoolingInput input, const std::string& path) {
  const ApiOptions& options = model_.options;
  if (input.tokens.empty()) refuse(path, "must not be empty");
  if (count_of(input.tokens) > options.max_model_len) {
    refuse(path, fmt::format("makes an input of {} tokens, but this model's maximum context length is {} tokens. "
                             "Shorten it, or set truncate_prompt_tokens",
                             input.tokens.size(), options.max_model_len));
  }
  model_.check_tokens(input.tokens, path);
  all_tokens_ += count_of(input.tokens);
  if (all_tokens_ > kMaxPoolingTokens) {
    refuse(path, fmt::format("takes the request past its limit of {} tokens; send several", kMaxPoolingTokens));
  }
  inputs_.push_back(std::move(input));
}

}  // namespace estafet::api
