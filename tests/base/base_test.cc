#include <gmock/gmock.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/os/atomic_file.h"
#include "base/tensor.h"

namespace gradloom {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Half, EveryValueSurvivesARoundTrip) {
  for (int bits = 0; bits < 0x10000; ++bits) {
    const auto value = static_cast<float>(std::bit_cast<Float16>(static_cast<std::uint16_t>(bits)));
    if (!std::isnan(value)) {
      ASSERT_EQ(Float16(value).bits, bits);
    }
  }
}

TEST(Half, RoundsToNearestEven) {
  EXPECT_EQ(static_cast<float>(Float16(2049.0F)), 2048.0F);
  EXPECT_EQ(static_cast<float>(Float16(2051.0F)), 2052.0F);
  EXPECT_EQ(static_cast<float>(Float16(65519.0F)), 65504.0F);
  EXPECT_EQ(static_cast<float>(Float16(65520.0F)), INFINITY);
  EXPECT_EQ(static_cast<float>(Float16(0x1p-25F)), 0.0F);
  EXPECT_EQ(static_cast<float>(Float16(0x1.8p-25F)), 0x1p-24F);
  EXPECT_EQ(static_cast<float>(BFloat16(257.0F)), 256.0F);
  EXPECT_EQ(static_cast<float>(BFloat16(259.0F)), 260.0F);
}

TEST(Convert, FloatsBeyondAnIntegerSaturate) {
  const Tensor values = from_doubles({DType::kF32, {5}}, {-1e9, -1.9, 1.9, 1e9, NAN});
  EXPECT_EQ(to_ints(converted(values, DType::kI8)), (Ints{-128, -1, 1, 127, 0}));
}

TEST(Shape, RefusesSizesPastTheLimit) {
  EXPECT_THAT([] { Tensor(DType::kF32, {1 << 30, 1 << 30}); }, ThrowsMessage<Error>(HasSubstr("2^40")));
  EXPECT_THAT([] { Tensor(DType::kF32, {2, -1}); }, ThrowsMessage<Error>(HasSubstr("negative")));
}

TEST(AtomicFile, ReplacesItsDestinationOnlyOnCommit) {
  const fs::path folder = fs::path(testing::TempDir()) / strf("atomic-{}", getpid());
  fs::create_directories(folder);
  const std::string path = folder / "file";
  const auto contents = [&] {
    std::string word;
    std::ifstream(path) >> word;
    return word;
  };
  std::ofstream(path) << "old";
  AtomicFile(path).write("abandoned");
  EXPECT_EQ(contents(), "old");
  {
    AtomicFile file(path);
    file.write("new");
    file.commit();
  }
  EXPECT_EQ(contents(), "new");
  EXPECT_THAT([&] { check_writable(folder); }, ThrowsMessage<Error>(HasSubstr("a folder")));
  EXPECT_THAT([&] { check_writable(folder / "no" / "file"); }, ThrowsMessage<Error>(HasSubstr("No such file")));
  EXPECT_EQ(fs::remove_all(folder), 2U) << "a temporary file was left behind";
}

}  // namespace
}  // namespace gradloom
