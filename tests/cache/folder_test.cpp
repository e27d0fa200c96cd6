#include "cache/folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "cache/digest.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

namespace fs = std::filesystem;
using namespace cache;
using namespace std::chrono_literals;

constexpr std::uint64_t kBlock = 4096;
constexpr std::uint64_t kNoCap = std::uint64_t{1} << 40;

std::string key(int number) { return digest(std::to_string(number)); }
Entry entry(int number) { return {key(number), {}, "payload"}; }
void set_age(const fs::path& path, std::chrono::minutes age) {
  fs::last_write_time(path, fs::file_time_type::clock::now() - age);
}

struct Site {
  TempDir dir;
  Folder folder{dir.path()};

  [[nodiscard]] std::string beside(int number, const std::string& suffix,
                                   std::chrono::minutes age) const {  // NOLINT(modernize-use-nodiscard)
    const std::string path = dir.write(key(number).substr(0, 2) + "/" + key(number) + suffix, "bytes");
    set_age(path, age);
    return path;
  }
};

}  // namespace

TEST_SUITE_BEGIN("cache");

TEST_CASE_FIXTURE(Site, "an entry is found under its key alone") {
  CHECK_FALSE(folder.find(key(1)));
  folder.publish(entry(1), kNoCap);
  CHECK(folder.find(key(1)).value().payload == "payload");
  fs::create_directories(folder.path_of(key(2)).parent_path());
  fs::copy(folder.path_of(key(1)), folder.path_of(key(2)));
  check_throws<BadEntry>([&] { return folder.find(key(2)); }, {"another key"});
}

TEST_CASE_FIXTURE(Site, "a FIFO in an entry's place does not hang a reader") {
  fs::create_directories(folder.path_of(key(1)).parent_path());
  REQUIRE(::mkfifo(folder.path_of(key(1)).c_str(), 0600) == 0);
  CHECK_THROWS_AS(static_cast<void>(folder.find(key(1))), std::system_error);
}

TEST_CASE_FIXTURE(Site, "the least recently used entries go first") {
  for (int i = 0; i < 10; ++i) {
    folder.publish(entry(i), 10 * kBlock);
    set_age(folder.path_of(key(i)), std::chrono::minutes(100 - i));
  }
  folder.mark_used(key(0));
  folder.publish(entry(10), 10 * kBlock);
  for (int i = 0; i <= 10; ++i) CHECK(folder.find(key(i)).has_value() == (i != 1 && i != 2));
}

TEST_CASE_FIXTURE(Site, "the cap holds for a folder that was copied without its usage file") {
  for (int i = 0; i < 20; ++i) folder.publish(entry(i), kNoCap);
  fs::remove(dir / "fusejit-usage");
  folder.publish(entry(20), 5 * kBlock);
  CHECK(folder.list().size() == 5);
}

TEST_CASE_FIXTURE(Site, "pruning sweeps what was abandoned, and touches nothing else") {
  const TempDir elsewhere;
  folder.publish(entry(0), kNoCap);
  const std::vector<std::string> abandoned{beside(1, ".fjk.0123.tmp", 60min), beside(2, ".fjk.lock", 60min)};
  std::vector<std::string> kept{
      beside(3, ".fjk.0123.tmp", 1min),        beside(4, ".fjk.lock", 60min),     beside(5, ".txt", 60min),
      dir.write("notes.fjk", "mine"),          dir.write("ab/notes.tmp", "mine"), dir.write(key(6) + ".fjk", "mine"),
      elsewhere.write(key(7) + ".fjk", "mine")};
  fs::create_directory_symlink(elsewhere.path(), dir / key(7).substr(0, 2));
  const FileLock held = folder.lock(key(4), 0ms);

  CHECK(folder.prune(0).removed == 1);
  for (const std::string& path : abandoned) CHECK_FALSE(fs::exists(path));
  for (const std::string& path : kept) CHECK_MESSAGE(fs::exists(path), path);
}

TEST_CASE_FIXTURE(Site, "a lock excludes others until it is released, and leaves no file") {
  {
    const FileLock first = folder.lock(key(1), 0ms);
    CHECK(first.held());
    CHECK_FALSE(folder.lock(key(1), 20ms).held());
    CHECK(folder.lock(key(2), 0ms).held());
  }
  CHECK(folder.lock(key(1), 0ms).held());
  CHECK(fs::is_empty(folder.path_of(key(1)).parent_path()));
}

TEST_CASE_FIXTURE(Site, "damage is found behind symlinks") {
  const TempDir elsewhere;
  const Folder real(elsewhere.path());
  for (const int i : {1, 2}) {
    real.publish(entry(i), kNoCap);
    fs::resize_file(real.path_of(key(i)), 30);
  }
  fs::create_directory(folder.path_of(key(1)).parent_path());
  fs::create_symlink(real.path_of(key(1)), folder.path_of(key(1)));
  fs::create_directory_symlink(real.path_of(key(2)).parent_path(), folder.path_of(key(2)).parent_path());
  check_command({"cache", "verify", "--cache-dir", dir.path()}, 1, {"2 entries, 2 damaged"});
}

TEST_CASE_FIXTURE(Site, "a folder that is open to all stays so") {
  fs::permissions(dir.path(), fs::perms::all | fs::perms::sticky_bit);
  folder.publish(entry(1), kNoCap);
  CHECK(fs::status(folder.path_of(key(1)).parent_path()).permissions() == (fs::perms::all | fs::perms::sticky_bit));
  CHECK(fs::status(dir / "fusejit-usage").permissions() == fs::perms{0666});
}

TEST_CASE_FIXTURE(Site, "a second user can store beside the first, or doctor says why not" *
                            doctest::skip(::geteuid() != 0)) {
  const auto as_another_user = [](const auto& work) {
    const std::shared_ptr<void> back(nullptr, [](void*) { CHECK(::seteuid(0) == 0); });
    REQUIRE(::seteuid(54321) == 0);
    work();
  };
  fs::permissions(dir.path(), fs::perms::all | fs::perms::sticky_bit);
  for (int i = 0; i < 50; ++i) folder.publish(entry(i), kNoCap);
  as_another_user([&] {
    for (int i = 50; i < 100; ++i) folder.publish(entry(i), kNoCap);
    CHECK_FALSE(folder.unwritable_part());
  });
  CHECK(folder.list().size() == 100);

  const fs::path shard = folder.path_of(key(0)).parent_path();
  fs::permissions(shard, fs::perms{0755});
  as_another_user([&] {
    check_says(command({"doctor", "--cache-dir", dir.path()}).out, {"cannot write to " + shard.string(), "chmod"});
  });
}

TEST_CASE_FIXTURE(Site, "lookups and publishing are as fast among 100,000 entries") {
  int next = 0;
  const auto fastest = [&] {
    auto best = std::chrono::steady_clock::duration::max();
    for (int round = 0; round < 200; ++round) {
      const auto start = std::chrono::steady_clock::now();
      folder.publish(entry(--next), kNoCap);
      CHECK(folder.find(key(next)).has_value());
      CHECK_FALSE(folder.find(digest("absent")).has_value());
      best = std::min(best, std::chrono::steady_clock::now() - start);
    }
    return best.count();
  };
  const auto when_small = fastest();
  for (int i = 0; i < 100000; ++i) {
    const fs::path path = folder.path_of(key(i));
    fs::create_directory(path.parent_path());
    fs::create_hard_link(folder.path_of(key(-1 - i % 100)), path);
  }
  CHECK(fastest() < 3 * when_small);
}

TEST_SUITE_END();

}  // namespace fusejit::tests
