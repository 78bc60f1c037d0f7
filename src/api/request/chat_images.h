#pragma once

#include <atomic>
#include <optional>
#include <string_view>
#include <vector>

#include "api/request/fields.h"
#include "api/served_model.h"
#include "engine/request.h"
#include "images/reader.h"
#include "text/marked_text.h"

// The images of a chat: from its parts to the tokens that stand for them.
namespace estafet::api {

// In the order of the messages and their parts.
using ChatImages = std::vector<images::SharedImage>;

bool is_image_part(const Json& part);
// Whether read_chat_images() has work to do, also for a body of the other two APIs. It may be invalid.
bool has_images_to_read(const Json& body, const ServedModel& model);

// It may block for seconds: see ThreadPerJob. With `may_be_long`, the prompt need not fit the context as it is.
// Without a salt, the cache of decoded images is not used.
ChatImages read_chat_images(const Field& body, const ServedModel& model, std::optional<std::string_view> cache_salt,
                            bool may_be_long, const std::atomic<bool>& abandoned);

// Puts each image's text in the place of its slot. False if the template has printed another number of slots.
bool fill_image_slots(MarkedText& prompt, const ChatImages& images, const ServedModel& model);

// Repeats the image token of each tile, and says where the tiles then are.
std::vector<PromptImage> expand_image_tokens(std::vector<TokenId>& tokens, const ChatImages& images,
                                             const ServedModel& model);

}  // namespace estafet::api
