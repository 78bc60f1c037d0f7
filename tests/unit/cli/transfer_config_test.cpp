#include "cli/settings/transfer_config.h"

#include <gmock/gmock.h>

#include <chrono>
#include <cstdlib>
#include <utility>

#include "base/json.h"
#include "cli/error_text.h"

namespace estafet {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using testing::ElementsAre;
using testing::HasSubstr;

class TransferConfigTest : public testing::Test {
 protected:
  TransferConfigTest() { clear_variables(); }
  ~TransferConfigTest() override { clear_variables(); }

  static void clear_variables() {
    for (const char* name :
         {"VLLM_NIXL_SIDE_CHANNEL_HOST", "VLLM_NIXL_SIDE_CHANNEL_PORT", "ESTAFET_KV_SECRET", "VLLM_HOST_IP"}) {
      unsetenv(name);
    }
  }

  TransferConfig read(const std::string& changes) {
    Json object = Json::parse(R"({"kv_connector": "NixlConnector", "kv_role": "kv_both"})");
    object.update(Json::parse(changes));
    return read_transfer_config(object, notices_);
  }

  std::vector<std::string> notices_;
};

TEST_F(TransferConfigTest, Defaults) {
  const TransferConfig config = read("{}");
  EXPECT_EQ(config.mode, TransferMode::kPull);
  EXPECT_TRUE(config.options.recompute_on_failure);
  EXPECT_FALSE(config.staging);
  EXPECT_EQ(config.options.lease_duration, seconds(30));
  EXPECT_EQ(config.transport.host, "127.0.0.1");
  EXPECT_EQ(config.transport.port, 0);
  EXPECT_NE(config.options.engine_id, read("{}").options.engine_id);
  EXPECT_THAT(notices_, ElementsAre());
}

TEST_F(TransferConfigTest, MoriioWritesFromTheInterfaceThatLeadsToItsProxy) {
  const auto moriio = [this](const std::string& extra) {
    return read(R"({"kv_connector": "MoRIIOConnector", "kv_connector_extra_config": {)" + extra + "}}");
  };
  const TransferConfig config =
      moriio(R"("proxy_ip": "localhost", "proxy_ping_port": "36367", "handshake_port": "6301")");
  EXPECT_EQ(config.mode, TransferMode::kPush);
  EXPECT_EQ(config.proxy.value().endpoint, (Endpoint{"localhost", 36367}));
  EXPECT_TRUE(config.host_named);
  EXPECT_EQ(config.transport.host, "127.0.0.1");
  EXPECT_EQ(config.transport.port, 6301);
  EXPECT_EQ(moriio(R"("read_mode": "1")").mode, TransferMode::kPull);
  EXPECT_EQ(moriio(R"("host_ip": "127.0.0.9")").transport.host, "127.0.0.9");
  EXPECT_THROW(moriio(R"("proxy_ip": "127.0.0.1")"), Error);
  EXPECT_THROW(moriio(R"("handshake_port": "65536")"), Error);
}

TEST_F(TransferConfigTest, NumbersAndBooleansMayBeStrings) {
  const TransferConfig config = read(R"({
    "kv_connector": "NixlPushConnector", "engine_id": 7, "kv_buffer_device": "cpu", "kv_buffer_size": 1e9,
    "kv_load_failure_policy": "fail", "kv_connector_extra_config": {
      "kv_lease_duration": "1.5", "engine_ttl": 9, "bidirectional_kv_xfer": "True", "kv_recompute_threshold": "5",
      "decoder_kv_blocks_ttl": "11", "strict_arithmetic": 1, "allowed_peers": "127.0.0.1, 127.1.0.0/16"}})");
  EXPECT_EQ(config.mode, TransferMode::kPush);
  EXPECT_EQ(config.options.engine_id, "7");
  EXPECT_EQ(config.staging_bytes, 1000000000);
  EXPECT_FALSE(config.options.recompute_on_failure);
  EXPECT_EQ(config.options.lease_duration, milliseconds(1500));
  EXPECT_EQ(config.options.registration_timeout, milliseconds(1500));
  EXPECT_EQ(config.options.idle_link_duration, seconds(9));
  EXPECT_EQ(config.options.conversation_lease_duration, seconds(11));
  EXPECT_EQ(config.options.conversation_threshold, 5);
  EXPECT_TRUE(config.bidirectional);
  EXPECT_TRUE(config.options.strict_arithmetic);
  EXPECT_THAT(config.transport.allowed_peers, ElementsAre("127.0.0.1", "127.1.0.0/16"));
  EXPECT_THAT(notices_, ElementsAre());
}

TEST_F(TransferConfigTest, Variables) {
  const std::string changes = R"({"kv_ip": "127.0.0.2"})";
  EXPECT_EQ(read(changes).transport.host, "127.0.0.2");
  setenv("VLLM_NIXL_SIDE_CHANNEL_HOST", "127.0.0.3", 1);
  setenv("VLLM_NIXL_SIDE_CHANNEL_PORT", "5601", 1);
  setenv("ESTAFET_KV_SECRET", "outer", 1);
  EXPECT_EQ(read(changes).transport.host, "127.0.0.3");
  EXPECT_EQ(read(changes).transport.port, 5601);
  EXPECT_EQ(read(changes).transport.secret, "outer");
  EXPECT_EQ(read(R"({"kv_connector_extra_config": {"shared_secret": "inner"}})").transport.secret, "inner");
}

TEST_F(TransferConfigTest, KeysWithoutEffectGetANotice) {
  read(R"({"kv_port": "9711", "kv_buffer_device": "cuda",
           "kv_connector_extra_config": {"enforce_handshake_compat": false, "kv_lease_duraton": 1}})");
  EXPECT_THAT(notices_, testing::UnorderedElementsAre(HasSubstr("kv_port"), HasSubstr("kv_buffer_device has no effect"),
                                                      HasSubstr("enforce_handshake_compat"),
                                                      HasSubstr("did you mean kv_lease_duration?")));
}

TEST_F(TransferConfigTest, MistakesNameTheKey) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {R"({"kv_connector": "MooncakeConnector"})", "kv_connector must be one of NixlConnector"},
      {R"({"kv_connector": null})", "needs kv_connector"},
      {R"({"kv_role": null})", "needs kv_role"},
      {R"({"kv_role": null, "kv_rol": "kv_both"})", "kv_rol is unknown; did you mean kv_role?"},
      {R"({"kv_load_failure_policy": "retry"})", "kv_load_failure_policy must be"},
      {R"({"engine_id": ""})", "engine_id must have"},
      {R"({"kv_connector_extra_config": []})", "must be an object"},
      {R"({"kv_connector_extra_config": {"kv_lease_duration": 0}})", "kv_lease_duration must be a number"},
      {R"({"kv_connector_extra_config": {"kv_lease_duration": "5m"}})", "must be a number without a unit"},
      {R"({"kv_connector_extra_config": {"kv_recompute_threshold": 0.5}})", "must be a whole number"},
      {R"({"kv_connector_extra_config": {"engine_ttl": [1]}})", "engine_ttl must be"},
      {R"({"kv_connector_extra_config": {"strict_arithmetic": "maybe"}})", "must be true or false"},
      {R"({"kv_connector_extra_config": {"allowed_peers": [1]}})", "must be a list of strings"},
      {R"({"kv_connector_extra_config": {"shared_secret": ""}})", "shared_secret must be a string"},
  };
  for (const auto& mistake : mistakes) EXPECT_THAT(error_text([&] { read(mistake.first); }), HasSubstr(mistake.second));
}

}  // namespace
}  // namespace estafet
