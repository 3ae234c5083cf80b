// Windows's GPU memory counters. The structures are those of Windows's own headers, so the reader's are checked.
#include "ledger.h"
#include <pdh.h>
#include <pdhmsg.h>
#include <wchar.h>

enum { NAME_LENGTH = 64 };
typedef struct { const wchar_t *path; BOOL by_process, shared; } Counter;
static Counter counters[] = {
    {L"\\GPU Adapter Memory(*)\\Dedicated Usage", FALSE, FALSE},
    {L"\\GPU Adapter Memory(*)\\Shared Usage", FALSE, TRUE},
    {L"\\GPU Process Memory(*)\\Local Usage", TRUE, FALSE},
    {L"\\GPU Process Memory(*)\\Non Local Usage", TRUE, TRUE},
    {L"\\GPU Process Memory(*)\\Dedicated Usage", TRUE, FALSE},
    {L"\\GPU Process Memory(*)\\Shared Usage", TRUE, TRUE},
};
// As on Windows, a query's values stay as they were at its last collection.
typedef struct { Card *collected; Counter counter; } Added;

PDH_STATUS WINAPI PdhOpenQueryW(LPCWSTR source, DWORD_PTR data, PDH_HQUERY *query) {
    *query = calloc(1, sizeof(Card));
    return ERROR_SUCCESS;
}

PDH_STATUS WINAPI PdhAddEnglishCounterW(PDH_HQUERY query, LPCWSTR path, DWORD_PTR data, PDH_HCOUNTER *out) {
    if (!read_card().has_counters) return PDH_CSTATUS_NO_OBJECT;
    for (size_t i = 0; i < ARRAYSIZE(counters); i++) {
        if (wcscmp(path, counters[i].path)) continue;
        *(Added *)(*out = malloc(sizeof(Added))) = (Added){query, counters[i]};
        return ERROR_SUCCESS;
    }
    return PDH_CSTATUS_NO_COUNTER;
}

PDH_STATUS WINAPI PdhCollectQueryData(PDH_HQUERY query) {
    *(Card *)query = read_card();
    return ERROR_SUCCESS;
}

PDH_STATUS WINAPI PdhGetFormattedCounterArrayW(
    PDH_HCOUNTER handle, DWORD format, LPDWORD size, LPDWORD count, PPDH_FMT_COUNTERVALUE_ITEM_W items) {
    if (!(format & PDH_FMT_LARGE)) return PDH_INVALID_ARGUMENT;
    Card *card = ((Added *)handle)->collected;
    Counter counter = ((Added *)handle)->counter;
    if (!(*count = counter.by_process ? card->count : 1)) return PDH_NO_DATA;
    DWORD capacity = *size;
    *size = *count * (sizeof *items + NAME_LENGTH * sizeof(wchar_t));
    if (capacity < *size) return PDH_MORE_DATA;
    wchar_t *name = (wchar_t *)(items + *count);
    for (DWORD i = 0; i < *count; i++, name += NAME_LENGTH) {
        Program use = counter.by_process ? card->programs[i] : (Program){0, card->dedicated, card->shared};
        int used = counter.by_process ? swprintf(name, NAME_LENGTH, L"pid_%u_", use.pid) : 0;
        swprintf(name + used, NAME_LENGTH - used, L"luid_0x00000000_0x%08X_phys_0", CARD_LUID);
        items[i].szName = name;
        items[i].FmtValue.CStatus = PDH_CSTATUS_VALID_DATA;
        items[i].FmtValue.largeValue = counter.shared ? use.shared : use.dedicated;
    }
    return ERROR_SUCCESS;
}
