#include "model/layers/feed_forward/mixture.h"

#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "../../probes/model/thread_ranks.h"
#include "backend/fixture.h"
#include "base/json.h"
#include "checkpoint/scratch_folder.h"
#include "model/settings/mixture.h"

namespace estafet {
namespace {

const MixtureSpec kSmallMixture{.hidden_size = 70,
                                .experts = 7,
                                .expert_size = 45,
                                .routing = {.chosen = 3, .scoring = Scoring::kSigmoid},
                                .correction_bias = true,
                                .shared_size = 20,
                                .shared_gate = true};

// Adds a mixture's result to random rows.
Matrix run_mixture(const MixtureSpec& spec, int rows, const Sharding& sharding = {}, const Peers& peers = {}) {
  const auto backend = make_cpu_backend({.threads = 1, .quantization = Quantization::kInt4});
  const auto weights = make_dummy_weights();
  LoadRecord record{*weights, sharding};
  const Loader loader(record, backend.get());
  const auto mixture = plan_mixture(spec)(loader, 0);
  const auto norm = loader.norm("layernorm", spec.hidden_size, {.epsilon = 1e-6F});

  Batch batch{.tokens = std::vector<TokenId>(rows)};
  std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
  if (rows > 0) batch.entries.push_back({.count = rows});
  BufferSlots slots(*backend);
  Pass pass(*backend, slots, sharding, peers);
  pass.backend().plan(batch);
  Matrix residual = Matrix::random(rows, spec.hidden_size, rows);
  mixture->run(pass, {residual.tensor(), norm.get()}, {residual.tensor(), /*accumulate=*/true});
  return residual;
}

// Each data rank has its own number of rows.
void expect_bits_of_one_process(const MixtureSpec& spec, const std::vector<int>& rows, int tensor_ranks) {
  const int ranks = count_of(rows) * tensor_ranks;
  ThreadGroup everyone(ranks);
  std::deque<ThreadGroup> replicas;
  while (replicas.size() < rows.size()) replicas.emplace_back(tensor_ranks);
  std::vector<Matrix> results(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      const Sharding sharding{.tensor = {rank % tensor_ranks, tensor_ranks}, .expert = {rank, ranks}};
      ThreadGroup::Member tensor(replicas[rank / tensor_ranks], sharding.tensor.index);
      ThreadGroup::Member expert(everyone, rank);
      results[rank] = run_mixture(spec, rows[rank / tensor_ranks], sharding, {&tensor, &expert});
    });
  }
  threads.clear();
  for (int rank = 0; rank < ranks; ++rank) {
    EXPECT_TRUE(same_bits(results[rank], run_mixture(spec, rows[rank / tensor_ranks]))) << "rank " << rank;
  }
}

TEST(SpreadExperts, GiveTheBitsOfOneProcessWhileSomeRanksAreIdle) {
  expect_bits_of_one_process(kSmallMixture, {19, 0, 1}, 1);
  expect_bits_of_one_process(kSmallMixture, {1, 23, 0}, 2);
  expect_bits_of_one_process(kSmallMixture, {0, 0}, 2);
  MixtureSpec by_table = kSmallMixture;
  by_table.routed_token_ids = 30;
  expect_bits_of_one_process(by_table, {30, 5}, 3);
}

TEST(MixtureCost, CountsOnlyTheChosenExperts) {
  const auto weights = make_dummy_weights();
  LoadRecord record{*weights};
  plan_mixture(kSmallMixture)(Loader(record, nullptr), 0);
  EXPECT_NEAR(record.cost.layer_weights, 70 * (8 + 3 * 20 + 3 * 3 * 45), 1e-6);
  EXPECT_EQ(record.cost.parameters, 70 * (8 + 3 * 20 + 7 * 3 * 45) + 7);
  EXPECT_EQ(record.cost.expert_parameters, 70 * 7 * 3 * 45);
}

TEST(MixtureSettings, AreRefusedByName) {
  const auto read = [](std::string_view members) {
    const Settings settings(Json::parse(fmt::format("{{{}}}", members)), "config.json");
    MixtureSpec mixture = read_mixture(settings, {}, {.experts = 8, .expert_size = 16, .routing = {.chosen = 3}});
    read_routing(settings, mixture);
    read_shared_experts(settings, mixture, 1);
  };
  read(R"("n_group": 4, "topk_group": 2)");
  for (const char* members : {
           R"("n_routed_experts": 1000000)",
           R"("num_local_experts": 4, "num_experts": 8)",
           R"("num_experts_per_token": 9)",
           R"("n_group": 3)",
           R"("topk_group": 1, "n_group": 4)",
           R"("topk_group": 5, "n_group": 4)",
           R"("scoring_func": "tanh")",
           R"("topk_method": "sampled")",
           R"("routed_scaling_factor": 1e300)",
           R"("n_shared_experts": 2000000000)",
       }) {
    const std::string key = std::string(members).substr(1, std::string_view(members).find("\":") - 1);
    EXPECT_THAT([&] { read(members); }, fails_with(key + " is"));
  }
}

}  // namespace
}  // namespace estafet
