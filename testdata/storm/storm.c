// storm N holds N processes named pw_storm in state D, each in vfork. Like hanglab it prints one
// JSON line, and ends when its standard input closes or after ten minutes.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int ready[2], n = argc > 1 ? atoi(argv[1]) : 1;
	char byte = 0;
	if (pipe(ready))
		return 1;
	for (int i = 0; i < n; i++) {
		pid_t pid = fork();
		if (pid < 0)
			return 1;
		if (pid > 0)
			continue;
		prctl(PR_SET_NAME, "pw_storm");
		if (vfork() == 0) {
			struct pollfd input = {.fd = 0, .events = POLLIN};
			prctl(PR_SET_NAME, "pw_storm_child");
			if (write(ready[1], &byte, 1) == 1)
				poll(&input, 1, 600 * 1000);
			_exit(0);
		}
		wait(NULL);
		_exit(0);
	}
	close(ready[1]);
	for (int i = 0; i < n; i++)
		if (read(ready[0], &byte, 1) != 1)
			return 1;
	printf("{\"scenario\":\"storm\",\"target\":%d}\n", getpid());
	fflush(stdout);
	while (wait(NULL) > 0)
		;
	return 0;
}
