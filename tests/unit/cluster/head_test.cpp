#include <gmock/gmock.h>
#include <sys/socket.h>

#include <array>
#include <future>

#include "cluster/sharded_engine.h"
#include "engine/engine_base.h"

// The test plays the workers.
namespace estafet {
namespace {

using testing::ElementsAre;

class HeadTest : public testing::Test {
 protected:
  // Two layers with two heads of one byte. Stages divide the layers, and tensor ranks the heads.
  void start(const Topology& topology) {
    std::vector<Member> members;
    for (int rank = 0; rank < topology.ranks(); ++rank) {
      std::array<int, 2> ends{};
      ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
      const auto connect = [](int end) {
        return std::make_unique<net::ControlConnection>(net::SideSocket(FileDescriptor(end)));
      };
      workers_.push_back(connect(ends[0]));
      members.push_back({connect(ends[1]), topology.describe(rank), control::Loaded{}});
      const Sharding sharding = topology.sharding_of(rank);
      for (int layer = 0; layer < 2; ++layer) {
        const bool held = topology.stages == 1 || sharding.stage.index == layer;
        members.back().loaded->shares.push_back(
            {{.layer = layer, .name = "k", .heads = 2, .cell_bytes = 1}, held ? sharding.tensor.share_of(2) : Range{}});
      }
      say(rank, control::Started{});
    }
    std::vector<ReplicaSetup> replicas(topology.replicas);
    for (ReplicaSetup& replica : replicas) {
      replica = {{.geometry = {.pages = 8}, .max_batched_tokens = 16, .pipeline_stages = topology.stages}, &observer_};
    }
    engines_ = start_sharded_engines(topology, std::move(members), std::vector<control::Start>(topology.ranks()),
                                     std::move(replicas), std::chrono::minutes(5));
    for (int rank = 0; rank < topology.ranks(); ++rank) hear<control::Start>(rank);
  }

  void say(int rank, control::ToHead message) { workers_[rank]->send(control::encode_for_head(std::move(message))); }

  template <typename Message>
  Message hear(int rank) {
    control::ToWorker message = control::Ping{};
    while (std::holds_alternative<control::Ping>(message)) {
      message = control::decode_at_worker(workers_[rank]->receive());
    }
    return std::get<Message>(std::move(message));
  }

  std::future<Output> submit(int replica, int prompt_length) {
    auto output = std::make_shared<std::promise<Output>>();
    engines_[replica]->submit({.prompt = std::vector<TokenId>(prompt_length, 3), .max_tokens = 1},
                              [output](Output news) { output->set_value(std::move(news)); });
    return output->get_future();
  }

  EngineObserver observer_;
  std::vector<std::unique_ptr<net::ControlConnection>> workers_;
  std::vector<std::unique_ptr<Engine>> engines_;
};

TEST_F(HeadTest, APipelineHasAStepInFlightForEachStage) {
  start({.stages = 2});
  std::future<Output> output = submit(0, 32);
  for (int rank = 0; rank < 2; ++rank) {
    EXPECT_EQ(hear<Step>(rank).entries.at(0).chunk, (Range{0, 16}));
    EXPECT_EQ(hear<Step>(rank).entries.at(0).chunk, (Range{16, 32}));
  }
  say(1, control::StepDone{{{}}});
  say(1, control::StepDone{{{.samples = {Sample{7}}}}});
  say(0, control::StepDone{});
  say(0, control::StepDone{});
  EXPECT_EQ(output.get().sample.value().token, 7);
}

TEST_F(HeadTest, AnIdleReplicaJoinsTheStepAndItsDeathFailsTheOther) {
  start({.replicas = 2, .spreads_experts = true});
  std::future<Output> output = submit(0, 5);
  EXPECT_EQ(hear<Step>(0).entries.size(), 1);
  EXPECT_THAT(hear<Step>(1).entries, testing::IsEmpty());
  workers_[1]->close();
  EXPECT_THAT(output.get().error.value().what(), testing::HasSubstr("rank 1 has died"));
}

TEST_F(HeadTest, AWholeParcelIsMadeOfEachRanksHeads) {
  start({.tensor = 2});
  CellAccess& cells = dynamic_cast<EngineBase&>(*engines_[0]).cells();
  const CellSelection selection{{{5}}, {{0, {0, 2}}, {1, {3, 4}}}};
  say(0, control::Cells{"abX"});
  say(1, control::Cells{"cdY"});
  std::string parcel(6, ' ');
  cells.read_parcel(selection, std::as_writable_bytes(std::span(parcel)));
  EXPECT_EQ(parcel, "abcdXY");

  for (int rank = 0; rank < 2; ++rank) {
    EXPECT_EQ(hear<control::CellRequest>(rank).cells.slices.at(1), (Slice{1, {3, 4}, {rank, rank + 1}}));
    say(rank, control::Cells{});
  }
  cells.write_parcel(selection, std::as_bytes(std::span(parcel)));
  EXPECT_EQ(hear<control::CellRequest>(0).bytes, "abX");
  EXPECT_EQ(hear<control::CellRequest>(1).bytes, "cdY");
}

TEST(Topology, GroupsAndNames) {
  const Topology topology{.tensor = 2, .stages = 2, .replicas = 2, .spreads_experts = true};
  EXPECT_THAT(topology.tensor_group(7), ElementsAre(6, 7));
  EXPECT_THAT(topology.expert_group(6), ElementsAre(2, 3, 6, 7));
  EXPECT_EQ(topology.sharding_of(6).expert.index, 2);
  EXPECT_EQ(topology.describe(5), "rank 5 (data 1, stage 0, tensor 1)");
  EXPECT_EQ(describe_ranks(std::array{1, 3, 4, 5, 8}), "ranks 1, 3-5, 8");
}

}  // namespace
}  // namespace estafet
