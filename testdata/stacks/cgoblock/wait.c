#include <unistd.h>

#include "_cgo_export.h"

void c_wait(void) {
	char c;
	(void)!read(0, &c, 1);
	_exit(0);
}

void c_call_back(void) {
	callback();
	_exit(0);
}
