#include "engine/courier/courier.h"

#include <gmock/gmock.h>

#include "engine/simulator/hashing_model.h"

// What a courier does when its peer breaks the rules, or is ahead of its engine.
namespace estafet {
namespace {

class CourierTest : public testing::Test, Transport {
 protected:
  static constexpr LinkId kOutgoing = 1;
  static constexpr LinkId kIncoming = Transport::kIncomingLink;
  static constexpr int kTokens = 20;

  void grant(wire::GrantId id) { courier_.obey(GrantOrder{id, "key", kTokens, {kTokens, kTokens}, {{0, 1}}}, {}); }

  // The holder's messages since the last call.
  std::vector<wire::Message> answers_to(std::optional<wire::Read> read = std::nullopt) {
    if (read) courier_.on_message(kIncoming, wire::encode(*read), {}, {});
    courier_.work({});
    return std::exchange(sent_, {});
  }

  HashingModel model_{dense_layers(), 0, [] {}};
  Shard shard_{model_, {.pages = 4}, {}};
  const Part& part_ = shard_.layout().placements.front().part;
  PartHeads first_head_{part_.layer, part_.name, {0, 1}};
  wire::Read read_{1, 1, "key", {0, kTokens}, {first_head_}};
  Courier courier_{shard_, 0, *this, std::chrono::hours(1)};

 private:
  Endpoint endpoint() const override { return {}; }
  size_t preferred_payload_bytes() const override { return size_t{1} << 20U; }
  void connect(LinkId /*link*/, const Endpoint& /*peer*/) override {}
  void close(LinkId /*link*/) override {}
  void send(LinkId /*link*/, std::string_view header, size_t /*bytes*/,
            const std::function<void(std::byte*)>& /*fill*/) override {
    sent_.push_back(wire::decode(header));
  }
  bool has_room(LinkId /*link*/) const override { return true; }
  void poll(TransportListener& /*listener*/, Duration /*timeout*/) override {}
  void wake() override {}

  std::vector<wire::Message> sent_;
};

template <typename Message>
auto is_only() {
  return testing::ElementsAre(testing::VariantWith<Message>(testing::_));
}

TEST_F(CourierTest, AReadOutsideItsGrantIsRefused) {
  grant(1);
  std::vector<wire::Read> reads(7, read_);
  reads[0].tokens = {0, kTokens + 1};
  reads[1].tokens = {-16, kTokens};
  reads[2].tokens = {kTokens, kTokens};
  reads[3].key = "another";
  reads[4].heads[0].heads = {0, part_.heads + 1};
  reads[5].heads[0].heads = {-1, 1};
  reads[6].heads[0].layer = 7;
  for (const wire::Read& read : reads) EXPECT_THAT(answers_to(read), is_only<wire::Refuse>());
  EXPECT_THAT(answers_to(read_), is_only<wire::Parcel>());
}

TEST_F(CourierTest, AReadWaitsForItsGrantAndGetsNothingAfterIt) {
  EXPECT_THAT(answers_to(read_), testing::IsEmpty());
  grant(1);
  EXPECT_THAT(answers_to(), is_only<wire::Parcel>());
  courier_.obey(RevokeOrder{1}, {});
  grant(2);
  EXPECT_THAT(answers_to(read_), testing::IsEmpty());
}

TEST_F(CourierTest, AParcelThatIsNotTheNextRowsEndsTheFetch) {
  const int rows = missing_rows(part_, {0, kTokens}).end;
  // Each with the rows that its payload has.
  const std::vector<std::pair<Slice, int>> wrong{
      {{0, {1, 2}}, 1}, {{0, {0, rows + 1}}, rows + 1}, {{1, {0, 1}}, 1}, {{-1, {0, 1}}, 1}, {{0, {0, 2}}, 1}};
  for (const auto& [slice, payload_rows] : wrong) {
    courier_.obey(FetchOrder{1, 1, "key", {0, kTokens}, {{0, 1}}, {{{{}, {first_head_}}}}, kOutgoing}, {});
    const std::vector<std::byte> payload(payload_rows * part_.cell_bytes);
    courier_.on_message(kOutgoing, wire::encode(wire::Parcel{1, {slice}}), payload, {});
    EXPECT_THAT(std::get<FetchEnded>(courier_.take_reports().at(0)).failure, testing::HasSubstr("not asked for"));
  }
}

}  // namespace
}  // namespace estafet
