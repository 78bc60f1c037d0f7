#include "router/fleet/fleet.h"

#include <gmock/gmock.h>

#include <chrono>
#include <numeric>
#include <string>
#include <vector>

#include "router/fleet/instance_metrics.h"

namespace estafet::router {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

PromptKey key_of_ids(int count, int first = 0, const Json& salt = nullptr) {
  std::vector<int> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return make_prompt_key({{"prompt", ids}, {"cache_salt", salt}});
}

PromptKey key_of_chat(const std::vector<std::string>& contents) {
  Json messages;
  for (const std::string& content : contents) messages.push_back({{"role", "user"}, {"content", content}});
  return make_prompt_key({{"messages", messages}});
}

class FleetTest : public testing::Test {
 protected:
  InstancePtr add(Role role) {
    auto instance = std::make_shared<Instance>(http::Url{{"127.0.0.1", ++port}}, role);
    instance->group = group;
    fleet.add(instance);
    instance->set_health(Health::kUp);
    return instance;
  }

  InstancePtr add(Role role, const std::string& name, const std::string& weights, int max_model_len = 100) {
    InstancePtr instance = add(role);
    fleet.set_card(*instance, {{name}, weights, weights + " with a template", max_model_len});
    return instance;
  }

  Fleet fleet;
  int port = 0;
  std::optional<int> group;
};

TEST(PromptKey, CountsIdsExactlyAndEstimatesText) {
  EXPECT_EQ(key_of_ids(37).tokens, 37);
  EXPECT_EQ(make_prompt_key({{"prompt", std::string(400, 'a')}}).tokens, 100);
  const PromptKey batch = make_prompt_key(Json::parse(R"({"prompt": [[1, 2], [3], [4, 5, 6]]})"));
  EXPECT_EQ(batch.tokens, 6);
  EXPECT_EQ(batch.prompts, 3);
}

TEST(PromptKey, ReadsTextPartsAsTheirText) {
  const Json parts = Json::parse(R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]})");
  EXPECT_EQ(make_prompt_key(parts).blocks.back().hash, key_of_chat({"hi"}).blocks.back().hash);
}

TEST(PromptKey, TellsImagesApartAndCountsEachAsUsualTokens) {
  const auto key_of_image = [](const std::string& url) {
    const Json part = {{"type", "image_url"}, {"image_url", {{"url", url}}}};
    return make_prompt_key({{"messages", Json::array({{{"role", "user"}, {"content", Json::array({part})}}})}});
  };
  const PromptKey key = key_of_image("data:" + std::string(100000, 'a'));
  EXPECT_EQ(key.tokens, 258);
  EXPECT_FALSE(key.is_one_text);
  EXPECT_NE(key.blocks.front().hash, key_of_image("data:b").blocks.front().hash);
}

TEST(PromptKey, TakesBodiesOfAnyShape) {
  for (const char* body : {R"({})", R"({"prompt": {"a": 1}})", R"({"prompt": [1, "a", [2], null, 1e99]})",
                           R"({"prompt": []})", R"({"messages": [1, {"content": [3, {}]}], "tools": 7})"}) {
    EXPECT_LT(make_prompt_key(Json::parse(body)).tokens, 8) << body;
  }
}

TEST_F(FleetTest, AnInstanceKnowsTheWholeBlocksOfAPrefixUnderItsSalt) {
  const InstancePtr instance = add(Role::kDecode);
  instance->remember_prompt(key_of_ids(70));
  EXPECT_EQ(instance->cached_tokens(key_of_ids(200)), 64);
  EXPECT_EQ(instance->cached_tokens(key_of_ids(40)), 32);
  EXPECT_EQ(instance->cached_tokens(key_of_ids(70, 1)), 0);
  EXPECT_EQ(instance->cached_tokens(key_of_ids(70, 0, "salt")), 0);
}

TEST_F(FleetTest, AFullCacheLosesTheEndOfItsOldestPrompt) {
  const InstancePtr instance = add(Role::kDecode);
  instance->set_cache_tokens(96);
  instance->remember_prompt(key_of_ids(64));
  instance->remember_prompt(key_of_ids(64, 500));
  EXPECT_EQ(instance->cached_tokens(key_of_ids(64)), 32);
  EXPECT_EQ(instance->cached_tokens(key_of_ids(64, 500)), 64);
}

