// Blocks on standard input in one thread, and joins it in another.
#include <thread>
#include <unistd.h>

namespace shop {
template <typename T> struct Queue {
	__attribute__((noinline, noipa)) T pop(int fd) {
		T item{};
		return read(fd, &item, sizeof item) > 0 ? item : T{};
	}
};
} // namespace shop

int main() {
	volatile long item;
	std::thread([&] { item = shop::Queue<long>().pop(0); }).join();
}
