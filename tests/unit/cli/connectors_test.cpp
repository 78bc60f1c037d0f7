#include "cli/settings/connectors.h"

#include <gmock/gmock.h>

#include "base/json.h"
#include "cli/error_text.h"
#include "cli/settings/event_config.h"
#include "cli/settings/serve_flags.h"

namespace estafet {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ConnectorsTest : public testing::Test {
 protected:
  static std::string offloading(const std::string& keys) {
    return R"({"kv_connector": "OffloadingConnector", "kv_connector_extra_config": {)" + keys + "}}";
  }

  static std::string multi(const std::string& children) {
    return R"({"kv_connector": "MultiConnector", "kv_role": "kv_both", "engine_id": "e",
               "kv_connector_extra_config": {"connectors": [)" +
           children + "]}}";
  }

  Connectors read(const std::string& config) {
    flags_.set("kv-transfer-config", config);
    return read_connectors(flags_, notices_);
  }

  std::optional<messaging::PublisherOptions> events(const std::string& keys) {
    flags_.set("kv-events-config", R"({"enable_kv_cache_events": true)" + keys + "}");
    return read_event_config(flags_, notices_);
  }

  Flags flags_{serve_flags()};
  std::vector<std::string> notices_;
};

TEST_F(ConnectorsTest, EveryKeyWorksOrSaysThatItDoesNot) {
  const Connectors both = read(multi(R"({"kv_connector": "NixlPushConnector"}, )" + offloading(R"(
      "cpu_bytes_to_use": 1e9, "spec_name": "TieringOffloadingSpec", "block_size": 64, "eviction_policy": "arc",
      "store_threshold": 2, "max_tracker_size": 9, "offload_prompt_only": false, "canonical_layout": true,
      "secondary_tiers": [{"type": "fs", "root_dir": "kv", "max_bytes": "1K", "n_read_threads": 3, "x": 1}])")));
  EXPECT_EQ(both.transfer->options.engine_id, "e");
  EXPECT_EQ(both.tiers->options.host_bytes, 1'000'000'000);
  EXPECT_EQ(both.tiers->folders.at(0).max_bytes, 1024);
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("block_size has no effect"), HasSubstr("eviction_policy has no effect"),
                                    HasSubstr("secondary_tiers[0].x is unknown")));
}

TEST_F(ConnectorsTest, RefusesByName) {
  const std::string sized = R"("cpu_bytes_to_use": 1, )";
  const std::string plain = offloading(R"("cpu_bytes_to_use": 1)");
  for (const auto& [config, cause] : std::vector<std::pair<std::string, std::string>>{
           {offloading(""), "cpu_bytes_to_use is required"},
           {offloading(sized + R"("block_size": 16, "blocks_per_chunk": 1)"), "blocks_per_chunk"},
           {offloading(sized + R"("secondary_tiers": [{"type": "obj"}])"), "type obj"},
           {offloading(sized + R"("secondary_tiers": [{"type": "fs"}])"), "root_dir"},
           {offloading(sized + R"("secondary_tiers": [1])"), "a list of objects"},
           {multi(""), "connectors"},
           {multi(fmt::format("{0},{0}", plain)), "connectors[1].kv_connector is a second"},
           {multi(R"({"kv_connector": "LMCacheConnectorV1"})"), "LMCacheConnectorV1"}}) {
    EXPECT_THAT(error_text([&] { read(config); }), HasSubstr(cause));
  }
}

TEST_F(ConnectorsTest, TheOffloadingSizeKeepsAConfiguredConnector) {
  flags_.set("kv-offloading-size", "0.5");
  const Connectors both = read(R"({"kv_connector": "NixlConnector", "kv_role": "kv_both"})");
  EXPECT_TRUE(both.transfer.has_value());
  EXPECT_EQ(both.tiers->options.host_bytes, 1 << 29);
}

TEST_F(ConnectorsTest, TiersAloneGainAPlaceForASplit) {
  Json config = Json::parse(offloading(R"("cpu_bytes_to_use": 1)"));
  transfer_connector_in(config) = {{"kv_connector", "NixlConnector"}, {"kv_role", "kv_both"}};
  const Connectors both = read(config.dump());
  EXPECT_TRUE(both.transfer && both.tiers);
}

TEST_F(ConnectorsTest, EventsStayOnLoopbackUnlessToldOtherwise) {
  const std::string star = R"(, "endpoint": "tcp://*:6000")";
  EXPECT_EQ(events(star)->endpoint, (Endpoint{"127.0.0.1", 6000}));
  flags_.set("host", "0.0.0.0");
  EXPECT_EQ(events(star)->endpoint, (Endpoint{"0.0.0.0", 6000}));
  EXPECT_FALSE(events(R"(, "endpoint": "tcp://localhost:6000")")->binds);
  EXPECT_FALSE(events(R"(, "publisher": "null")").has_value());
  EXPECT_THAT(error_text([&] { events(R"(, "endpoint": "ipc://events")"); }), HasSubstr("endpoint must be tcp://"));
}

}  // namespace
}  // namespace estafet