TEST_F(FleetTest, AnInstanceThatGoesAwayIsForgotten) {
  const InstancePtr instance = add(Role::kDecode);
  instance->remember_prompt(key_of_ids(64));
  instance->remember_conversation(key_of_ids(64), {{"remote_port", 1}});
  instance->push_source = {{"remote_port", 1}};
  instance->set_health(Health::kUnready);
  EXPECT_FALSE(fleet.can_serve());
  instance->set_health(Health::kUp);
  EXPECT_EQ(instance->cached_tokens(key_of_ids(64)), 0);
  EXPECT_TRUE(fleet.take_conversation(key_of_ids(64), 0).is_null());
  EXPECT_TRUE(instance->push_source.is_null());
}

TEST_F(FleetTest, EqualsTakeTurnsAndTheLessLoadedWins) {
  const InstancePtr first = add(Role::kDecode);
  const InstancePtr second = add(Role::kDecode);
  for (const InstancePtr& expected : {first, second, first}) EXPECT_EQ(fleet.choose_server({}), expected);
  const Claim busy(second);
  EXPECT_EQ(fleet.choose_server({}), first);
  EXPECT_EQ(fleet.choose_server({}, {.avoid = {first}}), second);
}

TEST_F(FleetTest, ACachedPrefixAttractsRequestsUntilItsInstanceIsBusyOrLate) {
  const InstancePtr cold = add(Role::kDecode);
  const InstancePtr warm = add(Role::kDecode);
  warm->remember_prompt(key_of_ids(160));
  warm->load = 3;
  EXPECT_EQ(fleet.choose_server(key_of_ids(160)), warm);
  EXPECT_EQ(fleet.choose_server(key_of_ids(1600)), cold);
  warm->load = 5;
  EXPECT_EQ(fleet.choose_server(key_of_ids(160)), cold);
  warm->load = 0;
  warm->on_silence(3s);
  EXPECT_EQ(fleet.choose_server(key_of_ids(160)), cold);
  warm->on_heard();
  EXPECT_EQ(fleet.choose_server(key_of_ids(160)), warm);
}

TEST_F(FleetTest, SplitsWhatDecodeLacksEnoughOf) {
  const InstancePtr prefill = add(Role::kPrefill);
  const InstancePtr decode = add(Role::kDecode);
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(31), *decode, 32), nullptr);
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(32), *decode, 32), prefill);
  decode->remember_prompt(key_of_ids(160));
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(191), *decode, 32), nullptr);
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(160), *decode, 0), prefill);
  prefill->set_health(Health::kDown);
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(999), *decode, 0), nullptr);
}

TEST_F(FleetTest, APrefillInstanceServesAloneWhenNoDecodeInstanceIsLeft) {
  const InstancePtr prefill = add(Role::kPrefill);
  add(Role::kPrefill);
  const InstancePtr decode = add(Role::kDecode);
  EXPECT_FALSE(fleet.add(std::make_shared<Instance>(decode->url(), Role::kDecode)));
  EXPECT_TRUE(fleet.remove(decode->url()));
  EXPECT_FALSE(fleet.remove(decode->url()));
  EXPECT_FALSE(decode->takes_requests());
  EXPECT_EQ(fleet.choose_server({}), prefill);
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(999), *prefill, 0), nullptr);
}

TEST_F(FleetTest, AConversationsTicketGoesOnceToItsNextTurn) {
  const InstancePtr decode = add(Role::kDecode);
  const Json ticket = {{"remote_request_id", "a"}, {"remote_blocks_expiry_time", 100}};
  decode->remember_conversation(key_of_chat({"system", "hi"}), ticket);
  const PromptKey next_turn = key_of_chat({"system", "hi", "hello", "more"});
  EXPECT_TRUE(fleet.take_conversation(key_of_chat({"system", "another"}), 50).is_null());
  EXPECT_EQ(fleet.take_conversation(next_turn, 50), ticket);
  EXPECT_TRUE(fleet.take_conversation(next_turn, 50).is_null());
  decode->remember_conversation(key_of_chat({"system", "hi"}), ticket);
  EXPECT_TRUE(fleet.take_conversation(next_turn, 150).is_null());
}

