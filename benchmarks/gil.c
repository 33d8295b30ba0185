// Samples whether the running thread holds the GIL. The kernel sends SIGPROF, once for each
// millisecond of CPU time, to the thread that was using it.
#include <Python.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

static atomic_long samples, held;

static void sample(int signal) {
  ++samples;
  held += PyGILState_Check();
}

void start(void) {
  samples = held = 0;
  sigaction(SIGPROF, &(struct sigaction){.sa_handler = sample, .sa_flags = SA_RESTART}, NULL);
  setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
}

double stop(void) {
  setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
  return (double)held / samples;
}
