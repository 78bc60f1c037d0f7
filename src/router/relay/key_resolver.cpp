#include "router/relay/key_resolver.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "cache/token_chain.h"
#include "router/json_members.h"

namespace estafet::router {
namespace {

static_assert(kKeyBlockTokens == TokenChain::kLinkTokens);

constexpr http::CallOptions kTokenizeCall{.timeout = std::chrono::seconds(2), .max_body_bytes = size_t{16} << 20U};

// The least busy of those that publish events, or null.
InstancePtr choose_tokenizer(const Fleet& fleet, const std::string& model) {
  InstancePtr best;
  for (const InstancePtr& instance : fleet.candidates({.model = model})) {
    if (!instance->publishes_events() || instance->is_late()) continue;
    if (!best || instance->load < best->load) best = instance;
  }
  return best;
}

std::vector<uint64_t> links_of(std::span<const TokenId> ids, std::string_view salt) {
  const TokenChain chain(ids, salt);
  std::vector<uint64_t> links(ids.size() / kKeyBlockTokens);
  for (int end = 0; uint64_t& link : links) link = chain.hash(end += kKeyBlockTokens).low;
  return links;
}

}  // namespace

void KeyResolver::start(Context& context, const ClientRequest& request, http::Task done) {
  state_ = std::make_shared<State>(request.key());
  const InstancePtr tokenizer = choose_tokenizer(context.fleet, request.model());
  if (!tokenizer) return done();
  state_->done = std::move(done);
  if (!key().is_one_text) return name_blocks(context, "{}");

  http::Request tokenize = request.decode_leg("tokenize", nullptr, nullptr);
  tokenize.path = "/tokenize";
  const auto on_done = [this, &context](http::CallResult result) {
    name_blocks(context, std::move(result.response.body));
  };
  call_ = http::Call(context.loop, tokenizer->url(), tokenize, {.on_done = on_done}, kTokenizeCall);
}

void KeyResolver::name_blocks(Context& context, std::string tokenized) {
  const auto links = std::make_shared<std::vector<uint64_t>>();
  const size_t bytes = tokenized.size() + key().ids.size() * sizeof(TokenId);
  context.run_json_work(
      bytes,
      [links, tokenized = std::move(tokenized), ids = key().ids, salt = key().salt] {
        *links = links_of(ids.empty() ? ids_in(member(http::parse_reply(tokenized), "tokens")) : ids, salt);
      },
      [links, weak = std::weak_ptr(state_)] {
        const std::shared_ptr<State> state = weak.lock();
        if (!state) return;
        state->key.links = std::move(*links);
        state->done();
      });
}

}  // namespace estafet::router
