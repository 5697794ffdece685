// Waits until its standard input closes, and ignores its arguments, so a test can give it any.
#include <stdio.h>
#include <unistd.h>

int main(void) {
	char byte;
	printf("{\"target\": %d}\n", getpid());
	fflush(stdout);
	return read(0, &byte, 1) < 0;
}
