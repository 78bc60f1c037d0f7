#include "api/request/chat_images.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "api/request/fields.h"
#include "base/json.h"
#include "text/chat/content.h"

namespace estafet::api {
namespace {

// How many contexts of images are read for a prompt that will be truncated, or only counted.
constexpr int64_t kContextsOfALongPrompt = 4;

// A tool's result has content of its own.
bool holds_image(const Json& holder, const char* name) {
  const auto list = holder.find(name);
  if (list == holder.end() || !list->is_array()) return false;
  return std::any_of(list->begin(), list->end(), [](const Json& item) {
    return is_image_part(item) || holds_image(item, "content") || holds_image(item, "output");
  });
}

images::ImageSource read_image_source(const Field& part) {
  const Field given = part.require("image_url");
  const Field url = given.json().is_string() ? given : given.require("url");
  return {url.path(), url.text()};
}

std::vector<images::ImageSource> find_image_sources(const Field& body) {
  std::vector<images::ImageSource> sources;
  const std::vector<Field> messages = body.require("messages").items(kMaxMessages);
  for (const Field& message : messages) {
    const std::optional<Field> content = message.find("content");
    if (!content || !content->json().is_array()) continue;
    for (const Field& part : content->items(kMaxContentParts)) {
      if (!is_image_part(part.json())) continue;
      // Many templates get such a message moved to the front, and the images would then change places.
      const std::string_view role = role_of(message.json());
      if ((role == "system" || role == "developer") && &message != &messages.front()) {
        part.refuse(fmt::format("is an image, which a {} message may have only if it comes first", role));
      }
      sources.push_back(read_image_source(part));
    }
  }
  return sources;
}

}  // namespace

// As in vLLM, a part with an image_url needs no type.
bool is_image_part(const Json& part) {
  const std::string_view type = text_member(part, "type");
  if (const auto url = part.find("image_url"); url != part.end() && !url->is_null()) return true;
  return type == "image_url" || type == "input_image" || type == "image";
}

bool has_images_to_read(const Json& body, const ServedModel& model) {
  return model.options.images && holds_image(body, body.contains("messages") ? "messages" : "input");
}

ChatImages read_chat_images(const Field& body, const ServedModel& model, std::optional<std::string_view> cache_salt,
                            bool may_be_long, const std::atomic<bool>& abandoned) {
  if (!has_images_to_read(body.json(), model)) return {};
  const std::vector<images::ImageSource> sources = find_image_sources(body);
  std::optional<Settings> overrides;
  if (const auto field = body.find("mm_processor_kwargs")) overrides.emplace(field->object(), field->path());
  try {
    return model.options.images->read(
        {.sources = sources,
         .overrides = overrides ? &*overrides : nullptr,
         .scope = cache_salt,
         .most_tokens = model.options.max_model_len * (may_be_long ? kContextsOfALongPrompt : 1)},
        abandoned);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kOverloaded) throw;
    const bool is_override = std::string_view(error.what()).starts_with("mm_processor_kwargs");
    const ErrorKind kind = error.kind() == ErrorKind::kTooLarge ? ErrorKind::kInvalid : error.kind();
    throw Error(kind, error.what(), is_override ? "mm_processor_kwargs" : "messages");
  }
}

// Only the template's own text is searched: a slot that a client has spelled is ordinary text.
bool fill_image_slots(MarkedText& prompt, const ChatImages& images, const ServedModel& model) {
  const std::string& slot = model.options.images->processor().slot();
  size_t filled = 0;
  MarkedText result;
  size_t copied = 0;
  for (const auto [begin, end] : prompt.trusted) {
    result.text.append(prompt.text, copied, begin - copied);
    const size_t start = result.text.size();
    std::string_view own = std::string_view(prompt.text).substr(begin, end - begin);
    for (size_t at = own.find(slot); at != std::string_view::npos; at = own.find(slot)) {
      if (filled == images.size()) return false;
      result.text.append(own.substr(0, at)).append(images[filled++]->text);
      own.remove_prefix(at + slot.size());
    }
    result.text += own;
    result.trust({start, result.text.size()});
    copied = end;
  }
  result.text.append(prompt.text, copied);
  prompt = std::move(result);
  return filled == images.size();
}

std::vector<PromptImage> expand_image_tokens(std::vector<TokenId>& tokens, const ChatImages& images,
                                             const ServedModel& model) {
  if (images.empty()) return {};
  const images::Reader& reader = *model.options.images;
  const VisionConfig& config = reader.processor().config();
  std::vector<TokenId> expanded;
  std::vector<PromptImage> placed;
  auto next = tokens.begin();
  const auto copy_text = [&] {
    const auto slot = std::find(next, tokens.end(), config.image_token);
    expanded.insert(expanded.end(), next, slot);
    next = slot;
  };
  for (const images::SharedImage& image : images) {
    for (const images::Tile& tile : image->tiles) {
      copy_text();
      if (next == tokens.end()) refuse("messages", "has an image whose token the tokenizer does not keep whole");
      ++next;
      const int begin = count_of(expanded);
      expanded.insert(expanded.end(), tile.tokens.pixels(), config.image_token);
      placed.push_back({.tokens = {begin, count_of(expanded)},
                        .columns = tile.tokens.width,
                        .is_mutual = config.is_mutual(),
                        .digest = reader.tower_identity() + tile.digest,
                        .picture = {image, &tile.picture}});
    }
  }
  copy_text();
  if (next != tokens.end()) {
    refuse("messages", "has more image tokens than images; do not spell that token in the text");
  }
  tokens = std::move(expanded);
  return placed;
}

}  // namespace estafet::api
