#include "transfer/exchange.h"

#include <gmock/gmock.h>

#include "transfer/pairing.h"

// What each side of an engine with two ranks does when its peer leaves, or breaks the rules.
namespace estafet {
namespace {

using testing::HasSubstr;

class ExchangeTest : public testing::Test {
 protected:
  static constexpr LinkId kLink = 1;
  static constexpr SequenceId kSequence = 5;

  SharedPages two_pages() { return allocate_live_pages(pool_, 32); }

  void from_reader(wire::Message message) { exchange_.receive(kLink, true, wire::encode(std::move(message)), {}); }

  void from_holder(wire::Message message) { exchange_.receive(kLink, false, wire::encode(std::move(message)), {}); }

  template <typename Message>
  const Message& last_sent() {
    return std::get<Message>(std::get<wire::Message>(exchange_.outbox.commands.back().action));
  }

  CacheLayout layout_ = make_layout(std::vector<Part>{{.name = "k", .cell_bytes = 8}}, {.pages = 4});
  TokenHashes tokens_ = TokenHashes::of(TokenChain(std::vector<TokenId>(20, 3)), 20);
  PagePools pool_{layout_};
  Exchange exchange_{{.workers = {{.heads = {{0, 1}}}, {.heads = {{0, 1}}}}}, layout_};
};

TEST_F(ExchangeTest, AReleasedLeaseKeepsItsPagesUntilEveryRankHasStoppedSending) {
  exchange_.holder.offer(kSequence, {.lease = "a"}, tokens_, {});
  exchange_.holder.attach(kSequence, two_pages());
  from_reader(wire::Open{.fetch = 1, .lease = "a", .tokens = 1 << 30, .hashes = tokens_.hashes});
  const wire::Ready ready = last_sent<wire::Ready>();
  EXPECT_EQ(ready.matching_tokens, 20);
  from_reader(wire::Release{.lease = "a"});
  EXPECT_EQ(std::get<RevokeOrder>(exchange_.outbox.orders.back()).grant, ready.grant);
  for (const int held : {2, 0}) {
    exchange_.on_report(Revoked{ready.grant}, {});
    EXPECT_EQ(pool_.held(), held);
  }
}

TEST_F(ExchangeTest, AFetchThatFailsOnOneRankKeepsItsPagesUntilTheOtherHasStoppedWriting) {
  exchange_.fetcher.start(kSequence, {}, tokens_, {});
  from_holder(make_hello({}, layout_));
  const wire::FetchId fetch = last_sent<wire::Open>().fetch;
  from_holder(wire::Ready{.fetch = fetch, .matching_tokens = 20});
  exchange_.fetcher.read(kSequence, {0, 20}, two_pages());
  exchange_.on_report(FetchEnded{.fetch = fetch, .failure = "no route"}, {});
  EXPECT_EQ(std::get<CancelOrder>(exchange_.outbox.orders.back()).fetch, fetch);
  EXPECT_EQ(pool_.held(), 2);
  exchange_.on_report(FetchEnded{.fetch = fetch}, {});
  EXPECT_EQ(pool_.held(), 0);
  EXPECT_THAT(std::get<FetchFailed>(exchange_.outbox.events.back()).reason, HasSubstr("no route"));
}

TEST_F(ExchangeTest, AHolderWhoseRanksLackAHeadIsRefused) {
  for (const WorkerCard& worker : {WorkerCard{}, WorkerCard{.heads = {{1, 2}}}}) {
    exchange_.fetcher.start(kSequence, {}, tokens_, {});
    const LinkId link = exchange_.outbox.commands.back().link;
    exchange_.receive(link, false, wire::encode(make_hello({.workers = {worker}}, layout_)), {});
    EXPECT_TRUE(std::holds_alternative<FetchFailed>(exchange_.outbox.events.back()));
    EXPECT_FALSE(exchange_.fetcher.has_links());
  }
}

TEST_F(ExchangeTest, AnotherCellSizeIsRefusedAndLeavesNoPeerState) {
  exchange_.fetcher.start(kSequence, {}, tokens_, {});
  wire::Hello hello = make_hello({}, layout_);
  hello.parts[0].cell_bytes = 16;
  from_holder(hello);
  EXPECT_THAT(std::get<FetchFailed>(exchange_.outbox.events.back()).reason, HasSubstr("16"));
  EXPECT_FALSE(exchange_.fetcher.has_links());
}

TEST_F(ExchangeTest, ALinkThatCarriesNonsenseIsClosed) {
  const std::string open = wire::encode(wire::Open{.lease = "a", .hashes = tokens_.hashes});
  std::vector<std::string> headers{open + "x", "\x7f", wire::encode(wire::Ready{})};
  for (size_t size = 0; size < open.size(); ++size) headers.push_back(open.substr(0, size));
  for (const std::string& header : headers) {
    exchange_.outbox.commands.clear();
    exchange_.receive(kLink, true, header, {});
    ASSERT_EQ(exchange_.outbox.commands.size(), 1);
    EXPECT_TRUE(std::holds_alternative<CloseLink>(exchange_.outbox.commands[0].action));
  }
}

}  // namespace
}  // namespace estafet
