/* Stands in for libnvidia-ml. Card 0 is whole and busy, card 1 is lost, and card 2 has slices at places 0 and 2.
   A handle points to the card's index, or to 10 plus the slice's place. */
#include <stdio.h>

#ifndef NAME
#define NAME "train"
#endif

/* Card 0's state. Of the two processes, 0 is none. */
#ifndef STATE
#define STATE
#endif
static struct { unsigned mode, remap_pending, remap_failed, retiring, errors, recovery, browser, mps_client; } state = {STATE};

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };
typedef unsigned *Device;
struct pci { char legacy_id[16]; unsigned numbers[5]; char id[32]; };
struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };
struct field { unsigned id, scope; long long times[2]; unsigned type, result, value; };

static unsigned cards[] = {0, 1, 2}, slices[] = {10, 11, 12};

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, Device *d) { *d = &cards[i]; return i == 1 ? GPU_IS_LOST : OK; }
int nvmlDeviceGetUUID(Device d, char *text, unsigned n) { snprintf(text, n, *d < 10 ? "GPU-%u" : "MIG-%u", *d); return OK; }
int nvmlDeviceGetName(Device d, char *text, unsigned n) { snprintf(text, n, "NVIDIA A100%s", *d < 10 ? "" : " MIG 1g.10gb"); return OK; }
int nvmlDeviceGetMinorNumber(Device d, unsigned *minor) { *minor = 2 - *d; return OK; }
int nvmlDeviceGetPciInfo_v3(Device d, struct pci *pci) { sprintf(pci->id, "00000000:A%u:00.0", *d % 10); return OK; }
int nvmlDeviceGetUtilizationRates(Device d, unsigned *rates) { rates[0] = 80; return *d ? NOT_SUPPORTED : OK; }
int nvmlDeviceGetComputeMode(Device d, unsigned *mode) { *mode = *d ? 0 : state.mode; return OK; }
int nvmlDeviceGetRemappedRows(Device d, unsigned *a, unsigned *b, unsigned *pending, unsigned *failed) {
    *pending = !*d && state.remap_pending, *failed = !*d && state.remap_failed;
    return OK;
}
int nvmlDeviceGetRetiredPagesPendingStatus(Device d, unsigned *pending) { *pending = state.retiring; return *d ? NOT_SUPPORTED : OK; }
/* Corrected errors, and those from before the last reset, are always there. */
int nvmlDeviceGetTotalEccErrors(Device d, unsigned uncorrected, unsigned aggregate, unsigned long long *count) {
    *count = uncorrected && !aggregate ? state.errors : 7;
    return *d ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetFieldValues(Device d, int count, struct field *field) {
    field->result = field->id == 230 && !*d ? OK : NOT_SUPPORTED, field->value = field->result ? 1 : state.recovery;
    return OK;
}
int nvmlDeviceGetMemoryInfo(Device d, unsigned long long *bytes) { bytes[0] = (*d < 10 ? 40960ULL : 9728ULL) << 20, bytes[2] = 300 << 20; return OK; }
int nvmlDeviceGetMigMode(Device d, unsigned *now, unsigned *next) { *now = *next = 1; return *d ? OK : NOT_SUPPORTED; }
int nvmlDeviceGetMaxMigDeviceCount(Device d, unsigned *count) { *count = 3; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device d, unsigned i, Device *s) { *s = &slices[i]; return i == 1 ? NOT_FOUND : OK; }
int nvmlDeviceGetGpuInstanceId(Device d, unsigned *id) { *id = *d; return OK; }
int nvmlDeviceGetComputeInstanceId(Device d, unsigned *id) { *id = 0; return OK; }
int nvmlSystemGetProcessName(unsigned pid, char *text, unsigned n) { snprintf(text, n, NAME); return OK; }

static int list(unsigned pid, unsigned instance, unsigned *count, struct process *found) {
    *count = pid != 0;
    if (*count && !found) return INSUFFICIENT_SIZE;
    if (*count) *found = (struct process){pid, 700 << 20, instance, instance == -1u ? -1u : 0};
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device d, unsigned *count, struct process *found) {
    return *d ? list(4242, 12, count, found) : list(state.browser, -1u, count, found);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(Device d, unsigned *count, struct process *found) {
    return list(*d ? 0 : state.browser, -1u, count, found);
}
int nvmlDeviceGetMPSComputeRunningProcesses_v3(Device d, unsigned *count, struct process *found) {
    return list(*d ? 0 : state.mps_client, -1u, count, found);
}
