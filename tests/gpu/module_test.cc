// The module itself, its compiler and its cache, none of which needs a GPU.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "cubin.h"
#include "gpu/on_gpu.h"

namespace gradloom::test {
namespace {

namespace fs = std::filesystem;
using cuda::DiskCache;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kKernel = R"(extern "C" __global__ void run(void* p0) { *(float*)p0 += 1; })";

TEST(Module, LoadsAndSaysWhatIsMissing) {
  if (!missing_gpu()) {
    const int count = cuda::count_devices();
    EXPECT_THAT([&] { cuda::open_driver(count); }, ThrowsMessage<Error>(HasSubstr(strf("there is no GPU {}", count))));
    return;
  }
  EXPECT_THAT([] { cuda::open_driver(0); },
              ThrowsMessage<Error>(testing::AnyOf(HasSubstr("there is no NVIDIA driver (libcuda.so.1); install"),
                                                  HasSubstr("upgrade it"), HasSubstr("finds no GPU; see"))));
}

TEST(Compiler, MakesCodeForEachArchitecture) {
  const std::string ampere = cuda::compile_cubin(kKernel, 80, DiskCache(""));
  EXPECT_THAT(ampere, testing::StartsWith("\177ELF"));
  EXPECT_NE(ampere, cuda::compile_cubin(kKernel, 90, DiskCache("")));
}

TEST(Compiler, FailsWithItsMessages) {
  EXPECT_THAT([] { cuda::compile_cubin("int x = unheard_of;", 90, DiskCache("")); },
              ThrowsMessage<Error>(HasSubstr("unheard_of")));
  EXPECT_THAT([] { cuda::compile_cubin(kKernel, 999, DiskCache("")); }, ThrowsMessage<Error>(HasSubstr("sm_999")));
}

TEST(Compiler, RefusesWhatCannotBeLaunched) {
  EXPECT_NO_THROW(cuda::check_launch({"", {INT32_MAX, 65535, 0}, 1024}));
  EXPECT_THROW(cuda::check_launch({"", {int64_t{1} << 31, 1, 1}, 1}), Error);
  EXPECT_THROW(cuda::check_launch({"", {1, 1, 65536}, 1}), Error);
  EXPECT_THROW(cuda::check_launch({"", {1, 1, 1}, 1025}), Error);
}

class Cache : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_)) {
      if (entry.is_regular_file()) found.push_back(entry);
    }
    return found;
  }

  fs::path folder_ = fs::path(testing::TempDir()) / strf("kernels-{}", getpid());
  DiskCache cache_{folder_};
};

TEST_F(Cache, KeepsAnEntryForEachTextAndArchitecture) {
  const std::string cubin = cuda::compile_cubin(kKernel, 90, cache_);
  const fs::path file = files().at(0);
  fs::last_write_time(file, {});
  EXPECT_EQ(cuda::compile_cubin(kKernel, 90, DiskCache(folder_)), cubin);
  EXPECT_EQ(fs::last_write_time(file), fs::file_time_type()) << "it was compiled again";
  cuda::compile_cubin(kKernel, 80, cache_);
  cuda::compile_cubin(strf("{}\n", kKernel), 90, cache_);
  EXPECT_EQ(files().size(), 3);
}

TEST_F(Cache, MissesADamagedEntry) {
  const std::string value("va\0lue", 6);
  cache_.store("key", value);
  const fs::path file = files().at(0);
  const auto bytes = static_cast<int64_t>(fs::file_size(file));
  for (int64_t position = 0; position < bytes; ++position) {
    cache_.store("key", value);
    ASSERT_EQ(cache_.find("key"), value);
    std::fstream(file, std::ios::in | std::ios::out).seekp(position).put('#');
    EXPECT_EQ(cache_.find("key"), std::nullopt) << "changed at " << position;
    fs::resize_file(file, position);
    EXPECT_EQ(cache_.find("key"), std::nullopt) << "cut at " << position;
  }
}

TEST_F(Cache, DoesWithoutAFolderThatCannotBeMade) {
  std::ofstream(folder_) << "a file";
  EXPECT_EQ(cuda::compile_cubin(kKernel, 90, cache_), cuda::compile_cubin(kKernel, 90, DiskCache("")));
}

}  // namespace
}  // namespace gradloom::test
