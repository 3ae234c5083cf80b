// The kernel's facts about an adapter, which Wine does not give: its place on the bus, its kind and its driver.
#include "ledger.h"

enum { ADAPTER_ADDRESS = 6, ADAPTER_TYPE = 15, DRIVER_VERSION = 18, RENDERS_AND_DISPLAYS = 3, CARD_HANDLE = 0x40 };
typedef struct { LUID luid; UINT handle; } Opening;
typedef struct { UINT handle, question; UINT *reply; UINT size; } Query;

LONG D3DKMTOpenAdapterFromLuid(Opening *opening) {
    opening->handle = CARD_HANDLE;
    return opening->luid.LowPart == CARD_LUID ? 0 : STATUS_INVALID_PARAMETER;
}

LONG D3DKMTQueryAdapterInfo(Query *query) {
    UINT address[] = {CARD_BUS, 0, 0}, kind = RENDERS_AND_DISPLAYS;
    ULONGLONG version = 32ull << 48 | 15 << 16 | 8157;
    if (query->handle != CARD_HANDLE) return STATUS_INVALID_PARAMETER;
    if (query->question == ADAPTER_ADDRESS && query->size == sizeof address) memcpy(query->reply, address, query->size);
    else if (query->question == ADAPTER_TYPE && query->size == sizeof kind) *query->reply = kind;
    else if (query->question == DRIVER_VERSION && query->size == sizeof version) memcpy(query->reply, &version, 8);
    else return STATUS_INVALID_PARAMETER;
    return 0;
}

LONG D3DKMTCloseAdapter(UINT *handle) { return 0; }
