#include "transfer/exchange.h"

#include <gmock/gmock.h>

#include "transfer/identity.h"

// What each side does when its peer breaks the rules.
namespace estafet {
namespace {

using testing::HasSubstr;

class ExchangeTest : public testing::Test {
 protected:
  static constexpr LinkId kLink = 1;
  static constexpr SequenceId kSequence = 5;

  SharedPages two_pages() { return allocate_live_pages(pool_, 32); }

  void from_reader(wire::Message message) { exchange_.receive(kLink, true, wire::encode(std::move(message)), 0, {}); }

  bool from_holder(wire::Message message, size_t payload_bytes = 0) {
    return exchange_.receive(kLink, false, wire::encode(std::move(message)), payload_bytes, {}).has_value();
  }

  template <typename Message>
  const Message& last_sent() {
    return std::get<Message>(std::get<wire::Message>(exchange_.outbox.commands.back().action));
  }

  CacheLayout layout_ = make_layout(std::vector<Part>{{.name = "k", .cell_bytes = 8}}, {.pages = 4});
  TokenHashes tokens_ = TokenHashes::of(TokenChain(std::vector<TokenId>(20, 3)), 20);
  PagePools pool_{layout_};
  Exchange exchange_{{}, layout_};
};

TEST_F(ExchangeTest, AReadOutsideTheLeaseIsRefused) {
  exchange_.holder.offer(kSequence, {.lease = "a"}, tokens_, {});
  exchange_.holder.attach(kSequence, two_pages());
  exchange_.holder.on_computed(kSequence, 21);
  for (const Range range : {Range{0, 21}, Range{-16, 20}, Range{20, 20}, Range{0, 1 << 30}}) {
    from_reader(wire::Open{.fetch = 1, .lease = "a", .tokens = 1 << 30, .hashes = tokens_.hashes});
    EXPECT_EQ(last_sent<wire::Ready>().matching_tokens, 20);
    from_reader(wire::Read{.fetch = 1, .tokens = range});
    EXPECT_THAT(last_sent<wire::Refuse>().reason, HasSubstr("outside the lease"));
    EXPECT_FALSE(exchange_.holder.next_parcel([](LinkId) { return true; }, 1024, {}));
  }
}

TEST_F(ExchangeTest, AParcelThatIsNotTheNextRowsIsNeverWritten) {
  const std::vector<std::pair<Slice, size_t>> wrong{
      {{0, {1, 2}}, 8}, {{0, {0, 21}}, 168},       {{1, {0, 1}}, 8},         {{-1, {0, 1}}, 8},
      {{0, {0, 2}}, 8}, {{0, {0, 1}, {0, 2}}, 16}, {{0, {0, 1}, {-1, 0}}, 8}};
  for (const auto& [slice, bytes] : wrong) {
    exchange_.fetcher.start(kSequence, {}, tokens_, {});
    from_holder(make_hello({}, layout_));
    const wire::FetchId fetch = last_sent<wire::Open>().fetch;
    from_holder(wire::Ready{.fetch = fetch, .matching_tokens = 20});
    exchange_.fetcher.read(kSequence, {0, 20}, two_pages(), {});
    EXPECT_FALSE(from_holder(wire::Parcel{.fetch = fetch, .slices = {slice}}, bytes));
    EXPECT_TRUE(std::holds_alternative<FetchFailed>(exchange_.outbox.events.back()));
    EXPECT_EQ(pool_.held(), 0);
  }
}

TEST(TransferProgress, AStateThatIsLargerThanAParcelGoesInSeveral) {
  const std::vector<Part> parts{{.name = "state", .heads = 5, .cell_bytes = 64, .retention = Retention::kState}};
  const CacheLayout layout = make_layout(parts, {.pages = 1});
  TransferProgress progress(layout, {0, 20}, {});
  for (const Range heads : {Range{0, 2}, Range{2, 4}, Range{4, 5}}) {
    const std::vector<Slice> slices = progress.next_slices([](const Part&) { return 1; }, 150);
    EXPECT_THAT(slices, testing::ElementsAre(Slice{0, {0, 1}, heads}));
    EXPECT_TRUE(progress.advance(slices));
  }
  EXPECT_TRUE(progress.complete());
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
    exchange_.receive(kLink, true, header, 0, {});
    ASSERT_EQ(exchange_.outbox.commands.size(), 1);
    EXPECT_TRUE(std::holds_alternative<CloseLink>(exchange_.outbox.commands[0].action));
  }
}

}  // namespace
}  // namespace estafet
