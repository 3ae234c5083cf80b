// NVIDIA's library as it answers on Windows, where it lists a card's processes but cannot give their sizes.
// A call that is not here fails as it does on an old driver.
#include "ledger.h"

enum { SUCCESS = 0, INSUFFICIENT_SIZE = 7 };
typedef void *Device;
typedef struct { unsigned version; Bytes total, reserved, free, used; } Memory;
typedef struct { unsigned pid; Bytes bytes; unsigned gpu_instance, compute_instance; } Process;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
static const Bytes NOT_AVAILABLE = -1;

#define CONSTANT(function, value) int function(Device device, unsigned *out) { *out = value; return SUCCESS; }
CONSTANT(nvmlDeviceGetMemoryBusWidth, 128)
CONSTANT(nvmlDeviceGetMaxPcieLinkGeneration, 4)
CONSTANT(nvmlDeviceGetMaxPcieLinkWidth, 8)

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "581.57"); return SUCCESS; }
int nvmlSystemGetCudaDriverVersion(int *out) { *out = 13000; return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = read_card().vendor == NVIDIA; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *out) { *out = (Device)1; return SUCCESS; }

int nvmlDeviceGetName(Device device, char *out, unsigned size) {
    Card card = read_card();
    snprintf(out, size, "%s", card.name);
    return SUCCESS;
}

int nvmlDeviceGetUUID(Device device, char *out, unsigned size) {
    snprintf(out, size, "GPU-00000000-0000-0000-0000-000000000001");
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(Device device, Pci *out) {
    *out = (Pci){.bus = CARD_BUS, .id = NVIDIA};
    snprintf(out->bus_id, sizeof out->bus_id, "00000000:%02X:00.0", CARD_BUS);
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(Device device, int *major, int *minor) {
    *major = 8, *minor = 9;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(Device device, Memory *out) {
    Card card = read_card();
    *out = (Memory){out->version, card.total, 0, card.total - card.dedicated, card.dedicated};
    return SUCCESS;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Device device, unsigned *count, Process *out) {
    Card card = read_card();
    unsigned capacity = *count;
    *count = card.count;
    if (card.count > capacity) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < card.count; i++) out[i] = (Process){card.programs[i].pid, NOT_AVAILABLE, -1, -1};
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *count, Process *out) {
    *count = 0;
    return SUCCESS;
}