TEST_F(FleetTest, ARequestGoesOnlyToItsModel) {
  const InstancePtr first = add(Role::kDecode, "a", "1");
  const InstancePtr second = add(Role::kDecode, "b", "2");
  const InstancePtr renamed = add(Role::kDecode, "c", "1");
  EXPECT_THAT(fleet.candidates({.model = "b"}), ElementsAre(second));
  EXPECT_THAT(fleet.candidates({}), ElementsAre(first, renamed));
  EXPECT_THAT(fleet.candidates({.model = "nobody's"}), SizeIs(3));
  first->set_health(Health::kDown);
  renamed->set_health(Health::kDown);
  EXPECT_THAT(fleet.candidates({.model = "a"}), IsEmpty());
  EXPECT_THAT(fleet.candidates({}), IsEmpty());
}

TEST_F(FleetTest, StreamsAndKvStayWithTheirWeights) {
  add(Role::kPrefill, "a", "2");
  const InstancePtr decode = add(Role::kDecode, "a", "1");
  EXPECT_THAT(fleet.candidates({.model = "a", .identity = decode->card().identity}), ElementsAre(decode));
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(99), *decode, 0), nullptr);
  const InstancePtr prefill = add(Role::kPrefill, "another name", "1");
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(99), *decode, 0), prefill);
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(99), *decode, 0, {.model = "a"}), nullptr);
}

TEST_F(FleetTest, ARequestThatWasTooLongGoesOnlyToALongerContext) {
  add(Role::kDecode, "a", "1", 100);
  const InstancePtr longer = add(Role::kDecode, "a", "1", 101);
  EXPECT_THAT(fleet.candidates({.context_beyond = 100}), ElementsAre(longer));
}

TEST_F(FleetTest, InAGroupLaterWeightsStandBy) {
  group = fleet.add_group({"a"});
  const InstancePtr early = add(Role::kPrefill, "a", "1");
  const InstancePtr late = add(Role::kDecode, "a", "2");
  EXPECT_TRUE(fleet.stands_by(*late));
  EXPECT_THAT(fleet.candidates({.model = "a"}), ElementsAre(early));
  EXPECT_THAT(fleet.candidates({}), ElementsAre(early));
  early->set_health(Health::kDown);
  EXPECT_THAT(fleet.candidates({}), ElementsAre(late));
  early->set_health(Health::kUp);
  EXPECT_THAT(fleet.candidates({.identity = late->card().identity}), ElementsAre(late));
  fleet.set_replacing(true);
  EXPECT_THAT(fleet.candidates({}), ElementsAre(early, late));
}

TEST_F(FleetTest, AGroupKeepsItsNameAndItsKindWithoutMembers) {
  group = fleet.add_group({"embedder"});
  const InstancePtr embedder = add(Role::kAny);
  fleet.set_card(*embedder, {.names = {"embedder"}, .weights = "1", .identity = "1", .pools = true});
  group = fleet.add_group({"chat"});
  const InstancePtr chat = add(Role::kAny, "chat", "2");
  EXPECT_THAT(fleet.candidates({}), ElementsAre(chat));
  EXPECT_THAT(fleet.candidates({.model = "nobody's"}), ElementsAre(chat));
  EXPECT_THAT(fleet.candidates({.pools = true}), ElementsAre(embedder));
  fleet.remove(*embedder);
  EXPECT_THAT(fleet.candidates({.model = "embedder"}), IsEmpty());
  EXPECT_THAT(fleet.candidates({.pools = true}), IsEmpty());
}

TEST_F(FleetTest, AnAdaptersRequestStaysWithItsContent) {
  const auto give = [&](const InstancePtr& instance, const std::string& digest) {
    http::ModelCard card = instance->card();
    card.adapters = {{"tuned", digest}};
    fleet.set_card(*instance, card);
    return instance;
  };
  const InstancePtr decode = add(Role::kDecode, "a", "1");
  decode->remember_prompt(key_of_ids(64));
  give(decode, "x");
  EXPECT_EQ(decode->cached_tokens(key_of_ids(64)), 64);
  add(Role::kPrefill, "a", "1");
  give(add(Role::kPrefill, "a", "1"), "y");
  EXPECT_THAT(fleet.candidates({.model = "tuned"}), SizeIs(2));
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(999), *decode, 0, {.model = "tuned"}), nullptr);
  const InstancePtr alike = give(add(Role::kPrefill, "a", "1"), "x");
  EXPECT_EQ(fleet.choose_prefill(key_of_ids(999), *decode, 0, {.model = "tuned"}), alike);
}

TEST_F(FleetTest, WithoutRolesKvStillStaysWithItsWeights) {
  fleet = Fleet({.split_threshold = 0});
  for (const char* weights : {"1", "2", "2", "1"}) {
    add(Role::kAny, "a", weights)->ledger.set_capacity({.transfers = true});
  }
  const Route route = fleet.route(key_of_ids(99), {.tokens = 99}, {.model = "a"});
  ASSERT_NE(route.prefill, nullptr);
  EXPECT_NE(route.prefill, route.server);
  EXPECT_EQ(route.prefill->card().weights, route.server->card().weights);
  EXPECT_EQ(fleet.choose_fetcher(route, key_of_ids(99), {.tokens = 99}, {.model = "a"}), route.server);
}

TEST_F(FleetTest, GuessesDoNotCrossCacheScopes) {
  const Json body = {{"prompt", std::string(400, 'a')}};
  const InstancePtr instance = add(Role::kDecode);
  instance->remember_prompt(make_prompt_key(body, "one"));
  EXPECT_EQ(instance->cached_tokens(make_prompt_key(body, "one")), 96);
  EXPECT_EQ(instance->cached_tokens(make_prompt_key(body, "two")), 0);
  EXPECT_EQ(instance->cached_tokens(make_prompt_key(body)), 0);
}

TEST_F(FleetTest, GuessesDoNotCrossAdapters) {
  const auto key_under = [](const char* digest) {
    PromptKey key = key_of_ids(64);
    add_adapter(key, digest);
    return key;
  };
  const InstancePtr instance = add(Role::kDecode);
  instance->remember_prompt(key_under("x"));
  EXPECT_EQ(instance->cached_tokens(key_under("x")), 64);
  EXPECT_EQ(instance->cached_tokens(key_under("y")), 0);
  EXPECT_EQ(instance->cached_tokens(key_of_ids(64)), 0);
}

TEST_F(FleetTest, ALongResumedReplyIsSplitOnlyAmongFixedRoles) {
  fleet = Fleet({.split_threshold = 0});
  const InstancePtr prefill = add(Role::kPrefill, "fixed", "1");
  add(Role::kDecode, "fixed", "1");
  for (int count = 0; count < 2; ++count) add(Role::kAny, "free", "2")->ledger.set_capacity({.transfers = true});
  EXPECT_EQ(fleet.route(key_of_ids(40), {.tokens = 80}, {.model = "fixed"}).prefill, prefill);
  EXPECT_EQ(fleet.route(key_of_ids(40), {.tokens = 80}, {.model = "free"}).prefill, nullptr);
  EXPECT_NE(fleet.route(key_of_ids(40), {.tokens = 79}, {.model = "free"}).prefill, nullptr);
}

TEST(CacheTokens, AreReadFromTheMetrics) {
  const std::string start =
      "# HELP\nvllm:cache_config_info{mamba_block_size=\"9\",block_size=\"16\",num_gpu_blocks=\"10\"";
  EXPECT_EQ(read_cache_tokens(start + "} 1\n" + start + "} 1\n"), (std::vector<int64_t>{160, 160}));
  EXPECT_EQ(read_cache_tokens(start + ",enable_prefix_caching=\"False\"} 1"), std::vector<int64_t>{0});
  EXPECT_TRUE(read_cache_tokens("\nvllm:cache_config_info{block_size=\"None").empty());
  EXPECT_TRUE(read_cache_tokens("").empty());
}

}  // namespace
}  // namespace estafet::router
